//! The store on Redis, and the only module that knows fred. `docs/redis.md` describes the protocol.

mod breaker;
mod bulk;
mod cluster;
mod dialect;
mod dialer;
mod fault;
mod health;
mod leases;
mod link;
mod login;
mod names;
mod reply;
mod router;
mod script;
mod shard;
mod slots;
mod streaks;
mod subscription;
mod supervisor;
#[cfg(feature = "tls")]
mod tls;
mod transport;
pub(crate) mod url;
#[cfg(feature = "tls")]
mod verifier;
mod word;

use std::ops::Range;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fred::types::Value;
use parking_lot::Mutex;
use uuid::Uuid;

use self::dialer::Dialer;
use self::fault::{Fault, Kind};
use self::link::{Call, Link};
pub(crate) use self::login::LoginSource;
use self::names::Names;
use self::reply::{Items, bytes_of, is_no_expiry};
use self::router::Router;
use self::script::Script;
use self::shard::Lane;
use self::word::{Word, words};
use super::{
    Claim, Commit, FoundMarks, Keep, Known, LOG_AGE, LOG_CAP, LOG_LEAST, LOG_RING, Lease, Place, Push,
    Report, SYNC_PAGE, Signals, Store, StoreResult, SyncReply, SyncRequest, WARMED_PAGE, Warmed,
};
use crate::error::BuildError;
use crate::model::chunk::BodyId;
use crate::model::ids::{Digest, LogPosition, Mark, Stamp};
use crate::model::time::micros;
use crate::stats::RedisHealth;

/// Of a larger fleet, only so many nodes are listed.
const MOST_REPORTS: usize = 10_000;

/// It holds the password, so it has no `Debug`.
pub(crate) struct RedisSettings {
    pub(crate) url: String,
    pub(crate) certificates: Certificates,
    pub(crate) login: Option<LoginSource>,
    pub(crate) namespace: String,
    pub(crate) timeout: Duration,
}

/// All in PEM form. It holds a key, so it has no `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Certificates {
    pub(crate) ca: Option<Vec<u8>>,
    /// The chain and its key.
    pub(crate) client: Option<(Vec<u8>, Vec<u8>)>,
}

impl Certificates {
    /// Names one that is given.
    pub(crate) fn given(&self) -> Option<&'static str> {
        self.ca.as_ref().map(|_| "a CA").or(self.client.as_ref().map(|_| "a client certificate"))
    }
}

pub(crate) struct RedisStore {
    router: Router,
    names: Names,
    /// Outlives a flush of Redis, so that a lost warmed list is not taken for an empty one.
    knew_list: AtomicBool,
    /// The connection of the last sync. Any other may lead to a server that has restarted.
    synced_over: Mutex<Option<Link>>,
}

impl RedisStore {
    /// Checks the URL and the certificates. Nothing connects before [`run`](Store::run).
    pub(crate) fn new(settings: RedisSettings) -> Result<Self, BuildError> {
        let config = url::parse(&settings.url, &settings.certificates)?;
        if config.password.is_some() && settings.login.is_some() {
            return Err(BuildError(
                "the Redis URL has a password, and a login is given too: keep one".into(),
            ));
        }
        // fred takes a timeout of 0 for none at all.
        let timeout = settings.timeout.max(Duration::from_millis(1));
        let names = Names::new(settings.namespace);
        let router = Router::new(Dialer::new(config, settings.login, timeout), &names);
        Ok(Self { router, names, knew_list: AtomicBool::new(false), synced_over: Mutex::default() })
    }

    async fn eval(
        &self,
        script: &'static Script,
        keys: Vec<String>,
        args: Vec<Value>,
    ) -> Result<Items, Fault> {
        Items::of(self.router.call(&Call::Script { script, keys, args }).await?)
    }

    /// The open connection to the shard that holds the key.
    fn link_beside(&self, key: &str) -> Option<Link> {
        self.router.shard_of(key)?.breaker.closed_link()
    }

    /// Sends the push of a script that has just run on the key `beside`, if the server has kept it from doing so.
    /// A timer backs every push, so its failure is not the caller's.
    async fn publish_for_script(&self, beside: String, push: Push) {
        if self.link_beside(&beside).is_some_and(|link| link.dialect.scripts_lack_publish) {
            let call =
                Call::Publish { beside, channel: self.names.channel(), message: names::write_push(push) };
            let _ = self.router.call(&call).await;
        }
    }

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

    /// A page of a hash, without the fields whose names are no `T`, such as the warmed list's `state`.
    async fn scan<T: FromStr>(
        &self,
        lane: Lane,
        key: String,
        cursor: u64,
    ) -> Result<(u64, Vec<(T, Bytes)>), Fault> {
        let call = Call::Command { name: "HSCAN", key, args: words![cursor, "COUNT", WARMED_PAGE] };
        let mut reply = match self.router.call_on(lane, &call).await {
            Err(fault) if fault.kind == Kind::WrongType => return Ok((0, Vec::new())),
            reply => Items::of(reply?)?,
        };
        let (next, mut fields) = (reply.text(|cursor| cursor.parse().ok())?, reply.array()?);
        let mut page = Vec::new();
        while !fields.is_empty() {
            if let (Ok(name), value) = (fields.text(|name| name.parse().ok()), fields.bytes()?) {
                page.push((name, value));
            }
        }
        Ok((next, page))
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

#[async_trait]
impl Store for RedisStore {
    async fn run(&self, signals: &Signals) {
        match self.router.run(&self.names, signals).await {}
    }

    fn health(&self) -> RedisHealth {
        self.router.health.summary()
    }

    async fn read(&self, place: &Place) -> StoreResult<Option<Bytes>> {
        let call = Call::Read { key: self.names.records(&place.key), field: names::field(place.variant) };
        match self.router.call(&call).await {
            Ok(frame) => Ok(bytes_of(frame)),
            Err(fault) if fault.kind == Kind::WrongType => Ok(None),
            Err(fault) => Err(fault.into()),
        }
    }

    async fn variants(&self, url: &Digest) -> StoreResult<Vec<Digest>> {
        let call = Call::Command { name: "HKEYS", key: self.names.records(url), args: Vec::new() };
        let mut fields = match self.router.call(&call).await {
            Err(fault) if fault.kind == Kind::WrongType => return Ok(Vec::new()),
            reply => Items::of(reply?)?,
        };
        // The field `main` is no digest.
        Ok(std::iter::from_fn(|| (!fields.is_empty()).then(|| fields.text(|name| name.parse().ok())))
            .flatten()
            .collect())
    }

    async fn touch(&self, place: &Place) -> StoreResult<bool> {
        let (keys, args) = (vec![self.names.records(&place.key)], words![names::field(place.variant)]);
        Ok(self.eval(&script::TOUCH, keys, args).await?.number()? == 1)
    }

    async fn acquire(&self, lease: &Lease, known: &Known) -> StoreResult<Claim> {
        Ok(self.acquire_lease(lease, known).await?)
    }

    async fn renew(&self, lease: &Lease) -> StoreResult<bool> {
        let args = words![lease.token, lease.length];
        Ok(self.eval(&script::RENEW, vec![self.names.lease(lease)], args).await?.number()? == 1)
    }

    async fn commit(&self, lease: &Lease, commit: &Commit) -> StoreResult<bool> {
        Ok(self.commit_lease(lease, commit).await?)
    }

    async fn announce(&self, lease: &Lease, head: Bytes, keep_for: Duration) -> StoreResult<bool> {
        let keys = vec![self.names.lease(lease), self.names.head(lease)];
        let push = names::write_push(Push::Lease(lease.name));
        let args = words![lease.token, head, keep_for, self.names.channel(), push];
        Ok(self.eval_and_wake(&script::ANNOUNCE, lease, keys, args).await?)
    }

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
            let (reports, push) = (self.names.attendance(body), Push::Chunk(body.digest()));
            let args = words![self.names.channel(), names::write_push(push)];
            let reply = self.eval(&script::WAKE_FOLLOWERS, vec![reports.clone()], args).await;
            if reply.and_then(|mut reply| reply.number()).is_ok_and(|is_followed| is_followed == 1) {
                self.publish_for_script(reports, push).await;
            }
        }
        Ok(())
    }

    async fn read_chunk(&self, body: &BodyId, index: u32) -> StoreResult<Option<Bytes>> {
        let call = Call::Command { name: "GET", key: self.names.chunk(body, index), args: Vec::new() };
        match self.router.call_on(Lane::Bulk, &call).await {
            // It counts as damage, so that it is deleted.
            Err(fault) if fault.kind == Kind::WrongType => Ok(Some(Bytes::new())),
            reply => Ok(bytes_of(reply?)),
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
        let args = words![report.node, format!("{} {}", report.index, report.beat), keep_for];
        let mut reply = self.eval(&script::ATTEND, vec![self.names.attendance(body)], args).await?;
        reply.number()?;
        let mut reports = Vec::new();
        while !reply.is_empty() {
            reports.extend(reply.text(names::read_report));
        }
        Ok(reports)
    }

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

    async fn list_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        self.eval(&script::LIST_WARMED, self.warmed_keys(), words![url, listing]).await?;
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
        Ok(self.scan(Lane::Main, self.names.log("warmed"), cursor).await?)
    }

    async fn put_report(
        &self,
        period: u64,
        node: Uuid,
        report: Bytes,
        keep_for: Duration,
    ) -> StoreResult<()> {
        let args = words![node, report, keep_for];
        self.eval(&script::REPORT, vec![self.names.reports(period)], args).await?;
        Ok(())
    }

    async fn reports(&self, period: u64) -> StoreResult<Vec<(Uuid, Bytes)>> {
        let (mut cursor, mut reports) = (0, Vec::new());
        loop {
            let (next, page) = self.scan(Lane::Bulk, self.names.reports(period), cursor).await?;
            reports.extend(page);
            if next == 0 || reports.len() >= MOST_REPORTS {
                return Ok(reports);
            }
            cursor = next;
        }
    }

    /// The list and the records are in different slots. The records go first, so that a crash
    /// between the steps leaves no record that nothing lists.
    async fn drop_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()> {
        if self.find_warmed(url).await? == Warmed::Listed(listing.clone()) {
            let command = |name| Call::Command { name, key: self.names.records(url), args: Vec::new() };
            if is_no_expiry(&self.router.call(&command("PTTL")).await?) {
                self.router.call(&command("DEL")).await?;
            }
            let args = words![url, listing];
            self.eval(&script::UNLIST_WARMED, vec![self.names.log("warmed")], args).await?;
        }
        Ok(())
    }
}
