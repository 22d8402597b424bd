//! What the cache did with a request, as a response extension and as `Cache-Status` (RFC 9211).

use std::fmt;

use super::entry::Life;
use super::expiry;
use super::reason::Reason;
use super::time::Timestamp;

/// How a request was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// From a fresh entry.
    Hit,
    /// From an expired entry, while it is refreshed or because the origin failed.
    Stale,
    /// By a fill that this request led.
    Miss,
    /// By another request's fill.
    Collapsed,
    /// By the origin, for this request alone.
    Bypass,
    /// With the cache's own 404, because of `absent_if` or `warmed_only`.
    Absent,
    /// With the cache's own 503 or 504.
    Refused,
}

impl Outcome {
    /// A short, stable label, such as `hit`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Stale => "stale",
            Self::Miss => "miss",
            Self::Collapsed => "collapsed",
            Self::Bypass => "bypass",
            Self::Absent => "absent",
            Self::Refused => "refused",
        }
    }
}

/// An extension on every response that passes through the layer. It prints as the `Cache-Status`
/// header does, but without the `vary` parameter.
///
/// ```
/// use tower_stampede::{CacheStatus, Outcome};
///
/// fn was_hit<B>(response: &http::Response<B>) -> bool {
///     response.extensions().get::<CacheStatus>().is_some_and(|status| status.outcome() == Outcome::Hit)
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheStatus {
    pub(crate) outcome: Outcome,
    pub(crate) forward: Option<Forward>,
    pub(crate) reason: Option<Reason>,
    pub(crate) ttl: Option<i64>,
    pub(crate) kept: Kept,
    /// The origin's, where the response has another.
    pub(crate) forward_status: Option<u16>,
    pub(crate) was_purged: bool,
}

/// Why a request needed the origin (RFC 9211 §2.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Forward {
    UriMiss,
    VaryMiss,
    Stale,
    Request,
}

impl Forward {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::UriMiss => "uri-miss",
            Self::VaryMiss => "vary-miss",
            Self::Stale => "stale",
            Self::Request => "request",
        }
    }
}

/// Where a fill's response went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kept {
    Nowhere,
    /// Redis could not be told.
    OnThisNode,
    InStore,
}

impl CacheStatus {
    /// How the request was answered.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Why the response was not cached, or why a stale one was served in its place.
    pub fn reason(&self) -> Option<Reason> {
        self.reason
    }

    /// For a response from an entry, the whole seconds of freshness left. It is negative once stale.
    pub fn ttl(&self) -> Option<i64> {
        self.ttl
    }

    /// Whether this request's fill was stored. Headers go out before the body is known, so a body that
    /// then proves cut or too large is dropped all the same.
    pub fn is_stored(&self) -> bool {
        self.kept != Kept::Nowhere
    }

    pub(crate) fn new(outcome: Outcome) -> Self {
        Self {
            outcome,
            forward: None,
            reason: None,
            ttl: None,
            kept: Kept::Nowhere,
            forward_status: None,
            was_purged: false,
        }
    }

    pub(crate) fn bypass(reason: Reason) -> Self {
        Self::new(Outcome::Bypass).because(reason)
    }

    /// For a stale entry in place of a failure, which may be a response with this status.
    pub(crate) fn covering(failure: Reason, status: Option<u16>) -> Self {
        Self {
            forward: status.map(|_| Forward::Stale),
            forward_status: status,
            ..Self::new(Outcome::Stale).because(failure)
        }
    }

    /// For the cache's own answer.
    pub(crate) fn refusal(reason: Reason) -> Self {
        Self::new(if reason == Reason::Absent { Outcome::Absent } else { Outcome::Refused }).because(reason)
    }

    pub(crate) fn with_ttl(self, life: &Life, now: Timestamp) -> Self {
        let ttl = expiry::seconds_left(life, now);
        // A softly purged entry is stale whatever its own times say.
        Self { ttl: Some(if self.outcome == Outcome::Stale { ttl.min(-1) } else { ttl }), ..self }
    }

    pub(crate) fn because(self, reason: Reason) -> Self {
        Self { reason: Some(reason), ..self }
    }
}

impl fmt::Display for CacheStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stampede")?;
        f.write_str(match (self.outcome, self.forward) {
            (_, Some(_)) => "; fwd=",
            (Outcome::Bypass, None) if self.reason == Some(Reason::Method) => "; fwd=method",
            (Outcome::Bypass, None) => "; fwd=bypass",
            (Outcome::Hit | Outcome::Stale, None) => "; hit",
            (_, None) => "",
        })?;
        f.write_str(self.forward.map_or("", Forward::as_str))?;
        if let Some(status) = self.forward_status {
            write!(f, "; fwd-status={status}")?;
        }
        if self.is_stored() {
            f.write_str("; stored")?;
        }
        if self.outcome == Outcome::Collapsed {
            f.write_str("; collapsed")?;
        }
        if let Some(ttl) = self.ttl {
            write!(f, "; ttl={ttl}")?;
        }
        let detail = self.reason.map(Reason::as_str).or(self.was_purged.then_some("purged"));
        detail.map_or(Ok(()), |detail| write!(f, "; detail={detail}"))
    }
}
