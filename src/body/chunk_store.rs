//! Where chunks rest: the near cache, and the store behind it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use crate::model::chunk::{BodyId, CHUNK_LEN, Chunk, Chunks};
use crate::model::ids::Digest;
use crate::near::Near;
use crate::store::{ChunkRecords, Keep, StoreResult};

/// How long a chunk outlives its last use, by a fill, a reader or an entry. So nothing is left of a fill that
/// was abandoned or replaced, and yet its readers can finish.
pub(super) const GRACE: Duration = Duration::from_secs(15);

/// For the chunks of an entry that never expires, from the last time that it was read or refreshed. They
/// always have an end, since their entry may be evicted or purged with nobody left to delete them.
const LONGEST_STAY: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Chunks of one body that are on their way to or from the store at once.
pub(super) const CHUNKS_AT_ONCE: usize = 4;

/// A body on its way outlasts a failure of the store for this long, such as a fork or a failover.
pub(super) const LONGEST_HICCUP: Duration = Duration::from_secs(5);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct ChunkStore {
    pub(super) store: Arc<dyn ChunkRecords>,
    pub(super) near: Arc<Near>,
}

impl ChunkStore {
    pub(crate) fn are_nearby(&self, chunks: &Chunks) -> bool {
        chunks.indexes().all(|index| self.near.has_chunk(&chunks.body, index))
    }

    /// Whether the store has them all.
    pub(crate) async fn are_in_store(&self, chunks: &Chunks, never_expire: bool) -> bool {
        self.keep_at_least(chunks, if never_expire { LONGEST_STAY } else { Duration::ZERO }).await
    }

    pub(crate) async fn keep_at_least(&self, chunks: &Chunks, stay: Duration) -> bool {
        self.keep(&chunks.body, chunks.indexes(), Keep::AtLeast(stay.saturating_add(GRACE))).await
    }

    /// Gives them the stay of their entry. Returns whether the store has them all.
    pub(crate) async fn keep_with_entry(&self, chunks: &Chunks, keep_for: Option<Duration>) -> bool {
        let stay = keep_for.unwrap_or(LONGEST_STAY).saturating_add(GRACE);
        let are_all_there = self.keep(&chunks.body, chunks.indexes(), Keep::Exactly(stay)).await;
        if !are_all_there {
            self.keep(&chunks.body, chunks.indexes(), Keep::Exactly(GRACE)).await;
        }
        are_all_there
    }

    /// For the chunks of an entry that has been replaced or removed.
    pub(crate) async fn retire(&self, chunks: &Chunks) {
        self.forget(chunks);
        self.keep(&chunks.body, chunks.indexes(), Keep::Exactly(GRACE)).await;
    }

    /// Frees their room in the near cache.
    pub(crate) fn forget(&self, chunks: &Chunks) {
        chunks.indexes().for_each(|index| self.near.remove_chunk(&chunks.body, index));
    }

    pub(super) async fn keep(&self, body: &BodyId, indexes: Range<u32>, keep: Keep) -> bool {
        indexes.is_empty() || self.store.keep_chunks(body, indexes, keep).await.unwrap_or(false)
    }

    /// A damaged chunk is deleted, so that the next request finds its entry incomplete and fills it again.
    pub(super) async fn read(&self, body: &BodyId, index: u32) -> StoreResult<Option<Chunk>> {
        let Some(record) = self.store.read_chunk(body, index).await? else { return Ok(None) };
        let chunk = Chunk::decode(record);
        if chunk.is_none() {
            self.discard(body, index).await;
        }
        Ok(chunk)
    }

    /// The same, but it tries again for as long as `patience` while the store fails.
    pub(super) async fn read_within(
        &self,
        patience: Duration,
        body: &BodyId,
        index: u32,
    ) -> StoreResult<Option<Chunk>> {
        let mut give_up = None;
        loop {
            match self.read(body, index).await {
                Err(_)
                    if !patience.is_zero()
                        && Instant::now() < *give_up.get_or_insert(Instant::now() + patience) =>
                {
                    sleep(RETRY_PAUSE).await
                }
                read => return read,
            }
        }
    }

    pub(super) async fn read_data(
        &self,
        patience: Duration,
        body: &BodyId,
        index: u32,
        length: u64,
    ) -> Option<Bytes> {
        match self.read_within(patience, body, index).await.ok()?? {
            Chunk::Data(data) if data.len() as u64 == length => Some(data),
            _ => {
                self.discard(body, index).await;
                None
            }
        }
    }

    async fn discard(&self, body: &BodyId, index: u32) {
        self.keep(body, index..index.saturating_add(1), Keep::Exactly(Duration::ZERO)).await;
    }

    /// Stores bytes that are of use only as a whole, such as a large value.
    pub(crate) async fn write_all(&self, key: Digest, bytes: &Bytes, patience: Duration) -> Option<Chunks> {
        let body = BodyId::new(key);
        let lengths: Arc<[u32]> = bytes.chunks(CHUNK_LEN).map(|piece| piece.len() as u32).collect();
        let write = |index: usize| {
            let record = Chunk::seal_data(bytes.chunks(CHUNK_LEN).nth(index).unwrap_or_default()).0;
            self.store.put_chunk(&body, index as u32, record, patience.max(GRACE), false)
        };
        stream::iter(0..lengths.len()).map(write).buffered(CHUNKS_AT_ONCE).try_collect::<()>().await.ok()?;
        Some(Chunks { body, lengths })
    }

    pub(crate) async fn read_all(&self, chunks: &Chunks) -> Option<Bytes> {
        let length = |index: u32| chunks.lengths.get(index as usize).copied().map_or(0, u64::from);
        let read = |index| self.read_data(Duration::ZERO, &chunks.body, index, length(index));
        let (mut pieces, mut bytes) =
            (stream::iter(chunks.indexes()).map(read).buffered(CHUNKS_AT_ONCE), Vec::new());
        while let Some(piece) = pieces.next().await {
            bytes.extend_from_slice(&piece?);
        }
        Some(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::MemoryStore;

    #[tokio::test]
    async fn a_chunk_that_is_read_from_the_in_memory_store_is_not_copied() {
        let chunks = ChunkStore { store: Arc::new(MemoryStore::new(1 << 20)), near: Arc::new(Near::new(0)) };
        let (body, (record, data)) = (BodyId::new(Digest::of(b"/file")), Chunk::seal_data(&[7; 1000]));
        chunks.store.put_chunk(&body, 0, record, GRACE, false).await.unwrap();
        let read = chunks.read_data(Duration::ZERO, &body, 0, 1000).await.unwrap();
        assert_eq!(read.as_ptr_range(), data.as_ptr_range());
    }
}
