//! The store on Redis, and the only module that knows fred. `docs/redis.md` describes the protocol.

mod breaker;
mod bulk;
mod dialect;
mod dialer;
mod fault;
mod link;
mod names;
mod reply;
mod script;
mod subscription;
mod supervisor;
#[cfg(feature = "tls")]
mod tls;
mod url;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fred::types::Value;

use self::breaker::Breaker;
use self::bulk::Bulk;
use self::dialer::Dialer;
use self::fault::{Fault, Kind};
use self::link::Call;
use self::names::Names;
use self::reply::{Items, bytes_of, is_no_expiry};
use self::script::Script;
use self::supervisor::Supervisor;
use super::{
    CLOCK_SLACK, Change, Claim, Commit, Keep, Known, LOG_CAP, Lease, MAX_VARIANTS, Place, Push,
    RECORD_ID_LEN, Report, SYNC_PAGE, Signals, Store, StoreResult, SyncReply, SyncRequest, WARMED_PAGE,
    Warmed,
};
use crate::error::BuildError;
use crate::model::chunk::BodyId;
use crate::model::ids::{Digest, LogPosition, Stamp};
use crate::stats::RedisHealth;

/// About 2,000 years. Redis refuses an expiry that overflows its clock.
const MAX_MILLIS: u128 = 1 << 46;

/// It holds the password, so it has no `Debug`.
pub(crate) struct RedisSettings {
    pub(crate) url: String,
    pub(crate) ca_pem: Option<Vec<u8>>,
    pub(crate) namespace: String,
    pub(crate) timeout: Duration,
}

pub(crate) struct RedisStore {
    dialer: Dialer,
    breaker: Breaker,
    bulk: Bulk,
    names: Names,
    /// Outlives a flush of Redis, so that a lost warmed list is not taken for an empty one.
    knew_list: AtomicBool,
}

/// The arguments of a command, each as text.
macro_rules! words {
    ($($word:expr),* $(,)?) => { vec![$(Value::from($word.to_string())),*] };
}

/// Redis refuses an expiry of 0. The scripts take an empty word for "without end".
fn millis(duration: impl Into<Option<Duration>>) -> String {
    duration.into().map(|duration| duration.as_millis().clamp(1, MAX_MILLIS).to_string()).unwrap_or_default()
}

impl RedisStore {
    /// Checks the URL and the CA. Nothing connects before [`run`](Store::run).
    pub(crate) fn new(settings: RedisSettings) -> Result<Self, BuildError> {
        let config = url::parse(&settings.url, settings.ca_pem.as_deref())?;
        // fred takes a timeout of 0 for none at all.
        let timeout = settings.timeout.max(Duration::from_millis(1));
        Ok(Self {
            dialer: Dialer::new(config, timeout),
            breaker: Breaker::new(timeout),
            bulk: Bulk::new(),
            names: Names::new(settings.namespace),
            knew_list: AtomicBool::new(false),
        })
    }

    async fn eval(
        &self,
        script: &'static Script,
        keys: Vec<String>,
        args: Vec<Value>,
    ) -> Result<Items, Fault> {
        Items::of(self.breaker.call(&Call::Script { script, keys, args }).await?)
    }

    /// A timer backs every push, so its failure is not the caller's.
    async fn publish(&self, push: Push) {
        let args = words![names::write_push(push)];
        let _ = self.breaker.call(&Call::Command { name: "PUBLISH", key: self.names.channel(), args }).await;
    }

    /// Sends the push of a script that has just run, if the server has kept it from doing so.
    async fn publish_for_script(&self, push: Push) {
        if self.breaker.link(None).await.is_ok_and(|link| link.dialect.scripts_lack_publish) {
            self.publish(push).await;
        }
    }

    /// Returns nothing if the log holds marks that cannot be read.
    async fn sync_once(&self, request: &SyncRequest, restart: bool) -> Result<Option<SyncReply>, Fault> {
        let (position, highest) = (request.position, request.highest());
        let mut args = words![
            self.names.channel(),
            names::write_push(Push::LogChanged),
            LOG_CAP,
            SYNC_PAGE,
            position.stamp.epoch,
            position.stamp.sequence,
            names::write_id(position.id),
            highest.epoch,
            highest.sequence,
            u8::from(restart),
            u8::from(self.knew_list.load(Ordering::Relaxed)),
            names::write_id(request.append_id),
        ];
        args.extend(request.append.iter().map(|&mark| names::write_mark(mark).into()));
        let keys = ["head", "marks", "ids", "warmed"].map(|part| self.names.log(part));
        let reply = self.eval(&script::SYNC, keys.into(), args).await?;
        let Ok((reply, has_list)) = read_sync(reply) else { return Ok(None) };
        if !request.append.is_empty() || reply.position.stamp.epoch != position.stamp.epoch {
            self.publish_for_script(Push::LogChanged).await;
        }
        self.knew_list.fetch_or(has_list, Ordering::Relaxed);
        Ok((reply.complete || reply.marks.len() == SYNC_PAGE).then_some(reply))
    }

    fn warmed_keys(&self) -> Vec<String> {
        vec![self.names.log("head"), self.names.log("warmed")]
    }
}

/// Also returns whether Redis knows of a warmed list.
fn read_sync(mut reply: Items) -> Result<(SyncReply, bool), Fault> {
    let now = Duration::from_micros(reply.number()?);
    let stamp = Stamp { epoch: reply.number()?, sequence: reply.number()? };
    let position = LogPosition { stamp, id: reply.text(names::read_id)? };
    let (head, floor, has_list) = (reply.number()?, reply.number()?, reply.number()? == 1);
    let mut later = reply.array()?;
    let mut marks = Vec::new();
    while !later.is_empty() {
        marks.push((later.text(names::read_mark)?, later.text(|score| score.parse().ok())?));
    }
    Ok((SyncReply { now, marks, position, complete: stamp.sequence == head, floor }, has_list))
}

/// The arguments that tell `commit.lua` what to write.
fn change_args(place: &Place, change: &Change) -> Vec<Value> {
    let put = |name: &str, variant, record: &Bytes, keep_for: &Option<Duration>| {
        vec![name.into(), names::field(variant).into(), record.clone().into(), millis(*keep_for).into()]
    };
    match change {
        Change::Nothing => words!["nothing"],
        Change::Remove => words!["remove", names::field(place.variant)],
        Change::Put { record, keep_for } => put("put", None, record, keep_for),
        Change::PutVariant { variant, record, index, keep_for } => {
            let record = put("variant", Some(*variant), record, keep_for);
            [record, vec![index.clone().into()], words![MAX_VARIANTS, fastrand::u32(..)]].concat()
        }
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn run(&self, signals: &Signals) {
        match Supervisor::new(self.dialer.clone(), &self.breaker, &self.bulk, &self.names, signals)
            .run()
            .await {}
    }

    fn health(&self) -> RedisHealth {
        self.breaker.health()
    }

    async fn read(&self, place: &Place) -> StoreResult<Option<Bytes>> {
        let call = Call::Read { key: self.names.records(&place.key), field: names::field(place.variant) };
        match self.breaker.call(&call).await {
            Ok(frame) => Ok(bytes_of(frame)),
            Err(fault) if fault.kind == Kind::WrongType => Ok(None),
            Err(fault) => Err(fault.into()),
        }
    }

    async fn acquire(&self, lease: &Lease, known: &Known) -> StoreResult<Claim> {
        let mut args = vec![known.record_id.clone().into(), known.awaited.clone().unwrap_or_default().into()];
        let field = names::field(lease.place.variant);
        args.extend(words![field, RECORD_ID_LEN, lease.token, millis(lease.length), millis(known.keep_for)]);
        args.extend(words![u8::from(known.only_looking)]);
        args.push(known.declined.clone().unwrap_or_default().into());
        let mut keys = self.names.of_fill(lease);
        keys.push(self.names.head(lease));
        let mut reply = self.eval(&script::ACQUIRE, keys, args).await?;
        Ok(match reply.number()? {
            0 => Claim::Changed(reply.bytes()?),
            1 => Claim::Noted(reply.bytes()?),
            2 => Claim::Won,
            3 => Claim::Held {
                holder: reply.bytes()?,
                remaining: Duration::from_millis(reply.number()?),
                head: Some(reply.bytes()?).filter(|head| !head.is_empty()),
            },
            4 => Claim::Paused { note: reply.bytes()?, remaining: Duration::from_millis(reply.number()?) },
            _ => Claim::Free,
        })
    }

    async fn renew(&self, lease: &Lease) -> StoreResult<bool> {
        let args = words![lease.token, millis(lease.length)];
        Ok(self.eval(&script::RENEW, vec![self.names.lease(lease)], args).await?.number()? == 1)
    }

    async fn commit(&self, lease: &Lease, commit: &Commit) -> StoreResult<bool> {
        let push = names::write_push(Push::Lease(lease.name));
        let has_note = u8::from(commit.note.is_some());
        let mut args = words![lease.token, millis(lease.length), self.names.channel(), push, has_note];
        args.push(commit.note.clone().unwrap_or_default().into());
        args.extend(words![millis(commit.pause), CLOCK_SLACK.as_micros()]);
        args.extend(change_args(&lease.place, &commit.change));
        let reply = self.eval(&script::COMMIT, self.names.of_fill(lease), args).await;
        // A refused write has freed the lease too.
        self.publish_for_script(Push::Lease(lease.name)).await;
        Ok(reply?.number()? == 1)
    }

    async fn announce(&self, lease: &Lease, head: Bytes, keep_for: Duration) -> StoreResult<bool> {
        let rest = words![millis(keep_for), self.names.channel(), names::write_push(Push::Lease(lease.name))];
        let (keys, args) = (
            vec![self.names.lease(lease), self.names.head(lease)],
            [words![lease.token], vec![head.into()], rest],
        );
        let mut reply = self.eval(&script::ANNOUNCE, keys, args.concat()).await?;
        self.publish_for_script(Push::Lease(lease.name)).await;
        Ok(reply.number()? == 1)
    }

    async fn put_chunk(
        &self,
        body: &BodyId,
        index: u32,
        record: Bytes,
        keep_for: Duration,
        wakes_followers: bool,
    ) -> StoreResult<()> {
        let args = [vec![record.into()], words!["PX", millis(keep_for)]].concat();
        self.bulk
            .call(&self.breaker, &Call::Command { name: "SET", key: self.names.chunk(body, index), args })
            .await?;
        if wakes_followers {
            self.publish(Push::Chunk(body.digest())).await;
        }
        Ok(())
    }

    async fn read_chunk(&self, body: &BodyId, index: u32) -> StoreResult<Option<Bytes>> {
        let call = Call::Command { name: "GET", key: self.names.chunk(body, index), args: Vec::new() };
        match self.bulk.call(&self.breaker, &call).await {
            // It counts as damage, so that it is deleted.
            Err(fault) if fault.kind == Kind::WrongType => Ok(Some(Bytes::new())),
            reply => Ok(bytes_of(reply?)),
        }
    }

    async fn keep_chunks(&self, body: &BodyId, indexes: Range<u32>, keep: Keep) -> StoreResult<bool> {
        let args = match keep {
            Keep::Exactly(Duration::ZERO) => words![0, 0],
            Keep::Exactly(stay) => words![millis(stay), 0],
            Keep::AtLeast(stay) => words![millis(stay), 1],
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
        let args = words![report.node, format!("{} {}", report.index, report.beat), millis(keep_for)];
        let mut reply = self.eval(&script::ATTEND, vec![self.names.attendance(body)], args).await?;
        reply.number()?;
        let mut reports = Vec::new();
        while !reply.is_empty() {
            reports.extend(reply.text(names::read_report));
        }
        Ok(reports)
    }

    async fn sync(&self, request: &SyncRequest) -> StoreResult<SyncReply> {
        match self.sync_once(request, request.restart).await? {
            Some(reply) => Ok(reply),
            None => Ok(self.sync_once(request, true).await?.ok_or_else(Fault::unexpected_reply)?),
        }
    }

    async fn list_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        self.eval(&script::LIST_WARMED, self.warmed_keys(), vec![url.to_string().into(), listing.into()])
            .await?;
        self.knew_list.store(true, Ordering::Relaxed);
        Ok(())
    }

    async fn find_warmed(&self, url: &Digest) -> StoreResult<Warmed> {
        // Read first: a list that is made while the script runs has not been lost.
        let knew_list = self.knew_list.load(Ordering::Relaxed);
        let mut reply = self.eval(&script::FIND_WARMED, self.warmed_keys(), words![url]).await?;
        let found = match reply.number()? {
            0 if !knew_list => return Ok(Warmed::Never),
            0 | 1 => Warmed::Unknown,
            2 => Warmed::Never,
            _ => Warmed::Listed(reply.bytes()?),
        };
        self.knew_list.store(true, Ordering::Relaxed);
        Ok(found)
    }

    async fn page_warmed(&self, cursor: u64) -> StoreResult<(u64, Vec<(Digest, Bytes)>)> {
        let args = words![cursor, "COUNT", WARMED_PAGE];
        let call = Call::Command { name: "HSCAN", key: self.names.log("warmed"), args };
        let mut reply = match self.breaker.call(&call).await {
            Err(fault) if fault.kind == Kind::WrongType => return Ok((0, Vec::new())),
            reply => Items::of(reply?)?,
        };
        let (next, mut fields) = (reply.text(|cursor| cursor.parse().ok())?, reply.array()?);
        let mut page = Vec::new();
        while !fields.is_empty() {
            // The list's `state` field is no digest.
            if let (Ok(url), listing) = (fields.text(|url| url.parse().ok()), fields.bytes()?) {
                page.push((url, listing));
            }
        }
        Ok((next, page))
    }

    /// The list and the records are in different slots. The records go first, so that a crash
    /// between the steps leaves no record that nothing lists.
    async fn drop_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        if self.find_warmed(url).await? == Warmed::Listed(listing.clone()) {
            let command = |name| Call::Command { name, key: self.names.records(url), args: Vec::new() };
            if is_no_expiry(&self.breaker.call(&command("PTTL")).await?) {
                self.breaker.call(&command("DEL")).await?;
            }
            let args = vec![url.to_string().into(), listing.into()];
            self.eval(&script::UNLIST_WARMED, vec![self.names.log("warmed")], args).await?;
        }
        Ok(())
    }
}
