//! Sends a body's chunks to the store, and sends them again after a hiccup.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::chunk_store::{CHUNKS_AT_ONCE, GRACE, LONGEST_HICCUP, RETRY_PAUSE};
use crate::model::chunk::BodyId;
use crate::store::{ChunkRecords, StoreResult};

/// In place of a count of stored chunks: the rest will never come.
pub(super) const GIVEN_UP: u32 = u32::MAX;

/// A store that refuses writes for longer is probably full for good, and followers do better to ask their own origin.
const LONGEST_REFUSAL: Duration = Duration::from_millis(1500);

struct Put {
    index: u32,
    /// It shares its memory with the spool's chunk.
    record: Bytes,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Working,
    Hiccup { since: Instant, retry_at: Instant },
    GivenUp,
}

pub(super) struct WriteThrough {
    id: BodyId,
    store: Arc<dyn ChunkRecords>,
    state: State,
    waiting: BTreeMap<u32, Put>,
    sending: FuturesOrdered<BoxFuture<'static, (Put, StoreResult<()>)>>,
    unconfirmed: BTreeSet<u32>,
    end: u32,
    /// Each chunk wakes them, and a store that refuses it is asked again for their sake.
    pub(super) has_followers: bool,
}

impl WriteThrough {
    pub(super) fn new(id: BodyId, store: Arc<dyn ChunkRecords>) -> Self {
        let (waiting, sending, unconfirmed) = Default::default();
        Self { id, store, state: State::Working, waiting, sending, unconfirmed, end: 0, has_followers: false }
    }

    pub(super) fn push(&mut self, index: u32, record: Bytes) {
        if !self.has_given_up() {
            self.waiting.insert(index, Put { index, record });
            self.unconfirmed.insert(index);
            self.end = index.saturating_add(1);
        }
    }

    /// For chunks that no reader needs any more.
    pub(super) fn skip_to(&mut self, index: u32) {
        self.waiting = self.waiting.split_off(&index);
        self.unconfirmed = self.unconfirmed.split_off(&index);
    }

    /// The chunks that are worth waiting for. A store in trouble holds up no reader on this node.
    pub(super) fn backlog(&self) -> usize {
        if self.is_working() { self.unconfirmed.len() } else { 0 }
    }

    pub(super) fn is_working(&self) -> bool {
        self.state == State::Working
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.state == State::GivenUp
    }

    pub(super) fn is_done(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    /// Followers take a chunk that is missing below this count for a cut.
    pub(super) fn stored(&self) -> u32 {
        if self.has_given_up() { GIVEN_UP } else { self.unconfirmed.first().copied().unwrap_or(self.end) }
    }

    /// Ends when a put does, with its index if it worked. Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Option<u32> {
        if let State::Hiccup { retry_at, .. } = self.state
            && self.sending.is_empty()
        {
            sleep_until(retry_at).await;
            self.send(1);
        } else if self.is_working() {
            self.send(CHUNKS_AT_ONCE.saturating_sub(self.sending.len()));
        }
        let Some((put, result)) = self.sending.next().await else { return pending().await };
        let Err(error) = result else {
            self.state = State::Working;
            self.unconfirmed.remove(&put.index);
            return Some(put.index);
        };
        let since = if let State::Hiccup { since, .. } = self.state { since } else { Instant::now() };
        let patience = match (error.is_refusal, self.has_followers) {
            (false, _) => LONGEST_HICCUP,
            (true, true) => LONGEST_REFUSAL,
            (true, false) => Duration::ZERO,
        };
        if since.elapsed() >= patience {
            (self.waiting, self.sending, self.unconfirmed) = Default::default();
            self.state = State::GivenUp;
        } else {
            self.waiting.insert(put.index, put);
            self.state = State::Hiccup { since, retry_at: Instant::now() + RETRY_PAUSE };
        }
        None
    }

    fn send(&mut self, count: usize) {
        for (_, put) in std::iter::from_fn(|| self.waiting.pop_first()).take(count) {
            let (id, store) = (self.id, Arc::clone(&self.store));
            let wakes_followers = self.has_followers;
            let sending = async move {
                let result =
                    store.put_chunk(&id, put.index, put.record.clone(), GRACE, wakes_followers).await;
                (put, result)
            };
            self.sending.push_back(sending.boxed());
        }
    }
}
