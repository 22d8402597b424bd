//! The refresh of a warmed entry. A warm-up declares its URL to be the same for all, so the visitor who happens to
//! start the refresh must have no say in it.

use std::time::Duration;

use http::HeaderName;
use http::request::Parts;

use super::request::ResponseSource;
use super::rules::{forwarded, provenance, roles, unmarked};
use crate::engine::Caller;
use crate::model::entry::Metadata;
use crate::model::time::Span;

/// The warmed entry that this caller's fill replaces. Where nothing is refreshed behind the visitors, a warm-up's
/// word ends with its entry.
pub(super) fn warmed_entry<S: ResponseSource>(caller: &Caller<S>) -> Option<&Metadata> {
    // It goes by the read, so the answer is the same before and after the call to the origin.
    let stale = &caller.stale()?.meta;
    let layers_window =
        if stale.life.strict { Duration::ZERO } else { caller.lifetimes().strategy.stale_window() };
    let refreshes_behind = !stale.life.stale_while_revalidate.map_or(layers_window, Span::get).is_zero();
    (refreshes_behind && !caller.needs.warm && provenance::is_from_warm_up(&stale.provenance))
        .then_some(stale)
}

/// The request on which a caller's fill is based.
pub(crate) fn request_of<S: ResponseSource>(caller: &Caller<S>) -> Parts {
    let own = &caller.source.request().head;
    let mut request = own.clone();
    if let Some(warmed) = warmed_entry(caller) {
        for name in own.headers.keys().filter(|name| !is_needed(name, own, warmed)) {
            request.headers.remove(name);
        }
    }
    request
}

/// A header that the warm-up sent may be what a partition goes by, or what lets any caller in.
fn is_needed(name: &HeaderName, request: &Parts, warmed: &Metadata) -> bool {
    let is_in_key = match name.as_str() {
        "host" | "forwarded" => true,
        "x-forwarded-for" => false,
        other => forwarded::is_x_forwarded(other.as_bytes()),
    };
    is_in_key
        || matches!(name.as_str(), "content-length" | "transfer-encoding" | "te")
        || unmarked::selects(&warmed.vary(), name, roles::of(name.as_ref(), &request.method))
        || provenance::headers_of_warm_up(&warmed.provenance).any(|sent| sent == name.as_str().as_bytes())
}
