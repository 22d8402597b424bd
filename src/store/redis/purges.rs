//! The arguments and replies of the scripts for the purge log.

use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;

use super::fault::Fault;
use super::reply::Items;
use super::word::{Word, words};
use super::{RedisStore, names, script};
use crate::model::ids::{LogPosition, Mark, Stamp};
use crate::model::time::micros;
use crate::store::{
    FoundMarks, LOG_AGE, LOG_CAP, LOG_LEAST, LOG_RING, Purges, Push, SYNC_PAGE, StoreResult, SyncReply,
    SyncRequest,
};

#[async_trait]
impl Purges for RedisStore {
    async fn sync(&self, request: &SyncRequest) -> StoreResult<SyncReply> {
        let reply = match self.sync_once(request, request.restart).await? {
            None => self.sync_once(request, true).await?,
            reply => reply,
        };
        Ok(self.judge_log(reply)?)
    }

    async fn find_marks(&self, marks: &[Mark]) -> StoreResult<FoundMarks> {
        let keys = ["head", "marks"].map(|part| self.names.log(part));
        let args = marks.iter().map(|&mark| names::write_mark(mark).into_word()).collect();
        let mut reply = self.eval(&script::FIND_MARKS, keys.into(), args).await?;
        Ok(FoundMarks { epoch: reply.number()?, floor: reply.number()?, marks: read_marks(reply.array()?)? })
    }
}

impl RedisStore {
    /// The breaker sees only that the script ran, and not that its reply was of no use.
    fn judge_log(&self, reply: Option<SyncReply>) -> Result<SyncReply, Fault> {
        const TASK: &str = "reading the purge log";
        let reply = reply.ok_or_else(Fault::unexpected_reply);
        if let Some(shard) = self.router.shard_of(&self.names.log("head")) {
            match &reply {
                Ok(_) => self.router.health.report_success(&shard.breaker.address, TASK),
                Err(fault) => self.router.health.report_failure(&shard.breaker.address, TASK, fault),
            }
        }
        reply
    }

    /// Returns nothing if the log holds marks that cannot be read.
    async fn sync_once(&self, request: &SyncRequest, restart: bool) -> Result<Option<SyncReply>, Fault> {
        let (position, highest) = (request.position, request.highest());
        let link = self.link_beside(&self.names.log("head"));
        let is_same_connection =
            link.as_ref().zip(self.synced_over.lock().as_ref()).is_some_and(|(now, then)| now.is(then));
        let mut args = words![
            self.names.channel(),
            names::write_push(Push::LogChanged),
            LOG_RING,
            SYNC_PAGE,
            position.stamp.epoch,
            position.stamp.sequence,
            names::write_id(position.id),
            highest.epoch,
            highest.sequence,
            restart,
            self.knew_list.load(Ordering::Relaxed),
            names::write_id(request.append_id),
            LOG_CAP,
            LOG_LEAST,
            micros(LOG_AGE),
            !is_same_connection,
        ];
        args.extend(request.append.iter().map(|&mark| names::write_mark(mark).into_word()));
        let keys = ["head", "marks", "ids", "warmed", "canary"].map(|part| self.names.log(part));
        let reply = self.eval(&script::SYNC, keys.into(), args).await?;
        *self.synced_over.lock() = link;
        let Ok((reply, has_list)) = read_sync(reply) else { return Ok(None) };
        if !request.append.is_empty() || reply.position.stamp.epoch != position.stamp.epoch {
            self.publish_for_script(self.names.log("head"), Push::LogChanged).await;
        }
        self.knew_list.fetch_or(has_list, Ordering::Relaxed);
        Ok((reply.position == reply.head || reply.marks.len() == SYNC_PAGE).then_some(reply))
    }
}

/// Also returns whether Redis knows of a warmed list.
fn read_sync(mut reply: Items) -> Result<(SyncReply, bool), Fault> {
    let now = Duration::from_micros(reply.number()?);
    let stamp = Stamp { epoch: reply.number()?, sequence: reply.number()? };
    let position = LogPosition { stamp, id: reply.text(names::read_id)? };
    let head =
        LogPosition { stamp: Stamp { sequence: reply.number()?, ..stamp }, id: reply.text(names::read_id)? };
    let (floor, has_list) = (reply.number()?, reply.number()? == 1);
    Ok((SyncReply { now, marks: read_marks(reply.array()?)?, position, head, floor }, has_list))
}

fn read_marks(mut pairs: Items) -> Result<Vec<(Mark, u64)>, Fault> {
    let mut marks = Vec::new();
    while !pairs.is_empty() {
        marks.push((pairs.text(names::read_mark)?, pairs.text(|score| score.parse().ok())?));
    }
    Ok(marks)
}
