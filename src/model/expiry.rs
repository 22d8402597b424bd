//! What an entry is good for as it ages (RFC 9111 §4.2, RFC 5861).

use std::time::Duration;

use super::entry::{Life, Metadata};
use super::reason::Reason;
use super::strategy::Strategy;
use super::time::{Span, Timestamp};
use crate::common::defaults;

/// An expired entry stays this long, so that a 304 can renew it and its `Vary` is still known.
const KEPT_FOR_REVALIDATION: Duration = Duration::from_secs(5 * 60);

/// Any entry stays this long, so that waiters on other nodes can read it.
const KEPT_FOR_WAITERS: Duration = Duration::from_secs(2);

/// Longer than this counts as for ever.
const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// The settings for time, which apply where the origin states none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lifetimes {
    pub(crate) ttl: Duration,
    pub(crate) negative_ttl: Duration,
    /// Within `0.0..=1.0`.
    pub(crate) jitter: f64,
    pub(crate) strategy: Strategy,
    pub(crate) stale_if_error: Duration,
    /// XFetch's beta. Zero turns early refresh off.
    pub(crate) early_refresh: f64,
}

impl Default for Lifetimes {
    fn default() -> Self {
        Self {
            ttl: defaults::TTL,
            negative_ttl: defaults::NEGATIVE_TTL,
            jitter: defaults::JITTER,
            strategy: Strategy::single_flight(),
            stale_if_error: Duration::ZERO,
            early_refresh: 0.0,
        }
    }
}

impl Lifetimes {
    pub(crate) fn set_jitter(&mut self, share: f64) {
        self.jitter = if share > 0.0 { share.min(1.0) } else { 0.0 };
    }

    /// `draw` is a random number in `0.0..1.0`.
    pub(crate) fn jittered(&self, ttl: Duration, draw: f64) -> Duration {
        Duration::try_from_secs_f64(ttl.as_secs_f64() * (1.0 - self.jitter * draw)).unwrap_or(ttl)
    }
}

/// What an answer from the origin says about the thing asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Found,
    Missing,
    Failure,
    /// Any other fault of the request. Like `Other`, it is stored only with a lifetime from the origin.
    Refusal,
    Other,
}

impl Class {
    pub(crate) fn is_error(self) -> bool {
        matches!(self, Self::Missing | Self::Failure | Self::Refusal)
    }

    /// For an answer that may go to its waiters and no further.
    pub(crate) fn reason_not_stored(self) -> Reason {
        match self {
            Self::Found | Self::Missing => Reason::NoLifetime,
            Self::Failure => Reason::OriginFailed,
            Self::Refusal | Self::Other => Reason::Status,
        }
    }
}

/// Each allows all that the ones before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reuse {
    /// Purged, or not for this caller.
    Never,
    /// Only once the origin has confirmed it.
    AfterRevalidation,
    /// In place of a failure.
    OnError,
    /// At once, with a refresh behind.
    WhileRefreshing,
    Fresh,
}

/// For an entry that expired, or was softly purged, at `stale_since`.
pub(crate) fn reuse_when_stale(
    life: &Life,
    lifetimes: &Lifetimes,
    stale_since: Timestamp,
    now: Timestamp,
) -> Reuse {
    let within = |window: Duration| !window.is_zero() && now < stale_since + window;
    if within(refresh_window(life, lifetimes)) {
        Reuse::WhileRefreshing
    } else if within(error_window(life, lifetimes)) {
        Reuse::OnError
    } else {
        Reuse::AfterRevalidation
    }
}

/// For an entry that may have been purged without this node hearing of it.
pub(crate) fn reuse_when_unconfirmed(life: &Life, lifetimes: &Lifetimes, now: Timestamp) -> Reuse {
    let window = error_window(life, lifetimes);
    if !window.is_zero() && now < life.fresh_until + window {
        Reuse::OnError
    } else {
        Reuse::AfterRevalidation
    }
}

/// XFetch (Vattani, Chierichetti and Lowenstein, VLDB 2015): the nearer the expiry and the slower the
/// origin, the likelier that a hit starts a refresh. `draw` gives a random number in `0.0..1.0`.
pub(crate) fn is_due_early(
    life: &Life,
    lifetimes: &Lifetimes,
    now: Timestamp,
    draw: impl FnOnce() -> f64,
) -> bool {
    lifetimes.early_refresh > 0.0 && {
        let fetch_time = life.received_at.since(life.requested_at).as_secs_f64();
        fetch_time * lifetimes.early_refresh * -(1.0 - draw()).ln()
            >= life.fresh_until.since(now).as_secs_f64()
    }
}

/// RFC 9111 §4.2.3.
pub(crate) fn age(life: &Life, now: Timestamp) -> Duration {
    life.initial_age.get().saturating_add(now.since(life.received_at))
}

/// Rounded down, so that it is negative as soon as the entry has expired.
pub(crate) fn seconds_left(life: &Life, now: Timestamp) -> i64 {
    let micros_left = i128::from(life.fresh_until.0) - i128::from(now.0);
    i64::try_from(micros_left).unwrap_or(i64::MAX).div_euclid(1_000_000)
}

/// When a fresh entry's [`age`] in whole seconds, or its [`seconds_left`], next changes.
pub(crate) fn next_tick(life: &Life, now: Timestamp) -> Timestamp {
    let until_older = 1_000_000 - age(life, now).subsec_micros();
    let until_less_left = life.fresh_until.since(now).subsec_micros() + 1;
    now + Duration::from_micros(until_older.min(until_less_left).into())
}

/// How long the store keeps an entry. `None` is until it is purged or replaced.
pub(crate) fn keep_for(
    meta: &Metadata,
    can_be_revalidated: bool,
    class: Class,
    lifetimes: &Lifetimes,
    now: Timestamp,
) -> Option<Duration> {
    if meta.warmed {
        return None;
    }
    let life = &meta.life;
    let refreshable =
        refresh_window(life, lifetimes).min(lifetimes.strategy.idle_limit().unwrap_or(Duration::MAX));
    let renewable = meta.variant.is_some() || can_be_revalidated;
    let least = if renewable && class != Class::Missing { KEPT_FOR_REVALIDATION } else { KEPT_FOR_WAITERS };
    let after_expiry = refreshable.max(error_window(life, lifetimes)).max(least);
    let total = life.fresh_until.since(now).saturating_add(after_expiry);
    if class == Class::Missing {
        Some(total.min(A_CENTURY))
    } else {
        Some(total).filter(|total| *total < A_CENTURY)
    }
}

/// Whether a store that lacks the entry has probably dropped it on purpose.
pub(crate) fn was_left_idle(meta: &Metadata, lifetimes: &Lifetimes, now: Timestamp) -> bool {
    !meta.warmed && lifetimes.strategy.idle_limit().is_some_and(|idle| now >= meta.life.fresh_until + idle)
}

/// How long a stale entry's stay is extended when somebody asks for it.
pub(crate) fn keep_when_asked(life: &Life, lifetimes: &Lifetimes) -> Option<Duration> {
    lifetimes
        .strategy
        .idle_limit()
        .filter(|idle| !life.strict && !idle.is_zero())
        .map(|idle| idle.min(A_CENTURY))
}

fn refresh_window(life: &Life, lifetimes: &Lifetimes) -> Duration {
    window(life, life.stale_while_revalidate, lifetimes.strategy.stale_window())
}

fn error_window(life: &Life, lifetimes: &Lifetimes) -> Duration {
    window(life, life.stale_if_error, lifetimes.stale_if_error)
}

fn window(life: &Life, origins: Option<Span>, layers: Duration) -> Duration {
    origins.map_or(if life.strict { Duration::ZERO } else { layers }, Span::get)
}
