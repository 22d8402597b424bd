//! The pieces of large and slow bodies.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::error::StoreResult;
use crate::model::chunk::BodyId;

pub(crate) type Pin = Box<dyn Send + Sync>;

#[async_trait]
pub(crate) trait ChunkRecords: Send + Sync {
    /// Chunks queue behind each other for as long as the store works, and delay no other call.
    async fn put_chunk(
        &self,
        body: &BodyId,
        index: u32,
        record: Bytes,
        keep_for: Duration,
        wakes_followers: bool,
    ) -> StoreResult<()>;

    /// Pushes to the node that writes the body that it has a follower. A timer backs it, so it reports no failure.
    async fn call_writer(&self, body: &BodyId);

    /// The result keeps nothing else alive. A store in this process shares its own bytes.
    async fn read_chunk(&self, body: &BodyId, index: u32) -> StoreResult<Option<Bytes>>;

    /// Returns whether all of them were there.
    async fn keep_chunks(&self, body: &BodyId, indexes: Range<u32>, keep: Keep) -> StoreResult<bool>;

    /// Keeps a body's chunks from eviction while the result is held, if the store can.
    fn pin(&self, _body: &BodyId) -> Option<Pin> {
        None
    }

    /// Replaces a node's report on a body, and returns everyone's. Without `keep_for`, it neither starts the
    /// list nor keeps it alive.
    async fn attend(
        &self,
        body: &BodyId,
        report: Report,
        keep_for: Option<Duration>,
    ) -> StoreResult<Vec<Report>>;
}

/// How long chunks are to stay from now.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Keep {
    AtLeast(Duration),
    /// Zero deletes them.
    Exactly(Duration),
}

/// How far one node has come with a body that is being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) node: u64,
    /// The chunk that its slowest reader is at, and its fastest. For the writer, both count the chunks that are stored.
    pub(crate) index: u32,
    pub(crate) lead: u32,
    /// It changes with each report, which shows that the node lives.
    pub(crate) beat: u32,
}
