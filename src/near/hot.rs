//! Each thread's own copies of its hottest responses, ready to send.
//!
//! A hit from the shared table takes a read lock, and counts a reference to the entry, its body and
//! each header. Those are writes to lines that every thread wants, so threads on one key would take
//! turns. A hit from a copy writes only to its own thread's memory.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, Response};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::model::entry::{Entry, Vary};
use crate::model::key::Key;
use crate::model::response::{StoredBody, StoredResponse, detached};
use crate::model::time::Timestamp;
use crate::stats::striped::Striped;

/// A copy keeps its entry alive after an eviction. Together these bound that at 4 MiB for a thread.
const SLOTS: usize = 64;
const COPIES_IN_SLOT: usize = 4;
const HEAVIEST: usize = 16 << 10;

/// A URL must lead its slot by this many hits, so that copying costs little beside them.
const VOTES_FOR_COPY: u8 = 16;

pub(super) struct Hot {
    hasher: foldhash::fast::RandomState,
    /// How often the shared table has changed for the URLs of each slot.
    changes: [AtomicU64; SLOTS],
    slots: Striped<Mutex<Vec<Slot>>>,
}

#[derive(Default)]
struct Slot {
    changes: u64,
    copies: Vec<ReadyMade>,
    leader: u64,
    votes: u8,
}

pub(crate) struct ReadyMade {
    pub(crate) entry: Arc<Entry<StoredResponse>>,
    key: Key,
    /// While its `Age` and `Cache-Status` are right.
    valid: Range<Timestamp>,
    head: Parts,
    body: Bytes,
    trailers: Option<HeaderMap>,
}

/// This thread's slot for one URL.
pub(crate) struct Shelf<'a> {
    slot: MappedMutexGuard<'a, Slot>,
    url: u64,
}

impl Hot {
    pub(super) fn new() -> Self {
        let changes = [const { AtomicU64::new(0) }; SLOTS];
        Self { hasher: Default::default(), changes, slots: Striped::default() }
    }

    /// Call it before reading the shared table, so that a change in between drops what is copied.
    pub(super) fn shelf(&self, key: &Key) -> Option<Shelf<'_>> {
        let (url, index) = self.locate(key);
        let mut slots = self.slots.mine().try_lock()?;
        slots.resize_with(SLOTS, Slot::default);
        let mut slot = MutexGuard::try_map(slots, |slots| slots.get_mut(index)).ok()?;
        let changes = self.changes.get(index)?.load(SeqCst);
        if std::mem::replace(&mut slot.changes, changes) != changes {
            slot.copies.clear();
        }
        Some(Shelf { slot, url })
    }

    /// Call it after changing the shared table.
    pub(super) fn forget(&self, key: &Key) {
        if let Some(changes) = self.changes.get(self.locate(key).1) {
            changes.fetch_add(1, SeqCst);
        }
    }

    fn locate(&self, key: &Key) -> (u64, usize) {
        let url = self.hasher.hash_one(key.base());
        (url, url as usize % SLOTS)
    }
}

impl Shelf<'_> {
    /// Narrows the key to the request's variant if that has a copy, and otherwise leaves it as it is.
    pub(crate) fn find(
        &self,
        key: &mut Key,
        vary_by: impl FnOnce(&mut Key, &Vary),
        now: Timestamp,
    ) -> Option<&ReadyMade> {
        let valid = || self.slot.copies.iter().filter(|copy| copy.valid.contains(&now));
        let of_url = valid().find(|copy| copy.key.base() == key.base())?;
        let Some(variant) = &of_url.entry.meta.variant else { return Some(of_url) };
        vary_by(key, &variant.vary);
        let of_variant = valid().find(|copy| copy.key.bytes() == key.bytes());
        if of_variant.is_none() {
            key.drop_variant();
        }
        of_variant
    }

    /// Counts a hit from the shared table (Boyer and Moore's majority vote), and says whether it
    /// has earned a copy.
    pub(crate) fn vote(&mut self) -> bool {
        let slot = &mut *self.slot;
        if slot.votes == 0 {
            slot.leader = self.url;
        }
        slot.votes = if slot.leader == self.url { slot.votes + 1 } else { slot.votes - 1 };
        slot.votes %= VOTES_FOR_COPY;
        slot.votes == 0 && slot.leader == self.url
    }

    /// `head` must be that of a response with the entry's whole body.
    pub(crate) fn keep(
        &mut self,
        key: &Key,
        entry: &Arc<Entry<StoredResponse>>,
        head: &Parts,
        valid: Range<Timestamp>,
    ) {
        let copies = &mut self.slot.copies;
        copies.retain(|copy| copy.valid.contains(&valid.start));
        let is_whole = matches!(entry.content.body, StoredBody::Whole(_));
        if is_whole && copies.len() < COPIES_IN_SLOT && super::weight(key.bytes(), &**entry) <= HEAVIEST {
            let mut head = head.clone();
            head.headers = detached(&head.headers);
            copies.push(ReadyMade {
                entry: Arc::clone(entry),
                key: key.clone(),
                valid,
                head,
                // The same bytes, behind a reference count of this thread's own.
                body: Bytes::from_owner(entry.content.body.bytes().clone()),
                trailers: entry.content.trailers.as_deref().map(detached),
            });
        }
    }
}

impl ReadyMade {
    pub(crate) fn response(&self) -> Response<(Bytes, Option<HeaderMap>)> {
        Response::from_parts(self.head.clone(), (self.body.clone(), self.trailers.clone()))
    }
}
