//! The event that says how a request, or a call of a function, was answered.

use std::time::Duration;

use crate::model::reason::Reason;
use crate::model::status::Outcome;

/// `path` must hold no secret, and is asked for only if somebody listens.
#[inline]
pub(crate) fn near_hit<'a>(route: &str, path: impl Fn() -> &'a str) {
    tracing::debug!(route, path = path(), outcome = Outcome::Hit.as_str(), tier = "near", "answered");
}

/// For a caller that the near cache could not answer.
pub(crate) fn answered<'a>(
    route: &str,
    path: impl Fn() -> &'a str,
    outcome: Outcome,
    reason: Option<Reason>,
    took: impl Fn() -> Duration,
) {
    tracing::debug!(
        route,
        path = path(),
        outcome = outcome.as_str(),
        tier = (outcome == Outcome::Hit).then_some("store"),
        reason = reason.map(Reason::as_str),
        took = ?took(),
        "answered"
    );
}
