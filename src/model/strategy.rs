//! What happens when an entry expires.

use std::time::Duration;

use crate::common::defaults;

/// What callers get once an entry has expired. A cold miss is one fill under every strategy.
///
/// The origin's `must-revalidate`, `no-cache`, `s-maxage` and `stale-while-revalidate` outrank it.
///
/// ```
/// # use std::time::Duration;
/// # use tower_stampede::{Cache, CacheLayer, Strategy};
/// let strategy = Strategy::stale_while_revalidate(Duration::from_secs(300));
/// let layer = CacheLayer::new(&Cache::in_memory()).strategy(strategy);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use = "pass it to `CacheLayer::strategy`"]
pub struct Strategy(Kind);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    SingleFlight,
    StaleWhileRevalidate(Duration),
    LogicalExpiry {
        idle: Option<Duration>,
        warmed_only: bool,
    },
}

impl Strategy {
    /// One request fetches the response again, and the rest wait for it. Nobody gets expired data.
    /// This is the default.
    pub const fn single_flight() -> Self {
        Self(Kind::SingleFlight)
    }

    /// For `window` after the expiry, all get the stale entry at once while one refresh runs behind.
    pub const fn stale_while_revalidate(window: Duration) -> Self {
        Self(Kind::StaleWhileRevalidate(window))
    }

    /// Stale-while-revalidate with no end to the window. A [warmed](crate::warm) entry stays until
    /// it is purged; for the others see [`drop_when_idle`](Self::drop_when_idle).
    pub const fn logical_expiry() -> Self {
        Self(Kind::LogicalExpiry { idle: Some(defaults::DROP_WHEN_IDLE), warmed_only: false })
    }

    /// Logical expiry for a flash sale: a URL that was never [warmed](crate::warm), or was purged
    /// hard, gets a 404 without a call to the origin. A write request purges softly.
    ///
    /// When Redis cannot say, or has lost a warmed entry, the URL is filled as usual.
    pub const fn warmed_only() -> Self {
        Self(Kind::LogicalExpiry { idle: Some(defaults::DROP_WHEN_IDLE), warmed_only: true })
    }

    /// Under logical expiry, drops an expired entry that nobody has asked for in this long, so that
    /// made-up URLs cannot fill Redis. The default is one day, and `None` is never. The other
    /// strategies ignore it.
    pub const fn drop_when_idle(self, idle: Option<Duration>) -> Self {
        match self.0 {
            Kind::LogicalExpiry { warmed_only, .. } => Self(Kind::LogicalExpiry { idle, warmed_only }),
            _ => self,
        }
    }

    pub(crate) fn stale_window(self) -> Duration {
        match self.0 {
            Kind::SingleFlight => Duration::ZERO,
            Kind::StaleWhileRevalidate(window) => window,
            Kind::LogicalExpiry { .. } => Duration::MAX,
        }
    }

    pub(crate) fn idle_limit(self) -> Option<Duration> {
        match self.0 {
            Kind::LogicalExpiry { idle, .. } => idle,
            _ => None,
        }
    }

    /// The same, without the refusal of keys that were never warmed.
    pub(crate) fn for_any_key(self) -> Self {
        match self.0 {
            Kind::LogicalExpiry { idle, .. } => Self(Kind::LogicalExpiry { idle, warmed_only: false }),
            _ => self,
        }
    }

    pub(crate) fn is_logical(self) -> bool {
        matches!(self.0, Kind::LogicalExpiry { .. })
    }

    pub(crate) fn is_warmed_only(self) -> bool {
        matches!(self.0, Kind::LogicalExpiry { warmed_only: true, .. })
    }
}
