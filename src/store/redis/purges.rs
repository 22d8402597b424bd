//! The arguments and replies of the scripts for the purge log.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{BufMut, Bytes};

use super::fault::{Fault, Kind};
use super::link::{Call, Link};
use super::reply::Items;
use super::word::words;
use super::{RedisStore, names, script};
use crate::model::ids::Stamp;
use crate::model::log::{Append, BUCKET_DEPTH, Bucket, BucketId};
use crate::store::{Purges, StoreResult, SyncReply, SyncRequest};

enum Answer {
    Synced(SyncReply),
    OfAnEarlierFormat,
    Unreadable,
}

#[async_trait]
impl Purges for RedisStore {
    async fn sync(&self, request: &SyncRequest) -> StoreResult<SyncReply> {
        let mut answer = self.sync_once(request, false).await?;
        if matches!(answer, Answer::OfAnEarlierFormat) {
            let keys = ["head", "marks", "ids", "canary"].map(|part| self.names.log(part));
            self.eval(&script::MIGRATE_LOG, keys.into(), words![]).await?;
            answer = self.sync_once(request, false).await?;
        }
        if matches!(answer, Answer::Unreadable) {
            answer = self.sync_once(request, true).await?;
        }
        Ok(self.report(answer)?)
    }

    async fn read_buckets(&self, ids: &[BucketId]) -> StoreResult<(Stamp, Vec<Bucket>)> {
        let mut args = words!["epoch", "sequence", "floor", "first", "depth"];
        for [high, low] in ids.iter().map(|id| id.0.to_be_bytes()) {
            args.extend([[high, low].as_slice(), &[high, low, b'+']]);
        }
        let call = Call::Command { name: "HMGET", key: self.names.log("head"), args };
        match self.router.call(&call).await {
            Err(fault) if fault.kind == Kind::WrongType => Ok(Default::default()),
            reply => Ok(read_buckets(Items::of(reply?)?, ids.len()).unwrap_or_default()),
        }
    }
}

impl RedisStore {
    /// The breaker sees only that the script ran, and not that its reply was of no use.
    fn report(&self, answer: Answer) -> Result<SyncReply, Fault> {
        const TASK: &str = "reading the purge log";
        let reply =
            if let Answer::Synced(reply) = answer { Ok(reply) } else { Err(Fault::unexpected_reply()) };
        if let Some(shard) = self.router.shard_of(&self.names.log("head")) {
            match &reply {
                Ok(_) => self.router.health.report_success(&shard.breaker.address, TASK),
                Err(fault) => self.router.health.report_failure(&shard.breaker.address, TASK, fault),
            }
        }
        reply
    }

    async fn sync_once(&self, request: &SyncRequest, restart: bool) -> Result<Answer, Fault> {
        let log = self.names.log("head");
        let link = self.link_beside(&log);
        let is_same_connection =
            link.as_ref().zip(self.synced_over.lock().as_ref()).is_some_and(|(now, then)| now.is(then));
        let mut appends = Vec::with_capacity(request.append.len() * Append::LEN);
        for append in &request.append {
            append.encode(&mut appends);
        }
        let knew_list = self.knew_list.load(Relaxed);
        let args =
            words![write_request(request), appends.as_slice(), restart, knew_list, !is_same_connection];
        let mut reply = self.eval(&script::SYNC, vec![log.clone(), self.names.log("warmed")], args).await?;
        if reply.number()? == 0 {
            return Ok(Answer::OfAnEarlierFormat);
        }
        let counts_listeners = link.as_ref().is_some_and(Link::counts_all_listeners);
        *self.synced_over.lock() = link;
        let Ok(synced) = read_sync(&mut reply, counts_listeners) else { return Ok(Answer::Unreadable) };
        self.knew_list.fetch_or(reply.number()? == 1, Relaxed);
        let unsent_push = reply.bytes()?;
        if !unsent_push.is_empty() {
            Box::pin(self.publish_for_script(log, || unsent_push)).await;
        }
        Ok(Answer::Synced(synced))
    }
}

fn write_request(request: &SyncRequest) -> Bytes {
    let mut out = Vec::with_capacity(44);
    out.put_u64(request.position.stamp.epoch);
    out.put_u64(request.position.stamp.sequence);
    out.put_u32(request.position.id);
    out.put_u64(request.highest().epoch);
    out.put_u64(request.highest().sequence);
    out.put_u32(request.append_id);
    out.put_u32(request.append.iter().map(Append::hold_millis).max().unwrap_or(0));
    out.into()
}

fn read_sync(reply: &mut Items, counts_listeners: bool) -> Result<SyncReply, Fault> {
    Ok(SyncReply {
        now: Duration::from_micros(reply.number()?),
        stretch: names::read_stretch(&reply.bytes()?).ok_or_else(Fault::unexpected_reply)?,
        knew_position: reply.number()? == 1,
        longest_hold: Duration::from_millis(reply.number()?),
        push_in: Some(Duration::from_micros(reply.number()?)).filter(|wait| !wait.is_zero()),
        has_other_listeners: reply.number()? > 1 || !counts_listeners,
    })
}

/// `None` if there is no log, or it is of an earlier format, which has no `first`.
fn read_buckets(mut reply: Items, count: usize) -> Option<(Stamp, Vec<Bucket>)> {
    let mut number = || reply.parse().ok();
    let end = Stamp { epoch: number()?, sequence: number()? };
    let floor = number()?;
    number()?;
    let depth = number().map_or(BUCKET_DEPTH, |depth| depth.max(1) as usize);
    let buckets = (0..count).map(|_| {
        let filed = reply.bytes().map_or(Bucket::empty_above(floor), |it| Bucket::decode(&it));
        filed.with_inbox(&reply.bytes().unwrap_or_default(), depth)
    });
    Some((end, buckets.collect()))
}
