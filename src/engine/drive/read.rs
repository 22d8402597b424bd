//! Finds a caller's entry in the store, and keeps the near cache in line with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;

use super::put;
use crate::engine::caller::Caller;
use crate::engine::node::Node;
use crate::engine::source::Source;
use crate::model::chunk::Chunks;
use crate::model::codec::{self, Content, Record};
use crate::model::entry::{Entry, Vary};
use crate::model::expiry::{self, Reuse};
use crate::model::key::Key;
use crate::purge::mirror::Validity;
use crate::store::{Place, RECORD_ID_LEN, StoreResult};

/// A larger record is a good part of the buffer that it came in, so copying it would free little.
const LARGEST_ALWAYS_DETACHED: usize = 32 << 10;

pub(super) enum Lookup<C> {
    Found {
        /// The newest entry of the caller's variant, usable or not.
        entry: Option<Arc<Entry<C>>>,
        /// What the store had, so that the lease can tell if it changes.
        record_id: Bytes,
    },
    /// The caller belongs in another variant's lane, as for [`Outcome::Elsewhere`](crate::engine::flight::Outcome).
    Elsewhere(Option<Vary>),
}

/// What a record holds for one key.
pub(super) enum Meaning<C> {
    Entry(Arc<Entry<C>>),
    Varies(Vary),
    /// Damaged bytes, another key's entry, or the index that led here.
    Nothing,
}

/// One key, sought on a caller's behalf.
pub(super) struct Search<'a, S: Source> {
    caller: &'a Caller<S>,
    node: &'a Node,
    key: &'a Key,
    place: Place,
}

impl<'a, S: Source> Search<'a, S> {
    pub(super) fn of(caller: &'a Caller<S>) -> Self {
        Self { caller, node: caller.node(), key: &caller.key, place: caller.place }
    }

    /// The [`newest_entry`](Self::newest_entry), if that is fresh for a waiter.
    pub(super) async fn fresh_entry(caller: &'a Caller<S>) -> Option<Arc<Entry<S::Content>>> {
        Self::newest_entry(caller).await.filter(|entry| caller.reuse_as(entry, true) == Reuse::Fresh)
    }

    /// For a caller that cannot change its lane: the entry of whichever variant it wants, usable or not.
    pub(super) async fn newest_entry(caller: &'a Caller<S>) -> Option<Arc<Entry<S::Content>>> {
        let mut lookup = Self::of(caller).look_up().await;
        if let Lookup::Elsewhere(Some(vary)) = &lookup {
            let key = caller.key_by(vary);
            lookup = Search { key: &key, place: Place::of(&key), ..Search::of(caller) }.look_up().await;
        }
        if let Lookup::Found { entry, .. } = lookup { entry } else { None }
    }

    /// Reads the store, and weighs what it has against this node's own copy.
    pub(super) async fn look_up(&self) -> Lookup<S::Content> {
        let Self { caller, node, key, .. } = *self;
        if !node.log.was_read() {
            let _ = node.log.confirm().await;
        }
        let record = self.read_record().await;
        let nearby = self.nearby();
        let Ok(record) = record else {
            return match node.near.index(key) {
                Some(vary) => Lookup::Elsewhere(Some(vary)),
                None => Lookup::Found { entry: nearby, record_id: Bytes::new() },
            };
        };
        // A copy that the store has lost, or never took, is as good as ever if no purge has passed it.
        if let Some(own) = &nearby {
            node.log.catch_up_for(own).await;
        }
        let own = nearby.filter(|own| {
            !own.local.is_in_store() || node.log.mirror.judge(own, node.clock.now()).can_be_revalidated()
        });
        let Some(record) = record else { return self.without_record(own) };
        let record_id = id_of(&record);
        let entry = match self.interpret(record).await {
            Meaning::Entry(entry) => Some(entry),
            Meaning::Varies(vary) => return Lookup::Elsewhere(Some(vary)),
            Meaning::Nothing => own.filter(|own| !own.local.is_in_store() || !caller.needs.warm),
        };
        Lookup::Found { entry, record_id }
    }

    /// An absent variant falls back to the key's main place, as it does when a lease is sought.
    async fn read_record(&self) -> StoreResult<Option<Bytes>> {
        let store = &self.node.store;
        match store.read(&self.place).await? {
            None if self.place.variant.is_some() => store.read(&Place { variant: None, ..self.place }).await,
            record => Ok(record),
        }
    }

    fn without_record(&self, own: Option<Arc<Entry<S::Content>>>) -> Lookup<S::Content> {
        let was_left_idle = |own: &Entry<_>| {
            own.local.is_in_store()
                && expiry::was_left_idle(&own.meta, self.caller.lifetimes(), self.node.clock.now())
        };
        let own = own.filter(|own| !was_left_idle(own));
        match &own {
            // A store that has lost its log has lost its records for the same reason.
            Some(own) if own.local.in_store.swap(false, SeqCst) => {
                own.local.dropped.store(own.local.log_lost().is_none(), SeqCst);
            }
            None if self.key.is_varied() && !self.caller.variant.is_confirmed => {
                return Lookup::Elsewhere(None);
            }
            _ => {}
        }
        Lookup::Found { entry: own, record_id: Bytes::new() }
    }

    pub(super) async fn interpret(&self, record: Bytes) -> Meaning<S::Content> {
        let Node { log, clock, bodies, .. } = self.node;
        // A copy of the same entry needs no decoding, and its stamp has been moved up past purges that missed it.
        if let Some(same) = self.nearby()
            && same.local.is_in_store()
            && codec::is_record_of(&record, same.meta.id)
            && log.mirror.judge(&same, clock.now()) != Validity::Void
        {
            log.catch_up_for(&same).await;
            return Meaning::Entry(same);
        }
        let meaning = match self.decode(record) {
            Ok(meaning) => meaning,
            Err(spilled) => Box::pin(self.read_spilled(spilled)).await.unwrap_or_else(damaged),
        };
        let Meaning::Entry(read) = meaning else { return meaning };
        if let Some(body) = read.content.chunks().filter(|body| !bodies.chunks.are_nearby(body))
            && !bodies.chunks.are_in_store(body, read.meta.warmed).await
        {
            return damaged();
        }
        log.catch_up_for(&read).await;
        Meaning::Entry(self.adopt(read))
    }

    async fn read_spilled(&self, spilled: Chunks) -> Option<Meaning<S::Content>> {
        let meaning = self.decode(self.node.bodies.chunks.read_all(&spilled).await?).ok()?;
        if let Meaning::Entry(entry) = &meaning {
            entry.local.set_spilled(spilled);
        }
        Some(meaning)
    }

    /// It is not async, so that no future holds a whole entry, to be copied with every request. The error says where
    /// the record itself lies.
    fn decode(&self, record: Bytes) -> Result<Meaning<S::Content>, Chunks> {
        let length = record.len();
        Ok(match Record::decode(record) {
            Some(Record::Spilled(chunks)) => return Err(chunks),
            Some(Record::Index(vary)) if self.caller.key_by(&vary).bytes() == self.key.bytes() => {
                Meaning::Nothing
            }
            Some(Record::Index(vary)) => Meaning::Varies(vary),
            Some(Record::Entry(mut meta, mut content)) if Place::of_entry(&meta) == self.place => {
                self.caller.source.complete(&mut meta, &content);
                self.caller.source.weigh(&mut content);
                // A reply is a slice of the socket's buffer, all of which the near cache or a slow client would keep alive.
                let is_kept = self.node.near.is_on();
                let is_shared = is_kept && put::share_with_store(self.node, &meta, &mut content);
                if !is_shared && (is_kept || length <= LARGEST_ALWAYS_DETACHED) {
                    content.detach();
                }
                Meaning::Entry(Arc::new(Entry::from_store(meta, content)))
            }
            Some(Record::Entry(meta, _)) if meta.key == self.place.key && meta.variant.is_none() => {
                Meaning::Varies(Vary::default())
            }
            Some(Record::Entry(..)) | None => damaged(),
        })
    }

    /// Puts the entry in the near cache, unless that has the same or a newer one. Returns whichever is there.
    fn adopt(&self, read: Arc<Entry<S::Content>>) -> Arc<Entry<S::Content>> {
        let node = self.node;
        if let Some(own) = node.near.get::<S::Content>(self.key) {
            // Another node may have moved the stamp in the store further up than this one has.
            let is_same = own.local.is_in_store()
                && own.meta.id == read.meta.id
                && own.meta.scope.stamp >= read.meta.scope.stamp;
            if is_same || (node.is_newer(&own, &read) && node.is_all_nearby(&own.content)) {
                return own;
            }
            if let Some(old) = own.content.chunks().filter(|old| Some(*old) != read.content.chunks()) {
                node.bodies.chunks.forget(old);
            }
        }
        node.near.insert(self.key, &read);
        read
    }

    /// The near cache's entry, if it has all of it.
    fn nearby(&self) -> Option<Arc<Entry<S::Content>>> {
        self.node.near.get::<S::Content>(self.key).filter(|entry| self.node.is_all_nearby(&entry.content))
    }
}

/// For a key that does not vary. It may be of no use to the caller.
#[cfg(feature = "values")]
pub(crate) async fn stored_entry<S: Source>(caller: &Caller<S>) -> Option<Arc<Entry<S::Content>>> {
    if let Lookup::Found { entry, .. } = Search::of(caller).look_up().await { entry } else { None }
}

pub(super) fn id_of(record: &Bytes) -> Bytes {
    record.slice(..record.len().min(RECORD_ID_LEN))
}

fn damaged<C>() -> Meaning<C> {
    tracing::debug!(
        "a stored record is damaged, incomplete, or of another version or type, so it counts as a miss"
    );
    Meaning::Nothing
}
