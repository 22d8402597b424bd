//! Whom a failure concerns, and how long the origin asks to be left alone (RFC 9110 10.2.3).

use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::header::{DATE, HeaderMap, RETRY_AFTER};

use super::{cache_control, date, syntax};
use crate::model::reason::Reason;

/// A layer's settings for `Retry-After`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pauses {
    pub longest: Duration,
    /// The origin limits the cache as a whole, so a 429 is no single caller's.
    pub on_429: bool,
}

/// Whether a failure that may not be shared could be its caller's alone.
pub(crate) fn may_be_personal(status: StatusCode, reason: Reason, credentials: bool, pauses: Pauses) -> bool {
    credentials || reason == Reason::SetCookie || (status == StatusCode::TOO_MANY_REQUESTS && !pauses.on_429)
}

pub(crate) fn pause(
    status: StatusCode,
    headers: &HeaderMap,
    now: SystemTime,
    pauses: Pauses,
) -> Option<Duration> {
    let is_heeded = status == StatusCode::SERVICE_UNAVAILABLE
        || (status == StatusCode::TOO_MANY_REQUESTS && pauses.on_429);
    let value = syntax::single(headers, RETRY_AFTER).filter(|_| is_heeded)?;
    // A date is on the origin's clock, as its `Date` is.
    let until_date = || date::parse(value)?.duration_since(date::field(headers, DATE).unwrap_or(now)).ok();
    let asked = cache_control::seconds(value).or_else(until_date)?;
    Some(asked.min(pauses.longest)).filter(|pause| !pause.is_zero())
}
