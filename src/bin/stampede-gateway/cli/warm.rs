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
    let mut order = WarmOrder {
        urls: Vec::new(),
        headers: HeaderLines::parse(&flags.header)?,
        concurrency: flags.concurrency,
    };
    let mut flaws = Flaws::default();
    let urls = match admins.first().filter(|_| !flags.sitemap.is_empty()) {
        Some(admin) => read_sitemaps(admin, &flags.sitemap, &mut flaws).await?,
        None => read_urls(flags.file.as_deref())?,
    };
    let mut failures = Vec::new();
    for admin in admins {
        if admins.len() > 1 {
            text::say(&format!("warming at {}", admin.address));
        }
        failures.extend(warm_at(admin, &mut order, &urls).await.err());
    }
    conclude(failures, admins.len(), "warm-ups")?;
    match flaws.count {
        0 => Ok(()),
        1 => Err("the sitemaps have 1 flaw, listed above".into()),
        count => Err(format!("the sitemaps have {count} flaws, listed above")),
    }
}

/// What could not be read of the sitemaps. Each is printed when it is found.
#[derive(Default)]
struct Flaws {
    count: usize,
}

impl Flaws {
    fn report(&mut self, flaw: &str) {
        self.count += 1;
        text::say(&text::printable(flaw));
    }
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

/// All the URLs that can be read, each once.
async fn read_sitemaps(
    admin: &AdminPort<'_>,
    given: &[String],
    flaws: &mut Flaws,
) -> Result<Vec<String>, String> {
    let mut unread: VecDeque<_> = given.iter().map(|name| (name.clone(), !name.contains("://"))).collect();
    let mut urls = Vec::new();
    let mut seen = HashSet::new();
    let mut sitemaps: HashSet<_> = given.iter().cloned().collect();
    let mut bytes = 0;
    while let Some((name, is_file)) = unread.pop_front() {
        let found = if is_file {
            read_sitemap_file(&name)
        } else {
            admin
                .ask_about("/sitemap", &name, SITEMAP_TIMEOUT)
                .await
                .map_err(|cause| format!("{name}: {cause}"))
        };
        let found = found.unwrap_or_else(|cause| Sitemap { flaws: vec![cause], ..Sitemap::default() });
        for flaw in &found.flaws {
            flaws.report(flaw);
        }
        for url in found.sitemaps.into_iter().filter(|url| sitemaps.insert(url.clone())) {
            bytes += url.len() as u64;
            unread.push_back((url, false));
        }
        for url in found.urls.into_iter().filter(|url| seen.insert(url.clone())) {
            bytes += url.len() as u64;
            match request_for(&url) {
                Err(cause) => flaws.report(&format!("{name}: {cause}")),
                Ok(_) if url.contains(char::REPLACEMENT_CHARACTER) => {
                    flaws.report(&format!("{name}: {url:?} is not UTF-8"));
                }
                Ok(_) => urls.push(url),
            }
        }
        if bytes > MAX_LIST || sitemaps.len() > MAX_SITEMAPS {
            flaws.report(&format!(
                "the sitemaps are over {MAX_SITEMAPS}, or their URLs over {}, so no more are read",
                bytesize::ByteSize(MAX_LIST)
            ));
            break;
        }
    }
    if urls.is_empty() { Err(format!("{} has no URLs that can be read", given.join(", "))) } else { Ok(urls) }
}

fn read_sitemap_file(name: &str) -> Result<Sitemap, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(name).and_then(|file| file.take(sitemap::LARGEST as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read {name}: {error}"))?;
    sitemap::read(&bytes, name, None)
}

fn show_progress(done: usize, total: usize) {
    let mut stderr = std::io::stderr();
    let end = if stderr.is_terminal() && done < total { '\r' } else { '\n' };
    let _ = write!(stderr, "{done}/{total}{end}");
}
