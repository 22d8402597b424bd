//! A moment on the fleet's shared clock.

use std::num::NonZeroU64;
use std::ops::Add;
use std::time::{Duration, SystemTime};

/// How far ahead of the store's clock a record's time is believed. A damaged or mistimed record must
/// not keep its place for ever.
pub(crate) const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// Microseconds since the Unix epoch. Its arithmetic saturates, so `Duration::MAX` means "for ever".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    /// Zero if `earlier` is later.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    pub(crate) fn to_system_time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(self.0)).unwrap_or(SystemTime::UNIX_EPOCH)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(micros(later)))
    }
}

/// A length of time in whole microseconds. It takes half the room of a `Duration`, in an `Option` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    micros_plus_one: NonZeroU64,
}

impl Span {
    pub(crate) const ZERO: Self = Self { micros_plus_one: NonZeroU64::MIN };

    pub(crate) fn of(duration: Duration) -> Self {
        Self { micros_plus_one: NonZeroU64::MIN.saturating_add(micros(duration)) }
    }

    pub(crate) fn get(self) -> Duration {
        Duration::from_micros(self.micros_plus_one.get() - 1)
    }
}

impl Default for Span {
    fn default() -> Self {
        Self::ZERO
    }
}

#[inline]
pub(crate) fn micros(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000).saturating_add(duration.subsec_micros().into())
}
