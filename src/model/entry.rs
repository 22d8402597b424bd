//! What a store holds, as plain data.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, StatusCode};
use uuid::Uuid;

use crate::model::ids::{Digest, Stamp, Target};
use crate::model::reason::Reason;
use crate::model::time::Timestamp;

/// The request headers that choose among a URL's variants, sorted.
pub(crate) type Vary = Arc<[HeaderName]>;

/// A whole response, and all that decides who may have it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    /// `life.requested_at`, by which a store orders entries, and then random bits.
    pub(crate) id: Uuid,
    pub(crate) url: Digest,
    pub(crate) variant: Option<Variant>,
    pub(crate) life: Life,
    pub(crate) scope: Scope,
    /// Requests with credentials may have it too.
    pub(crate) public: bool,
    pub(crate) warmed: bool,
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) trailers: Option<HeaderMap>,
    pub(crate) body: Bytes,
    pub(crate) provenance: Provenance,
}

/// The names of what an entry's request had and its key left out. `rules::provenance` writes and reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Provenance(pub(crate) Bytes);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Variant {
    pub(crate) vary: Vary,
    /// Of the key together with the values that the request had for `vary`.
    pub(crate) digest: Digest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Life {
    pub(crate) requested_at: Timestamp,
    pub(crate) received_at: Timestamp,
    pub(crate) fresh_until: Timestamp,
    pub(crate) initial_age: Duration,
    /// The origin's own windows, which outrank the layer's.
    pub(crate) stale_while_revalidate: Option<Duration>,
    pub(crate) stale_if_error: Option<Duration>,
    /// The layer's windows do not apply.
    pub(crate) strict: bool,
}

/// Which purges reach something: those of its targets that come after its stamp.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scope {
    pub(crate) stamp: Stamp,
    pub(crate) targets: Vec<Target>,
    /// What a write to its path purges.
    pub(crate) written: Target,
    /// The entry decides this, since the write may pass through a layer with another strategy.
    pub(crate) writes_are_soft: bool,
}

/// What a place in the store holds.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "it is unpacked as soon as it is read")]
pub(crate) enum Record {
    Entry(Entry),
    /// The URL has variants, chosen by these headers.
    Index(Vary),
}

/// How a fill ended that stored nothing. Waiters on every node act on it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Note {
    Unshareable(Unshareable),
    /// A response for its waiters alone: a failure, or one with no lifetime to store it for.
    Unstored(Arc<Entry>),
    /// A failure that may be its caller's alone.
    FailedForCaller,
    /// An error, a panic, a cut body, or any other failure that may not be shared.
    Broken,
    TimedOut,
}

/// A response that only its own caller may have, and what it suggests about the next one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unshareable {
    pub(crate) reason: Reason,
    /// It may speak of its caller and not of the page: a refusal, a redirect or a new cookie.
    pub(crate) stray: bool,
    /// It speaks of this variant alone.
    pub(crate) variant: Option<Variant>,
}
