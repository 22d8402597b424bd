//! The log on standard error.

use std::net::IpAddr;
use std::time::Instant;

use http::header::HOST;
use http::{HeaderValue, Method, Request, Response, Uri};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::common::header_names::CACHE_STATUS;
use crate::config::{LogFormat, LogLevel, ProcessFlags};

const ACCESS: &str = "access";

pub fn start(flags: &ProcessFlags) {
    let level = match flags.log_level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    // Dependencies stay silent at every level: their traces can hold headers and Redis commands.
    let targets = [("stampede_gateway", level), ("tower_stampede", level), (ACCESS, Level::INFO)];
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = match flags.log_format {
        LogFormat::Plain => lines.with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(Targets::new().with_targets(targets)).init();
}

/// A request that the access log reports once its response has a head.
pub struct Access {
    client: IpAddr,
    method: Method,
    host: Option<HeaderValue>,
    uri: Uri,
    arrived: Instant,
}

impl Access {
    pub fn begin<B>(client: IpAddr, request: &Request<B>) -> Box<Self> {
        Box::new(Self {
            client,
            method: request.method().clone(),
            host: request.headers().get(HOST).cloned(),
            uri: request.uri().clone(),
            arrived: Instant::now(),
        })
    }

    /// The query is left out, since it may hold a token.
    pub fn log<B>(&self, response: &Response<B>) {
        let cache = response.headers().get_all(&CACHE_STATUS).iter().next_back();
        tracing::info!(
            target: ACCESS,
            client = %self.client,
            method = %self.method,
            host = self.uri.host().or_else(|| self.host.as_ref()?.to_str().ok()),
            path = self.uri.path(),
            status = response.status().as_u16(),
            cache = cache.and_then(|value| value.to_str().ok()),
            micros = u64::try_from(self.arrived.elapsed().as_micros()).unwrap_or(u64::MAX),
            "request"
        );
    }
}
