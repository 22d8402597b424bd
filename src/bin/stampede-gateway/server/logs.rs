//! The log on standard error.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;
use tower::BoxError;
use tower_stampede::CacheStatus;
use tower_stampede::internal::header_names::CACHE_STATUS;
use tower_stampede::internal::redact;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::log_queue::LogQueue;
use crate::config::{LogFormat, LogLevel, ProcessFlags};
use crate::message::{BoxBody, boxed};

const ACCESS: &str = "access";
/// The target of the report on dropped lines, which is written at every level.
const LOG: &str = "log";

/// nginx's status for a client that hung up before its response.
const CLIENT_LEFT: u16 = 499;

static QUEUE: LogQueue = LogQueue::new();

pub fn start(flags: &ProcessFlags) -> Result<(), String> {
    let level = match flags.log_level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    // Dependencies stay silent at every level: their traces can hold headers and Redis commands.
    let targets =
        [("stampede_gateway", level), ("tower_stampede", level), (ACCESS, Level::INFO), (LOG, Level::WARN)];
    let lines = tracing_subscriber::fmt::layer().with_writer(|| &QUEUE).log_internal_errors(false);
    let lines = match flags.log_format {
        LogFormat::Plain => lines.with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(Targets::new().with_targets(targets)).init();
    let report =
        |lines| tracing::warn!(target: LOG, lines, "dropped log lines that standard error did not take");
    let writer = std::thread::Builder::new()
        .name("log".into())
        .spawn(move || QUEUE.write_to(std::io::stderr(), report));
    writer.map(drop).map_err(|error| format!("cannot start the log's thread: {error}"))
}

/// Call it last before the exit. It does not wait for a reader that has stalled.
pub fn finish() {
    QUEUE.wait_until_written();
}

pub fn dropped_lines() -> u64 {
    QUEUE.dropped()
}

/// A request that the access log reports once its response has ended, or its client has left.
pub struct Access {
    client: IpAddr,
    route: Arc<str>,
    method: Method,
    host: Option<HeaderValue>,
    uri: Uri,
    arrived: Instant,
    head: Option<Head>,
    bytes: u64,
}

struct Head {
    status: StatusCode,
    cache: Option<HeaderValue>,
    after: Duration,
}

impl Access {
    pub fn begin<B>((client, route): (IpAddr, Arc<str>), request: &Request<B>) -> Box<Self> {
        let method = request.method().clone();
        let uri = request.uri().clone();
        let host = request.headers().get(HOST).cloned();
        Box::new(Self { client, route, method, host, uri, arrived: Instant::now(), head: None, bytes: 0 })
    }

    pub fn follow<B>(mut self: Box<Self>, response: Response<B>) -> Response<BoxBody>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let hidden = || response.extensions().get::<CacheStatus>()?.to_string().try_into().ok();
        let cache = response.headers().get_all(&CACHE_STATUS).iter().next_back().cloned().or_else(hidden);
        self.head = Some(Head { status: response.status(), cache, after: self.arrived.elapsed() });
        response.map(|body| boxed(Logged { body, access: self }))
    }
}

impl Drop for Access {
    /// The query, path parameters and a user before the host are left out, since they may hold a secret.
    fn drop(&mut self) {
        let head = self.head.as_ref();
        tracing::info!(
            target: ACCESS,
            client = %self.client,
            method = %self.method,
            host = self.uri.host().or_else(|| self.host.as_ref()?.to_str().ok()?.rsplit('@').next()),
            path = redact::path(self.uri.path()),
            route = &*self.route,
            status = head.map_or(CLIENT_LEFT, |head| head.status.as_u16()),
            cache = head.and_then(|head| head.cache.as_ref()?.to_str().ok()),
            bytes = self.bytes,
            micros = u64::try_from(head.map_or_else(|| self.arrived.elapsed(), |head| head.after).as_micros()).unwrap_or(u64::MAX),
            "request"
        );
    }
}

#[pin_project]
struct Logged<B> {
    #[pin]
    body: B,
    access: Box<Access>,
}

impl<B: Body<Data = Bytes>> Body for Logged<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        this.body.poll_frame(cx).map_ok(|frame| {
            this.access.bytes += frame.data_ref().map_or(0, Bytes::len) as u64;
            frame
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
