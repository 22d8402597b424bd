//! The subcommands, which call a running gateway's admin port.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE, COOKIE};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::BoxError;

use super::text::{self, causes};
use crate::admin::orders::{HeaderLines, PurgeOrder, Purged, WarmOrder, WarmReport, request_for};
use crate::config::{Command, Config, PurgeFlags, WarmFlags};

const MAX_LIST: u64 = 256 << 20;
const MAX_ANSWER: usize = 16 << 20;
/// URLs in one call, few enough that progress shows.
const BATCH: usize = 256;
/// Half the admin port's limit, which leaves room for JSON's escapes.
const BATCH_BYTES: usize = 500_000;
const PURGE_TIMEOUT: Duration = Duration::from_secs(30);
const BATCH_TIMEOUT: Duration = Duration::from_secs(3600);

pub fn run(config: &Config, command: &Command) -> Result<(), String> {
    if config.flags.check {
        return Err("--check is for the server's settings, and cannot go with a subcommand".into());
    }
    for warning in &config.repeats.warnings {
        text::note(&format!("warning: {warning}"));
    }
    let token = config.flags.admin_token.as_ref().map(|token| token.0.as_str());
    let client = Client::builder(TokioExecutor::new()).build_http();
    let port = |address| AdminPort { address, token, client: client.clone() };
    let admins: Vec<_> = config.admins()?.into_iter().map(port).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| format!("cannot start: {error}"))?.block_on(async {
        match command {
            Command::Purge(flags) => purge(&admins, flags).await,
            Command::Warm(flags) => warm(&admins, flags).await,
        }
    })
}

/// One target in each call, so that each has its own outcome, and an older admin port takes it.
async fn purge(admins: &[AdminPort<'_>], flags: &PurgeFlags) -> Result<(), String> {
    let targets = targets(flags);
    let (calls, done) = (admins.len() * targets.len(), if flags.soft { "marked stale" } else { "purged" });
    let mut failures = Vec::new();
    for admin in admins {
        for (name, order) in &targets {
            match admin.post::<Purged>("/purge", order, PURGE_TIMEOUT).await {
                Ok(_) if calls == 1 => text::say(done),
                Ok(_) => text::say(&format!("{}: {done} at {}", text::printable(name), admin.address)),
                Err(cause) => failures.push(format!("{name}: {cause}")),
            }
        }
    }
    conclude(failures, calls, "purges")
}

/// Each target as it was typed, and its order.
fn targets(flags: &PurgeFlags) -> Vec<(String, PurgeOrder)> {
    let blank = || PurgeOrder { soft: flags.soft, ..PurgeOrder::default() };
    let path = |path: &String| (format!("--path {path}"), PurgeOrder { path: Some(path.clone()), ..blank() });
    let prefix =
        |path: &String| (format!("--prefix {path}"), PurgeOrder { prefix: Some(path.clone()), ..blank() });
    let tag = |tag: &String| (format!("--tag {tag}"), PurgeOrder { tag: Some(tag.clone()), ..blank() });
    let url = |url: &String| (format!("--url {url}"), PurgeOrder { url: Some(url.clone()), ..blank() });
    let host = |host: &String| (format!("--host {host}"), PurgeOrder { host: Some(host.clone()), ..blank() });
    let all = flags.all.then(|| ("--all".into(), PurgeOrder { all: Some(true), ..blank() }));
    let paths = flags.path.iter().map(path).chain(flags.prefix.iter().map(prefix));
    paths
        .chain(flags.tag.iter().map(tag))
        .chain(flags.url.iter().map(url))
        .chain(flags.host.iter().map(host))
        .chain(all)
        .collect()
}

/// Gives each failure a line, and sums up if there was more than one thing to do.
fn conclude(mut failures: Vec<String>, total: usize, noun: &str) -> Result<(), String> {
    if total == 1 || failures.is_empty() {
        return failures.pop().map_or(Ok(()), Err);
    }
    for failure in &failures {
        text::note(&format!("error: {}", text::printable(failure)));
    }
    Err(format!("{} of {total} {noun} failed", failures.len()))
}

async fn warm(admins: &[AdminPort<'_>], flags: &WarmFlags) -> Result<(), String> {
    let mut order =
        WarmOrder { urls: Vec::new(), headers: headers(&flags.header)?, concurrency: flags.concurrency };
    let urls = read_urls(flags.file.as_deref())?;
    let mut failures = Vec::new();
    for admin in admins {
        if admins.len() > 1 {
            text::say(&format!("warming at {}", admin.address));
        }
        failures.extend(warm_at(admin, &mut order, &urls).await.err());
    }
    conclude(failures, admins.len(), "warm-ups")
}

/// Joins the lines of one name (RFC 9110 §5.3), since an older admin port keeps only the last.
fn headers(lines: &[String]) -> Result<HeaderLines, String> {
    let mut joined = BTreeMap::<String, String>::new();
    for line in lines {
        let (name, value) = line.split_once(':').ok_or("--header: write it as 'Name: value'")?;
        let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
        let separator = if name == COOKIE.as_str() { "; " } else { ", " };
        joined.entry(name).and_modify(|all| all.extend([separator, value])).or_insert_with(|| value.into());
    }
    Ok(HeaderLines(joined.into_iter().collect()))
}

async fn warm_at(admin: &AdminPort<'_>, order: &mut WarmOrder, urls: &[String]) -> Result<(), String> {
    let longest = urls.iter().map(String::len).max().unwrap_or(1);
    let (mut done, mut failed) = (0, 0);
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
    let (name, list) = match file.filter(|path| *path != "-") {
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

fn show_progress(done: usize, total: usize) {
    let mut stderr = std::io::stderr();
    let end = if stderr.is_terminal() && done < total { '\r' } else { '\n' };
    let _ = write!(stderr, "{done}/{total}{end}");
}

struct AdminPort<'a> {
    address: SocketAddr,
    token: Option<&'a str>,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl AdminPort<'_> {
    async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        order: &impl Serialize,
        limit: Duration,
    ) -> Result<T, String> {
        let address = self.address;
        let (status, body) = tokio::time::timeout(limit, self.exchange(route, order))
            .await
            .map_err(|_| format!("{address} did not answer in time"))?
            .map_err(|error| format!("cannot reach the admin port at {address}: {}", causes(&*error)))?;
        let stranger = || format!("{address} answered {status}, but not as a gateway's admin port does");
        let answer: Value = serde_json::from_slice(&body).map_err(|_| stranger())?;
        match answer.get("error").and_then(Value::as_str) {
            Some(cause) => Err(format!("{address} answered {status}: {cause}")),
            None if status.is_success() => serde_json::from_value(answer).map_err(|_| stranger()),
            None => Err(stranger()),
        }
    }

    async fn exchange(
        &self,
        route: &str,
        order: &impl Serialize,
    ) -> Result<(http::StatusCode, Bytes), BoxError> {
        let mut request =
            Request::post(format!("http://{}{route}", self.address)).header(CONTENT_TYPE, "application/json");
        if let Some(token) = self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let response = self.client.request(request.body(serde_json::to_vec(order)?.into())?).await?;
        let (head, body) = response.into_parts();
        Ok((head.status, Limited::new(body, MAX_ANSWER).collect().await?.to_bytes()))
    }
}
