//! What the head of a request says about a call: whether it is listed, and its deadline.

use std::collections::HashSet;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, Method};

use super::rules::TIMEOUT;

/// The paths of the methods that are safe to cache.
#[derive(Debug)]
pub(super) struct Methods(HashSet<String, foldhash::fast::RandomState>);

impl Methods {
    pub(super) fn new(names: impl Iterator<Item = String>) -> Self {
        let path = |name: String| {
            let path = path_of(&name);
            if path.is_none() {
                tracing::warn!(
                    ?name,
                    "a gRPC method is named like /pkg.Service/Method, so this one is ignored"
                );
            }
            path
        };
        Self(names.filter_map(path).collect())
    }

    pub(super) fn cover(&self, request: &Parts) -> bool {
        request.method == Method::POST && self.0.contains(request.uri.path()) && is_grpc(&request.headers)
    }
}

/// Also takes `pkg.Service.Method`, which is how reflection and grpcurl print a name.
fn path_of(name: &str) -> Option<String> {
    let name = name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').trim_start_matches('/');
    let (service, method) = name.rsplit_once('/').or_else(|| name.rsplit_once('.'))?;
    let is_name = |part: &str| !part.is_empty() && !part.contains(|c: char| c.is_whitespace() || c == '*');
    (is_name(service) && is_name(method)).then(|| format!("/{service}/{method}"))
}

/// gRPC-Web is not: it keeps its status inside the body.
fn is_grpc(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().split_first_chunk::<16>());
    kind.is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(b"application/grpc") && matches!(rest, [] | [b'+' | b';', ..])
    })
}

/// `grpc-timeout` is up to eight digits and a unit. A malformed one sets no deadline.
pub(super) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(&TIMEOUT)?.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(60 * 60),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}
