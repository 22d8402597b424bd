//! One entry, in the shape of the admin port's JSON and with nothing secret in it.

use http::{HeaderName, HeaderValue};
use serde::Serialize;
use tower_stampede::EntryInfo;
use tower_stampede::internal::redact;

/// An app may put a token in any header of its own, so only these have their values shown.
const PLAIN_HEADERS: &[&str] = &[
    "accept-ranges",
    "age",
    "cache-control",
    "cache-groups",
    "cache-tag",
    "cache-tags",
    "cdn-cache-control",
    "content-encoding",
    "content-language",
    "content-length",
    "content-type",
    "date",
    "etag",
    "expires",
    "last-modified",
    "pragma",
    "referrer-policy",
    "retry-after",
    "server",
    "strict-transport-security",
    "surrogate-control",
    "surrogate-key",
    "vary",
    "x-accel-expires",
    "x-content-type-options",
    "x-frame-options",
];

/// Its times are in whole seconds.
#[derive(Serialize)]
pub struct EntryFigures {
    state: &'static str,
    reason: Option<&'static str>,
    route: String,
    bypassed: bool,
    purged: bool,
    warmed: bool,
    status: Option<u16>,
    age: Option<u64>,
    lifetime: Option<u64>,
    size: Option<u64>,
    variants: usize,
    vary: Vec<String>,
    /// Each is `name: value`.
    headers: Vec<String>,
    tags: Vec<String>,
    /// The node's id.
    filled_by: Option<String>,
    /// Its name, if it has been in the fleet lately.
    node: Option<String>,
}

impl EntryFigures {
    pub fn of(info: EntryInfo, node: Option<String>) -> Self {
        Self {
            state: info.state.as_str(),
            reason: info.reason,
            route: info.route,
            bypassed: info.is_bypassed,
            purged: info.is_purged,
            warmed: info.is_warmed,
            status: info.status.map(u16::from),
            age: info.age.map(|age| age.as_secs()),
            lifetime: info.lifetime.map(|lifetime| lifetime.as_secs_f64().round() as u64),
            size: info.size,
            variants: info.variants,
            vary: info.vary.iter().map(ToString::to_string).collect(),
            headers: info.headers.iter().map(|(name, value)| line(name, value)).collect(),
            tags: info.tags,
            filled_by: info.filled_by,
            node,
        }
    }
}

fn line(name: &HeaderName, value: &HeaderValue) -> String {
    let value = String::from_utf8_lossy(value.as_bytes());
    let shown = match name.as_str() {
        plain if PLAIN_HEADERS.contains(&plain) || plain.starts_with("access-control-") => &value,
        // A URL may have a password before its host, and a token after its path.
        "location" if !value.contains('@') => redact::path(value.split('#').next().unwrap_or_default()),
        _ => "(hidden)",
    };
    format!("{name}: {shown}")
}
