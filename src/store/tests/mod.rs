//! One contract, checked on both stores, and then what only one of them can suffer.

mod chunks;
mod frozen;
mod leases;
mod log;
mod memory;
mod on_redis;
mod records;
#[path = "../../../tests/support/redis.rs"]
mod server;
mod warmed;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use self::server::Redis;
use super::*;
use crate::model::chunk::BodyId;
use crate::model::ids::{Digest, LogPosition, Mark, Stamp, Target};
use crate::model::log::{Append, BUCKET_DEPTH, BucketId};

const LONG: Duration = Duration::from_secs(600);
const BRIEF: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(20);
const WON: Claim = Claim::Won { suspect: None };

/// Turns each named function of two nodes into a test on each store.
macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {
        mod in_memory {$(
            #[tokio::test(start_paused = true)]
            async fn $name() {
                let store = super::Arc::new(super::MemoryStore::new(1 << 24));
                super::$name(&super::Node::run(store.clone()).await, &super::Node::run(store).await).await;
            }
        )*}

        mod on_redis {$(
            #[tokio::test]
            async fn $name() {
                let redis = super::Redis::start();
                super::$name(&super::Node::on(&redis).await, &super::Node::on(&redis).await).await;
            }
        )*}
    };
}
use on_both_stores;

/// A running store.
struct Node {
    store: Arc<dyn Store>,
    signals: Arc<Signals>,
    running: AbortOnDropHandle<()>,
}

impl Deref for Node {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

impl Node {
    /// Returns once the store has woken everyone, as it does when it first subscribes.
    async fn run(store: Arc<dyn Store>) -> Self {
        let signals = Arc::new(Signals::default());
        let (runner, listener) = (store.clone(), signals.clone());
        let running = AbortOnDropHandle::new(tokio::spawn(async move { runner.run(&listener).await }));
        soon(signals.next_log_change()).await;
        Self { store, signals, running }
    }

    async fn on(redis: &Redis) -> Self {
        Self::run(Arc::new(RedisStore::new(settings(&redis.url())).unwrap())).await
    }

    /// Wins the place's lease, whatever record is there.
    async fn lead(&self, place: Place) -> Lease {
        let lease = lease(place, LONG);
        let mut known = Known::default();
        loop {
            match self.acquire(&lease, &known).await.unwrap() {
                Claim::Changed(record) => known.record_id = record.slice(..record.len().min(RECORD_ID_LEN)),
                Claim::Won { .. } => return lease,
                claim => panic!("{claim:?}"),
            }
        }
    }

    async fn write(&self, put: Put) {
        assert!(self.commit(&self.lead(put.place).await, &put).await.unwrap());
    }

    async fn claim(&self, lease: &Lease, known: Known) -> Claim {
        self.acquire(lease, &known).await.unwrap()
    }

    async fn holds(&self, lease: &Lease) -> bool {
        self.renew(lease, None).await.unwrap() != Renewal::Lost
    }

    async fn record(&self, place: Place) -> Option<Bytes> {
        self.read(&place).await.unwrap()
    }

    async fn append(&self, position: LogPosition, append: &[Mark]) -> SyncReply {
        let request = SyncRequest {
            position,
            append: append.iter().map(|&mark| Append { mark, hold: Duration::ZERO }).collect(),
            append_id: fastrand::u32(1..),
            ..Default::default()
        };
        self.sync(&request).await.unwrap()
    }

    /// The sequence number of the mark's last purge, and the floor of its bucket.
    async fn last_purge(&self, mark: Mark) -> (u64, u64) {
        let (_, buckets) = self.read_buckets(&[BucketId::of(mark.target)]).await.unwrap();
        (buckets[0].last(mark), buckets[0].floor)
    }

    async fn follow(&self, position: LogPosition) -> SyncReply {
        self.append(position, &[]).await
    }
}

fn settings(url: &str) -> RedisSettings {
    RedisSettings {
        url: url.into(),
        certificates: Default::default(),
        login: None,
        namespace: "ns".into(),
        timeout: PATIENCE,
    }
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("it never happened")
}

fn digest(name: impl ToString) -> Digest {
    Digest::of(name.to_string().as_bytes())
}

fn main_place() -> Place {
    Place { key: digest("/shops/1"), variant: None }
}

fn variant(name: usize) -> Place {
    Place { variant: Some(digest(name)), ..main_place() }
}

fn lease(place: Place, length: Duration) -> Lease {
    Lease { place, name: place.variant.unwrap_or(place.key), token: Uuid::new_v4(), length }
}

fn put(record: impl Into<Bytes>, keep_for: Option<Duration>) -> Put {
    Put { place: main_place(), record: record.into(), index: "index".into(), keep_for }
}

fn put_variant(name: usize, keep_for: Option<Duration>) -> Put {
    Put { place: variant(name), ..put(name.to_string(), keep_for) }
}

fn note(text: &'static str) -> Parting {
    Parting::Note { note: text.into(), pause: None }
}

fn awaiting(holder: &Lease) -> Known {
    Known { awaited: Some((holder.token, Stance::Waits)), ..Known::default() }
}

impl SyncReply {
    fn end(&self) -> LogPosition {
        self.stretch.end
    }

    fn marks(&self) -> Vec<Mark> {
        self.stretch.marks.iter().map(|logged| logged.mark).collect()
    }
}

fn hard(target: u64) -> Mark {
    Mark { target: Target(target), soft: false }
}

fn start() -> LogPosition {
    LogPosition::default()
}
