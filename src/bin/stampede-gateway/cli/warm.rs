//! The subcommand `warm`.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{IsTerminal, Read, Write};
use std::path::Path;
use std::time::Duration;

use super::admin_port::AdminPort;
use crate::admin::orders::{HeaderLines, WarmOrder, WarmReport, request_for};
use crate::admin::sitemap::{self, Sitemap};
use crate::config::WarmFlags;
use crate::text::{self, conclude};

const MAX_LIST: u64 = 256 << 20;
const MAX_SITEMAPS: usize = 50_000;
/// URLs in one call, few enough that progress shows.
const BATCH: usize = 256;
/// Half the admin port's limit, which leaves room for JSON's escapes.
const BATCH_BYTES: usize = 500_000;
const BATCH_TIMEOUT: Duration = Duration::from_secs(3600);
const SITEMAP_TIMEOUT: Duration = Duration::from_secs(600);

pub async fn warm(admins: &[AdminPort<'_>], flags: &WarmFlags) -> Result<(), String> {
    let mut order =
        WarmOrder { urls: Vec::new(), headers: headers(&flags.header)?, concurrency: flags.concurrency };
    let urls = match admins.first().filter(|_| !flags.sitemap.is_empty()) {
        Some(admin) => read_sitemaps(admin, &flags.sitemap).await?,
        None => read_urls(flags.file.as_deref())?,
    };
    let mut failures = Vec::new();
    for admin in admins {
        if admins.len() > 1 {
            text::say(&format!("warming at {}", admin.address));
        }
        failures.extend(warm_at(admin, &mut order, &urls).await.err());
    }
    conclude(failures, admins.len(), "warm-ups")
}

fn headers(lines: &[String]) -> Result<HeaderLines, String> {
    let header = |line: &String| {
        let (name, value) = line.split_once(':').ok_or("--header: write it as 'Name: value'")?;
        Ok((name.into(), value.into()))
    };
    lines.iter().map(header).collect::<Result<_, String>>().map(HeaderLines)
}

async fn warm_at(admin: &AdminPort<'_>, order: &mut WarmOrder, urls: &[String]) -> Result<(), String> {
    let longest = urls.iter().map(String::len).max().unwrap_or(1);
    let mut done = 0;
    let mut failed = 0;
    for batch in urls.chunks((BATCH_BYTES / longest).clamp(1, BATCH)) {
        order.urls = batch.to_vec();
        let report: WarmReport = admin.post("/warm", order, BATCH_TIMEOUT).await?;
        for result in report.results.iter().filter(|result| !result.cached) {
            text::say(&format!("{}: {}", result.url, result.detail.as_ref().unwrap_or(&result.outcome)));
        }
        done += batch.len();
        failed += report.failed;
        show_progress(done, urls.len());
    }
    text::say(&format!("{} of {done} URLs are cached", done.saturating_sub(failed)));
    if failed == 0 {
        Ok(())
    } else {
        Err(format!("{failed} of {done} URLs could not be cached at {}", admin.address))
    }
}

/// Checks every line before anything is sent.
fn read_urls(file: Option<&Path>) -> Result<Vec<String>, String> {
    let (name, list) = match file.filter(|path| path.as_os_str() != "-") {
        Some(path) => (path.display().to_string(), text::read_file(path, MAX_LIST)?),
        None => ("standard input".into(), text::read(std::io::stdin(), "standard input", MAX_LIST)?),
    };
    let lines = list.lines().flat_map(|line| line.split('\r')).map(str::trim).zip(1..);
    let check = |(line, number): (&str, u64)| match request_for(line) {
        Ok(_) => Ok(line.to_owned()),
        Err(cause) => Err(format!("{name}:{number}: {cause}")),
    };
    let urls = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(check);
    let urls: Vec<_> = urls.collect::<Result<_, _>>()?;
    if urls.is_empty() { Err(format!("{name} has no URLs")) } else { Ok(urls) }
}

/// Reads and checks them all before anything is warmed. Each URL counts once.
async fn read_sitemaps(admin: &AdminPort<'_>, given: &[String]) -> Result<Vec<String>, String> {
    let mut unread: VecDeque<_> = given.iter().map(|name| (name.clone(), !name.contains("://"))).collect();
    let mut urls = Vec::new();
    let mut seen = HashSet::new();
    let mut sitemaps = HashSet::new();
    let mut bytes = 0;
    while let Some((name, is_file)) = unread.pop_front() {
        let found = if is_file {
            read_sitemap_file(&name)?
        } else {
            admin.ask_about("/sitemap", &name, SITEMAP_TIMEOUT).await?
        };
        unread.extend(
            found.sitemaps.into_iter().filter(|url| sitemaps.insert(url.clone())).map(|url| (url, false)),
        );
        for url in found.urls.into_iter().filter(|url| seen.insert(url.clone())) {
            request_for(&url).map_err(|cause| format!("{name}: {cause}"))?;
            bytes += url.len() as u64;
            urls.push(url);
        }
        if bytes > MAX_LIST || sitemaps.len() > MAX_SITEMAPS {
            return Err(format!(
                "the sitemaps are over {MAX_SITEMAPS}, or their URLs over {}",
                bytesize::ByteSize(MAX_LIST)
            ));
        }
    }
    if urls.is_empty() { Err(format!("{} has no URLs", given.join(", "))) } else { Ok(urls) }
}

fn read_sitemap_file(name: &str) -> Result<Sitemap, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(name).and_then(|file| file.take(sitemap::LARGEST as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read {name}: {error}"))?;
    sitemap::read(&bytes, name)
}

fn show_progress(done: usize, total: usize) {
    let mut stderr = std::io::stderr();
    let end = if stderr.is_terminal() && done < total { '\r' } else { '\n' };
    let _ = write!(stderr, "{done}/{total}{end}");
}
