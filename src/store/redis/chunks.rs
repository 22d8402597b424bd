//! Chunks, which have a connection of their own.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::fault::Kind;
use super::link::Call;
use super::reply::bytes_of;
use super::shard::Lane;
use super::word::words;
use super::{RedisStore, names, script};
use crate::model::chunk::BodyId;
use crate::model::ids::Digest;
use crate::store::{ChunkRecords, Keep, Report, StoreResult};

#[async_trait]
impl ChunkRecords for RedisStore {
    async fn put_chunk(
        &self,
        body: &BodyId,
        index: u32,
        record: Bytes,
        keep_for: Duration,
        wakes_followers: bool,
    ) -> StoreResult<()> {
        let args = words![record, "PX", keep_for];
        self.router
            .call_on(Lane::Bulk, &Call::Command { name: "SET", key: self.names.chunk(body, index), args })
            .await?;
        if wakes_followers {
            self.push_about(body, body.digest()).await;
        }
        Ok(())
    }

    async fn call_writer(&self, body: &BodyId) {
        self.push_about(body, body.writer_digest()).await;
    }

    async fn read_chunk(&self, body: &BodyId, index: u32) -> StoreResult<Option<Bytes>> {
        let call = Call::Command { name: "GET", key: self.names.chunk(body, index), args: words![] };
        match self.router.call_on(Lane::Bulk, &call).await {
            // It counts as damage, so that it is deleted.
            Err(fault) if fault.kind == Kind::WrongType => Ok(Some(Bytes::new())),
            // A reply is a slice of the socket's buffer, all of which the near cache would keep alive.
            reply => Ok(bytes_of(reply?).as_deref().map(Bytes::copy_from_slice)),
        }
    }

    async fn keep_chunks(&self, body: &BodyId, indexes: Range<u32>, keep: Keep) -> StoreResult<bool> {
        let args = match keep {
            Keep::Exactly(Duration::ZERO) => words!["0", false],
            Keep::Exactly(stay) => words![stay, false],
            Keep::AtLeast(stay) => words![stay, true],
        };
        let keys = indexes.clone().map(|index| self.names.chunk(body, index)).collect();
        Ok(self.eval(&script::KEEP_CHUNKS, keys, args).await?.number()? == indexes.len() as u64)
    }

    async fn attend(
        &self,
        body: &BodyId,
        report: Report,
        keep_for: Option<Duration>,
    ) -> StoreResult<Vec<Report>> {
        let args = words![report.node, format!("{} {} {}", report.index, report.lead, report.beat), keep_for];
        let mut reply = self.eval(&script::ATTEND, vec![self.names.attendance(body)], args).await?;
        reply.number()?;
        let mut reports = Vec::new();
        while !reply.is_empty() {
            reports.extend(reply.text(names::read_report));
        }
        Ok(reports)
    }
}

impl RedisStore {
    async fn push_about(&self, body: &BodyId, name: Digest) {
        let beside = self.names.attendance(body);
        let call = Call::Publish { beside, channel: self.names.channel(), message: names::chunk_push(&name) };
        let _ = self.router.call(&call).await;
    }
}
