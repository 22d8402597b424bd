//! An entry: its metadata, which the engine judges, and its content, which only its source reads.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use http::HeaderName;
use uuid::Uuid;

use super::chunk::Chunks;
use super::ids::{Digest, NodeId, Stamp, Target};
use super::memory::{allocated, allocated_in_arc};
use super::provenance::Provenance;
use super::time::{CLOCK_SLACK, Span, Timestamp};

/// An entry with more purge targets keeps them sorted.
pub(crate) const MANY_TARGETS: usize = 64;

/// The request headers that choose among a URL's variants, sorted.
pub(crate) type Vary = Arc<[HeaderName]>;

#[derive(Debug)]
pub(crate) struct Entry<C> {
    pub(crate) meta: Metadata,
    pub(crate) content: C,
    pub(crate) local: LocalState,
}

impl<C> Entry<C> {
    pub(crate) fn from_store(meta: Metadata, content: C) -> Self {
        let entry = Self::filled(meta, content, 0);
        entry.local.in_store.store(true, SeqCst);
        entry
    }

    /// `born` is the purge mirror's version before the origin was called.
    pub(crate) fn filled(mut meta: Metadata, content: C, born: u64) -> Self {
        if meta.scope.targets.len() > MANY_TARGETS {
            meta.scope.targets.sort_unstable_by_key(|target| target.0);
        }
        meta.scope.targets.shrink_to_fit();
        let stored_sequence = meta.scope.stamp.sequence.into();
        let local = LocalState { born, stored_sequence, draw: fastrand::f32(), ..LocalState::default() };
        Self { meta, content, local }
    }
}

/// All that decides who may have an entry, and until when.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Metadata {
    /// `life.requested_at`, by which a store orders entries, and then random bits.
    pub(crate) id: Uuid,
    /// Of its key, without a variant.
    pub(crate) key: Digest,
    pub(crate) variant: Option<Box<Variant>>,
    pub(crate) life: Life,
    pub(crate) scope: Scope,
    /// Requests with credentials may have it too.
    pub(crate) public: bool,
    pub(crate) warmed: bool,
    pub(crate) provenance: Provenance,
    /// Only a response records it.
    pub(crate) filled_by: Option<NodeId>,
}

impl Metadata {
    pub(crate) fn new(key: Digest, life: Life, scope: Scope) -> Self {
        Self {
            id: Uuid::from_u64_pair(life.requested_at.0, Uuid::new_v4().as_u64_pair().1),
            key,
            variant: None,
            life,
            scope,
            public: false,
            warmed: false,
            provenance: Provenance::default(),
            filled_by: None,
        }
    }

    /// The bytes of memory that it points to.
    pub(crate) fn weight(&self) -> usize {
        let of_variant = |variant: &Variant| {
            allocated(size_of::<Variant>()) + allocated_in_arc(size_of_val(&*variant.vary))
        };
        allocated(self.scope.targets.capacity() * size_of::<Target>())
            + self.provenance.weight()
            + self.variant.as_deref().map_or(0, of_variant)
    }

    pub(crate) fn vary(&self) -> Vary {
        self.variant.as_ref().map(|variant| Arc::clone(&variant.vary)).unwrap_or_default()
    }

    pub(crate) fn variant_digest(&self) -> Option<Digest> {
        self.variant.as_ref().map(|variant| variant.digest)
    }

    /// Times from before a node's first sync are on its own clock, so the epoch comes first.
    pub(crate) fn is_newer_than(&self, other: &Self) -> bool {
        let recency = |meta: &Self| (meta.scope.stamp.epoch, meta.life.requested_at);
        recency(self) > recency(other)
    }
}

/// What this node remembers of its copy. None of it is stored.
#[derive(Debug, Default)]
pub(crate) struct LocalState {
    /// False until the store has taken it. Other nodes may then have a newer one.
    pub(crate) in_store: AtomicBool,
    /// The store had it, and was later found without it.
    pub(crate) dropped: AtomicBool,
    /// The purge mirror's version when this node began the fill, or 0 for another node's.
    pub(crate) born: u64,
    /// The entry's stamp, moved up each time that it passes the mirror.
    pub(crate) epoch: AtomicU64,
    pub(crate) sequence: AtomicU64,
    /// The mirror's version when it last passed.
    pub(crate) passed: AtomicU64,
    /// A random number in `0.0..1.0`, which keeps what is done for it out of step with other entries.
    pub(crate) draw: f32,
    /// When a hit should next show the store that it is in use. It is 0 before the first.
    pub(crate) touch_at: AtomicU64,
    /// The sequence number that its record was last known to have.
    pub(crate) stored_sequence: AtomicU64,
    /// The id of the policy that last found nothing against its provenance.
    pub(crate) vetted_by: AtomicU64,
    rare: OnceLock<Box<RareState>>,
}

/// It lies apart, so that most entries take no room for it.
#[derive(Debug, Default)]
struct RareState {
    log_lost: OnceLock<Range<Timestamp>>,
    spilled: OnceLock<Chunks>,
}

impl LocalState {
    pub(crate) fn is_in_store(&self) -> bool {
        self.in_store.load(SeqCst)
    }

    pub(crate) fn was_dropped(&self) -> bool {
        self.dropped.load(SeqCst) && !self.is_in_store()
    }

    /// If the log of its epoch is lost: from when that was last confirmed to when it was found gone.
    #[inline]
    pub(crate) fn log_lost(&self) -> Option<&Range<Timestamp>> {
        self.rare.get()?.log_lost.get()
    }

    /// Only the first call counts.
    pub(crate) fn set_log_lost(&self, during: Range<Timestamp>) {
        self.rare.get_or_init(Box::default).log_lost.get_or_init(|| during);
    }

    /// Where its record lies, if that was too large for its place.
    pub(crate) fn spilled(&self) -> Option<&Chunks> {
        self.rare.get()?.spilled.get()
    }

    /// Returns those of the first call.
    pub(crate) fn set_spilled(&self, chunks: Chunks) -> &Chunks {
        self.rare.get_or_init(Box::default).spilled.get_or_init(|| chunks)
    }
}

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
    pub(crate) initial_age: Span,
    /// The origin's own windows, which outrank the layer's.
    pub(crate) stale_while_revalidate: Option<Span>,
    pub(crate) stale_if_error: Option<Span>,
    /// The layer's windows do not apply.
    pub(crate) strict: bool,
}

impl Life {
    /// A fetch that lies ahead of `now` is from before the clock was set back, so its time proves nothing.
    pub(crate) fn is_well_timed(&self, now: Timestamp) -> bool {
        self.requested_at <= now + CLOCK_SLACK
    }
}

/// Which purges reach something: those of its targets that come after its stamp.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scope {
    pub(crate) stamp: Stamp,
    pub(crate) targets: Vec<Target>,
    /// What a write purges: a request to its path, or a `put` of its value.
    pub(crate) written: Target,
    /// The entry decides this, since the write may pass through a layer with another strategy.
    pub(crate) writes_are_soft: bool,
}

impl Scope {
    /// Whether a hard purge of this target counts as a soft one.
    pub(crate) fn softens(&self, target: Target) -> bool {
        self.writes_are_soft && target == self.written
    }
}
