//! What the head of a request says about a call: whether it is listed, and its deadline.

use std::collections::HashSet;
use std::time::Duration;

use http::HeaderMap;
use http::request::Parts;

use super::rules::TIMEOUT;
use crate::common::grpc;

/// The paths of the methods that are safe to cache.
#[derive(Debug)]
pub(super) struct Methods(HashSet<String, foldhash::fast::RandomState>);

impl Methods {
    pub(super) fn new(names: impl Iterator<Item = String>) -> Self {
        let path = |name: String| {
            let path = grpc::method_path(&name);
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
        grpc::is_call(&request.method, &request.headers) && self.0.contains(request.uri.path())
    }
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
