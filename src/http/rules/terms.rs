//! What a response allows a shared cache to do with it (RFC 9111 3, 4.2; RFC 5861; RFC 9213).

use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::header::{AGE, CACHE_CONTROL, DATE, EXPIRES, HeaderMap, HeaderName, PRAGMA, SET_COOKIE};

use super::cache_control::{self, CDN_CACHE_CONTROL, Directives, FOREVER};
use super::response::ResponseRules;
use super::{date, surrogate, vary};
use crate::common::content_type::is_endless;
use crate::common::lists;
use crate::model::reason::Reason;

/// The origin's terms for a response that may be shared.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Terms {
    /// The lifetime that the origin states, if it states one.
    pub lifetime: Option<Duration>,
    /// How much of the lifetime was spent when the response arrived.
    pub age: Duration,
    /// Requests with credentials may share it (RFC 9111 3.5).
    pub public: bool,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    /// The layer's own stale windows do not apply (RFC 9111 4.2.4).
    pub revalidate: bool,
    /// The request headers that select it, sorted.
    pub vary: Vec<HeaderName>,
}

/// Reads the terms of a response, or says why it is never shared.
pub(crate) fn read(
    status: StatusCode,
    headers: &HeaderMap,
    requested_at: SystemTime,
    received_at: SystemTime,
) -> Result<Terms, Reason> {
    read_as(Audience::Everyone, &ResponseRules::default(), status, headers, requested_at, received_at)
}

/// Who can get the entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    Everyone,
    /// Its key is one user's, so `private` does not keep it from the cache.
    OneUser,
}

pub(crate) fn read_as(
    audience: Audience,
    rules: &ResponseRules,
    status: StatusCode,
    headers: &HeaderMap,
    requested_at: SystemTime,
    received_at: SystemTime,
) -> Result<Terms, Reason> {
    let (mut directives, mut stated) = instructions(headers, received_at);
    if let Some(own) = rules.lifetime_headers.iter().find_map(|header| header.read(headers, received_at)) {
        // Only `Cache-Control` can say that signed-in users may share it.
        let is_banned = directives.private || directives.no_store || directives.no_cache;
        let public = !is_banned && is_public(&directives, stated);
        (stated, directives) = (own.max_age, Directives { public, ..own });
    }
    directives.private &= audience == Audience::Everyone;
    check_shareable(status, headers, &directives)?;

    let lifetime = if directives.no_cache { Some(Duration::ZERO) } else { stated };
    let never_stale = directives.no_cache || directives.must_revalidate;
    let stale_while_revalidate = directives.stale_while_revalidate.filter(|_| !never_stale);
    let stale_if_error = directives.stale_if_error.filter(|_| !never_stale);
    Ok(Terms {
        lifetime,
        age: initial_age(headers, requested_at, received_at),
        public: is_public(&directives, lifetime),
        stale_while_revalidate,
        stale_if_error,
        // `s-maxage` implies `proxy-revalidate` (RFC 9111 5.2.2.10), but a window stated beside it is meant.
        revalidate: never_stale || directives.s_maxage.is_some() || lifetime == Some(Duration::ZERO),
        vary: vary::names(headers, &rules.ignored_vary)?,
    })
}

/// Personal pages are sent with `public, max-age=0` or `s-maxage=0`, trusting that each use is validated.
fn is_public(directives: &Directives, lifetime: Option<Duration>) -> bool {
    let window = directives.stale_while_revalidate.max(directives.stale_if_error).unwrap_or_default();
    let may_be_stale = !(window.is_zero() || directives.no_cache || directives.must_revalidate);
    (directives.public || directives.s_maxage.is_some()) && (lifetime != Some(Duration::ZERO) || may_be_stale)
}

/// The directives in force, and the lifetime that they or `Expires` state.
fn instructions(headers: &HeaderMap, received_at: SystemTime) -> (Directives, Option<Duration>) {
    let mut general = Directives::read(headers, CACHE_CONTROL);
    let lifetime = general.lifetime().or_else(|| lifetime_from_expires(headers, received_at));
    if headers.contains_key(CDN_CACHE_CONTROL) {
        // A valid one replaces both `Cache-Control` and `Expires` (RFC 9213 2.2).
        if let Some(mut targeted) = Directives::read_targeted(headers) {
            if let Some(lifetime) = targeted.lifetime() {
                return (targeted, Some(lifetime));
            }
            // Otherwise the layer's default TTL would apply to a page that its origin calls private or expired.
            targeted.heed_bans(&general);
            return (targeted, lifetime.filter(Duration::is_zero));
        }
        // An invalid one allows nothing, but whoever writes `No-Store` there means it.
        general.heed_bans(&Directives::read(headers, CDN_CACHE_CONTROL));
    }
    // `Pragma` has no defined meaning in a response (RFC 9111 5.4), but alone its intent is plain.
    if lifetime.is_none() && !headers.contains_key(CACHE_CONTROL) {
        general.no_cache |= headers.get_all(PRAGMA).iter().any(cache_control::says_no_cache);
    }
    (general, lifetime)
}

/// RFC 9111 3, and what is unsafe to share although the RFC allows it.
fn check_shareable(status: StatusCode, headers: &HeaderMap, directives: &Directives) -> Result<(), Reason> {
    // The layer's default TTL never overrides `no-store`.
    let is_lifted = directives.must_understand && is_understood(status) && directives.lifetime().is_some();
    if status == StatusCode::SWITCHING_PROTOCOLS {
        Err(Reason::Upgrade)
    } else if is_endless(headers) {
        Err(Reason::Stream)
    } else if directives.private {
        Err(Reason::Private)
    } else if (directives.no_store && !is_lifted) || surrogate::refuses(headers) {
        Err(Reason::NoStore)
    } else if headers.contains_key(SET_COOKIE) {
        Err(Reason::SetCookie)
    } else if answers_one_request(status) || (directives.must_understand && !is_understood(status)) {
        Err(Reason::Status)
    } else {
        Ok(())
    }
}

/// These depend on the request's range or preconditions, which are not in the key.
fn answers_one_request(status: StatusCode) -> bool {
    status.is_informational() || matches!(status.as_u16(), 206 | 304 | 412 | 416)
}

/// The statuses of RFC 9110 15, for which `must-understand` lifts `no-store` (RFC 9111 5.2.2.3).
fn is_understood(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200..=205 | 300..=303 | 307 | 308 | 400..=417 | 421 | 422 | 426 | 500..=505)
}

/// `Expires` less `Date` (RFC 9111 4.2.1). An invalid `Expires` is in the past (RFC 9111 5.3).
fn lifetime_from_expires(headers: &HeaderMap, received_at: SystemTime) -> Option<Duration> {
    headers.contains_key(EXPIRES).then(|| {
        let sent_at = date::field(headers, DATE).unwrap_or(received_at);
        date::field(headers, EXPIRES).map_or(Duration::ZERO, |expires| between(sent_at, expires))
    })
}

/// RFC 9111 4.2.3, except that a slow origin's own work does not age its response.
fn initial_age(headers: &HeaderMap, requested_at: SystemTime, received_at: SystemTime) -> Duration {
    let stated = lists::list(headers, AGE).next().and_then(cache_control::seconds);
    let corrected = stated.map_or(Duration::ZERO, |age| age + between(requested_at, received_at));
    // `Date` is rounded down, and servers reuse it for a second. That must not use up `max-age=1`.
    let apparent = date::field(headers, DATE).map_or(0, |sent_at| between(sent_at, received_at).as_secs());
    corrected.max(Duration::from_secs(apparent.saturating_sub(1))).min(FOREVER)
}

fn between(earlier: SystemTime, later: SystemTime) -> Duration {
    later.duration_since(earlier).unwrap_or_default().min(FOREVER)
}
