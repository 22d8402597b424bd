//! Whether a response may be shared and stored, and for how long (RFC 9111 §3).

use std::time::Duration;

use http::header::{DATE, LAST_MODIFIED};
use http::{HeaderMap, HeaderName, StatusCode};

use super::date;
use super::response::ResponseRules;
use super::terms::{self, Audience};
use crate::model::entry::Life;
use crate::model::expiry::{Class, Lifetimes};
use crate::model::reason::Reason;
use crate::model::response::has_validator;
use crate::model::time::{Span, Timestamp, micros};

pub(crate) fn class(status: StatusCode) -> Class {
    match status.as_u16() {
        200 | 203 | 204 => Class::Found,
        404 | 410 => Class::Missing,
        // A 408 to a request with no body comes from a timeout layer.
        408 | 429 | 500..=599 => Class::Failure,
        400.. => Class::Refusal,
        _ => Class::Other,
    }
}

/// The circumstances of one call to the origin.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exchange<'a> {
    pub(crate) rules: &'a ResponseRules,
    pub(crate) credentials: bool,
    pub(crate) audience: Audience,
    /// What the handler has set, in place of what the headers state.
    pub(crate) lifetime: Option<Duration>,
    /// The longest lifetime that may be guessed. Zero turns guessing off.
    pub(crate) heuristic_ttl: Duration,
    pub(crate) redirect_ttl: Duration,
    /// The layer's stale windows outrank the origin's.
    pub(crate) forces_stale: bool,
    pub(crate) requested_at: Timestamp,
    pub(crate) received_at: Timestamp,
    /// A random number in `0.0..1.0`, for the jitter.
    pub(crate) draw: f64,
}

/// Where a response's lifetime comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Basis {
    /// The origin or the handler.
    #[default]
    Stated,
    Ttl,
    NegativeTtl,
    RedirectTtl,
    /// The time since its last change.
    Guess,
    /// It has none, and goes only to those who waited for it.
    Waiters,
}

/// The terms on which a response may go to other callers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Admission {
    pub(crate) life: Life,
    pub(crate) public: bool,
    pub(crate) vary: Vec<HeaderName>,
    /// False for a response that goes to its waiters and no further.
    pub(crate) storable: bool,
    /// By the origin or the handler, and not by a default or a guess.
    pub(crate) has_stated_lifetime: bool,
    pub(crate) basis: Basis,
}

impl Admission {
    /// Whether the origin has said nothing of sharing it.
    pub(crate) fn is_unmarked(&self) -> bool {
        self.basis != Basis::Stated && !self.public
    }
}

pub(crate) fn admit(
    status: StatusCode,
    headers: &HeaderMap,
    exchange: Exchange<'_>,
    lifetimes: &Lifetimes,
) -> Result<Admission, Reason> {
    let Exchange { credentials, audience, lifetime, requested_at, received_at, draw, .. } = exchange;
    let class = class(status);
    let mut terms = terms::read_as(
        audience,
        exchange.rules,
        status,
        headers,
        requested_at.to_system_time(),
        received_at.to_system_time(),
    )?;
    if lifetime.is_some() {
        (terms.lifetime, terms.age) = (lifetime, Duration::ZERO);
    }
    if exchange.forces_stale {
        terms.revalidate = false;
        terms.stale_while_revalidate.take_if(|_| !lifetimes.strategy.stale_window().is_zero());
        terms.stale_if_error.take_if(|_| !lifetimes.stale_if_error.is_zero());
    }
    // RFC 9111 §3.5, widened from `Authorization` to every credential.
    if credentials && !terms.public {
        return Err(Reason::Credentials);
    }

    let generated_at = Timestamp(received_at.0.saturating_sub(micros(terms.age)));
    let (basis, born_at, lifetime) = match terms.lifetime {
        // Dated from its arrival, it would pass for fresh to all who came while it was being fetched.
        Some(Duration::ZERO) if terms.stale_while_revalidate.is_none() => {
            (Basis::Stated, generated_at.min(requested_at), Duration::ZERO)
        }
        Some(stated) => (Basis::Stated, generated_at, stated),
        None => match heuristic_lifetime(status, headers, terms.public, exchange) {
            Some(guess) => (Basis::Guess, generated_at, guess),
            None if matches!(status.as_u16(), 301 | 308) && !exchange.redirect_ttl.is_zero() => {
                (Basis::RedirectTtl, received_at, lifetimes.jittered(exchange.redirect_ttl, draw))
            }
            None => {
                let (basis, ttl) = default_lifetime(class, status, lifetimes)?;
                (basis, received_at, lifetimes.jittered(ttl, draw))
            }
        },
    };
    let mut life = Life {
        requested_at,
        received_at,
        fresh_until: born_at + lifetime,
        initial_age: Span::of(terms.age),
        stale_while_revalidate: terms
            .stale_while_revalidate
            .filter(|_| class != Class::Failure)
            .map(Span::of),
        stale_if_error: terms.stale_if_error.filter(|_| class != Class::Failure).map(Span::of),
        strict: terms.revalidate || matches!(class, Class::Missing | Class::Failure),
    };

    let stated_window = life.stale_while_revalidate.max(life.stale_if_error).unwrap_or_default().get();
    let renewable = status.is_success() && has_validator(headers);
    let is_spent = life.fresh_until + stated_window <= received_at;
    let storable = !is_spent || renewable;
    let is_meant_for_one = terms.lifetime == Some(Duration::ZERO) && class != Class::Failure;
    if !storable && is_meant_for_one {
        return Err(Reason::NoLifetime);
    }
    // Its `Age`, or a slow clock, has used up its lifetime. Yet nothing fresher is to be had for its waiters.
    if is_spent && !lifetime.is_zero() {
        life.fresh_until = received_at;
        for window in [&mut life.stale_while_revalidate, &mut life.stale_if_error].into_iter().flatten() {
            *window = Span::ZERO;
        }
    }
    Ok(Admission {
        life,
        public: terms.public,
        vary: terms.vary,
        storable,
        has_stated_lifetime: terms.lifetime.is_some(),
        basis,
    })
}

/// A tenth of the time since the last change (RFC 9111 §4.2.2), for the statuses of RFC 9110 §15.1.
fn heuristic_lifetime(
    status: StatusCode,
    headers: &HeaderMap,
    public: bool,
    exchange: Exchange<'_>,
) -> Option<Duration> {
    let is_cacheable =
        public || matches!(status.as_u16(), 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501);
    let longest = Some(exchange.heuristic_ttl).filter(|longest| is_cacheable && !longest.is_zero())?;
    let sent_at = date::field(headers, DATE).unwrap_or(exchange.received_at.to_system_time());
    let unchanged_for = sent_at.duration_since(date::field(headers, LAST_MODIFIED)?).ok()?;
    // A file that has only just changed is still fresh for those who waited for it.
    Some((unchanged_for / 10).clamp(Duration::from_nanos(1), longest))
}

fn default_lifetime(
    class: Class,
    status: StatusCode,
    lifetimes: &Lifetimes,
) -> Result<(Basis, Duration), Reason> {
    let shares_unmarked = !lifetimes.ttl.is_zero();
    match (class, status.as_u16()) {
        (Class::Found, _) if shares_unmarked => Ok((Basis::Ttl, lifetimes.ttl)),
        (Class::Missing, _) if !lifetimes.negative_ttl.is_zero() => {
            Ok((Basis::NegativeTtl, lifetimes.negative_ttl))
        }
        // It speaks of one connection, which its client may close or send the request again on.
        (Class::Failure, 408) => Err(Reason::Status),
        // A permanent redirect is for everyone (RFC 9110 §15.4.2).
        (Class::Failure, _) | (Class::Other, 301 | 308) if shares_unmarked => {
            Ok((Basis::Waiters, Duration::ZERO))
        }
        (Class::Found | Class::Missing | Class::Failure, _) => Err(Reason::NoLifetime),
        (Class::Refusal | Class::Other, _) => Err(Reason::Status),
    }
}

/// Whether a response that cannot be stored shows that the stale entry is wrong. One caller's 401
/// or 403 shows nothing, and nor does a page that was made for one signed-in user.
pub(crate) fn supersedes_stale(status: StatusCode, credentials: bool) -> bool {
    match class(status) {
        Class::Missing => true,
        Class::Failure | Class::Refusal => false,
        Class::Found | Class::Other => !credentials && (status.is_success() || status.is_redirection()),
    }
}
