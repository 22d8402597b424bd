//! The subcommands, which call a running gateway's admin port.

use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::BoxError;

use crate::admin::orders::{PurgeOrder, Purged, WarmOrder, WarmReport, request_for};
use crate::config::{Command, Flags, PurgeFlags, WarmFlags};
use crate::text::{self, causes};

const MAX_LIST: u64 = 256 << 20;
const MAX_ANSWER: usize = 16 << 20;
/// URLs in one call, few enough that progress shows.
const BATCH: usize = 256;
/// Half the admin port's limit, which leaves room for JSON's escapes.
const BATCH_BYTES: usize = 500_000;
const PURGE_TIMEOUT: Duration = Duration::from_secs(30);
const BATCH_TIMEOUT: Duration = Duration::from_secs(3600);

pub fn run(flags: &Flags, command: &Command) -> Result<(), String> {
    let admin = AdminPort {
        address: flags.admin.ok_or("--admin is required, as in --admin 127.0.0.1:9090")?,
        token: flags.admin_token.as_ref().map(|token| token.0.as_str()),
        client: Client::builder(TokioExecutor::new()).build_http(),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| format!("cannot start: {error}"))?.block_on(async {
        match command {
            Command::Purge(flags) => purge(&admin, flags).await,
            Command::Warm(flags) => warm(&admin, flags).await,
        }
    })
}

async fn purge(admin: &AdminPort<'_>, flags: &PurgeFlags) -> Result<(), String> {
    let order = PurgeOrder {
        path: flags.path.clone(),
        prefix: flags.prefix.clone(),
        tag: flags.tag.clone(),
        all: flags.all.then_some(true),
        soft: flags.soft,
    };
    let _: Purged = admin.post("/purge", &order, PURGE_TIMEOUT).await?;
    text::say(if flags.soft { "marked stale" } else { "purged" });
    Ok(())
}

async fn warm(admin: &AdminPort<'_>, flags: &WarmFlags) -> Result<(), String> {
    let header = |line: &String| {
        let (name, value) = line.split_once(':').ok_or("--header: write it as 'Name: value'")?;
        Ok::<_, String>((name.to_owned(), value.to_owned()))
    };
    let headers = flags.header.iter().map(header).collect::<Result<_, _>>()?;
    let mut order = WarmOrder { urls: Vec::new(), headers, concurrency: flags.concurrency };
    let urls = read_urls(flags.file.as_deref())?;

    let longest = urls.iter().map(String::len).max().unwrap_or(1);
    let (mut done, mut failed) = (0, 0);
    for batch in urls.chunks((BATCH_BYTES / longest).clamp(1, BATCH)) {
        order.urls = batch.to_vec();
        let report: WarmReport = admin.post("/warm", &order, BATCH_TIMEOUT).await?;
        for result in report.results.iter().filter(|result| !result.cached) {
            text::say(&format!("{}: {}", result.url, result.detail.as_ref().unwrap_or(&result.outcome)));
        }
        done += batch.len();
        failed += report.failed;
        show_progress(done, urls.len());
    }
    text::say(&format!("{} of {done} URLs are cached", done.saturating_sub(failed)));
    if failed == 0 { Ok(()) } else { Err(format!("{failed} of {done} URLs could not be cached")) }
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
