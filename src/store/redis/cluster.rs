//! Keeps a shard for each primary of a cluster, and follows its slots when they move.

use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::config::Server;
use super::dialer::Dialer;
use super::fault::{Fault, Kind};
use super::health::Health;
use super::link::{Call, Link};
use super::reply::Frame;
use super::shard::{Lane, Shard};
use super::slots::Slots;
use super::supervisor::{Common, RECHECK, RETRY, Supervisor};
use super::word::words;
use crate::stats::RedisState;

/// The least time between two readings of the slots.
const BREATH: Duration = Duration::from_millis(20);

/// Nodes that are dialled beside the URL's when no connected shard answers.
const SPARE_NODES: usize = 3;

pub(super) struct Cluster {
    dialer: Dialer,
    seeds: Vec<Server>,
    health: Arc<Health>,
    /// `None` until the first attempt to read the slots has ended.
    map: watch::Sender<Option<Result<Arc<Map>, Fault>>>,
    /// The shard that last said `MOVED`. It knows of the move, which others may not yet.
    witness: watch::Sender<Weak<Shard>>,
}

struct Map {
    slots: Slots,
    /// One for each of the primaries, in their order.
    shards: Vec<Arc<Shard>>,
}

impl Map {
    fn shard_of(&self, key: &str) -> Option<&Arc<Shard>> {
        self.shards.get(self.slots.holder(key)?)
    }
}

struct DisconnectOnDrop<'a>(&'a Cluster);

impl Drop for DisconnectOnDrop<'_> {
    fn drop(&mut self) {
        self.0.map.send_replace(Some(Err(Fault::disconnected())));
    }
}

impl Cluster {
    pub(super) fn new(dialer: Dialer, seeds: Vec<Server>, health: Arc<Health>) -> Self {
        Self { dialer, seeds, health, map: watch::Sender::new(None), witness: watch::Sender::default() }
    }

    pub(super) fn shard_of(&self, key: &str) -> Option<Arc<Shard>> {
        self.map.borrow().as_ref()?.as_ref().ok()?.shard_of(key).cloned()
    }

    /// Tries once more if the key has gone to another shard.
    pub(super) async fn call(&self, lane: Lane, call: &Call) -> Result<Frame, Fault> {
        let shard = self.await_shard(call.key(), None).await?;
        let fault = match shard.call(lane, call).await {
            Err(fault) if fault.kind == Kind::Moved || shard.retired.is_cancelled() => fault,
            reply => return reply,
        };
        self.witness.send_replace(Arc::downgrade(&shard));
        let reply = match self.await_shard(call.key(), Some(&shard)).await {
            Ok(successor) => successor.call(lane, call).await,
            Err(_) => Err(fault),
        };
        if reply.as_ref().is_err_and(|fault| fault.kind == Kind::Moved) {
            self.health.count_error();
        }
        reply
    }

    async fn await_shard(&self, key: &str, former: Option<&Arc<Shard>>) -> Result<Arc<Shard>, Fault> {
        let verdict = |map: &Option<Result<Arc<Map>, Fault>>| match map.as_ref()? {
            Ok(map) => match map.shard_of(key) {
                Some(shard) if former.is_some_and(|former| Arc::ptr_eq(former, shard)) => None,
                Some(shard) => Some(Ok(shard.clone())),
                None => Some(Err(Fault::new(Kind::Unavailable, "the key's cluster slot has no primary"))),
            },
            Err(fault) => Some(Err(fault.clone())),
        };
        if let Some(verdict) = verdict(&self.map.borrow()) {
            return verdict;
        }
        let mut map = self.map.subscribe();
        let decided = timeout(self.dialer.timeout, map.wait_for(|map| verdict(map).is_some())).await;
        let decided = decided.ok().and_then(Result::ok).and_then(|map| verdict(&map));
        decided.unwrap_or_else(|| Err(Fault::still_connecting()))
    }

    pub(super) async fn run(&self, common: &Common<'_>) -> Infallible {
        self.map.send_replace(None);
        let _disconnect = DisconnectOnDrop(self);
        let (mut supervisors, mut witness) = (FuturesUnordered::new(), self.witness.subscribe());
        let (mut map, mut is_first) = (None::<Arc<Map>>, true);
        loop {
            let reading = async {
                let witness = if is_first { None } else { self.await_doubt(&mut witness).await };
                self.read_slots(map.as_deref(), witness).await
            };
            let supervising = async {
                while supervisors.next().await.is_some() {}
                pending::<Infallible>().await
            };
            let slots = tokio::select! {
                slots = reading => slots,
                never = supervising => match never {},
            };
            is_first = false;
            match slots {
                Ok(slots) => {
                    let (next, mut added) = self.adopt(slots, map.as_deref(), common);
                    // The first to connect keeps the subscription, and a fleet's are to be spread over the shards.
                    fastrand::shuffle(&mut added);
                    supervisors.extend(added.into_iter().map(|shard| supervise(shard, common)));
                    map = Some(next);
                }
                Err(fault) => {
                    self.health.report_slots(Some(fault.clone()));
                    if map.is_none() {
                        self.map.send_replace(Some(Err(fault)));
                    }
                }
            }
        }
    }

    /// Ends when the map may be out of date.
    async fn await_doubt(&self, witness: &mut watch::Receiver<Weak<Shard>>) -> Option<Arc<Shard>> {
        sleep(BREATH).await;
        loop {
            let pause = if self.health.state() == RedisState::Rejected { RECHECK } else { RETRY };
            if timeout(pause, witness.changed()).await.is_ok() {
                return witness.borrow_and_update().upgrade();
            }
            if self.health.misses_a_shard() {
                return None;
            }
        }
    }

    async fn read_slots(&self, map: Option<&Map>, witness: Option<Arc<Shard>>) -> Result<Slots, Fault> {
        let mut shards = map.map(|map| map.shards.clone()).unwrap_or_default();
        fastrand::shuffle(&mut shards);
        let mut connected =
            witness.iter().chain(&shards).filter_map(|at| Some((at, at.breaker.closed_link()?)));
        if let Some((shard, link)) = connected.next() {
            match ask(&link, &shard.dialer).await {
                Ok(slots) => return Ok(slots),
                Err(_) => shard.breaker.doubt(shard.probe_key()),
            }
        }
        // The node in the URL may be the one that has died.
        let known = map.iter().flat_map(|map| map.slots.primaries.iter().chain(&map.slots.replicas));
        let mut spares: Vec<_> = known.filter(|node| !self.seeds.contains(node)).collect();
        fastrand::shuffle(&mut spares);
        spares.truncate(SPARE_NODES);
        self.ask_afresh(self.seeds.iter().chain(spares).cloned().collect()).await
    }

    /// Asks all at once, so that a silent node costs no time.
    async fn ask_afresh(&self, nodes: Vec<Server>) -> Result<Slots, Fault> {
        let attempt = |node| async move {
            let dialer = self.dialer.to_node(node);
            let asking = async { ask(&dialer.dial().await?.link(dialer.patience()), &dialer).await };
            asking.await.map_err(|fault| fault.within(&dialer.address()))
        };
        let mut attempts: FuturesUnordered<_> = nodes.into_iter().map(attempt).collect();
        let mut most_telling = Fault::still_connecting();
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(slots) => return Ok(slots),
                Err(fault) if most_telling.kind != Kind::Rejected => most_telling = fault,
                Err(_) => {}
            }
        }
        Err(most_telling)
    }

    /// Routes by `slots` from now on. Also returns the shards that are new.
    fn adopt(&self, slots: Slots, old: Option<&Map>, common: &Common<'_>) -> (Arc<Map>, Vec<Arc<Shard>>) {
        let mut left: Vec<_> =
            old.iter().flat_map(|old| old.slots.primaries.iter().zip(&old.shards)).collect();
        let (mut shards, mut added) = (Vec::new(), Vec::new());
        for (index, primary) in slots.primaries.iter().enumerate() {
            let kept =
                left.iter().position(|(node, _)| *node == primary).map(|at| left.swap_remove(at).1.clone());
            let shard = kept.unwrap_or_else(|| {
                let dialer = self.dialer.to_node(primary.clone());
                let shard = Arc::new(Shard::new(dialer, common.names.log("probe"), self.health.clone()));
                added.push(shard.clone());
                shard
            });
            if slots.holder(&shard.probe_key()) != Some(index) {
                *shard.probe_key.lock() = common.names.probe(&slots.tag_on(index));
            }
            shards.push(shard);
        }
        self.health.set_shards(shards.iter().map(|shard| &shard.breaker.address));
        self.health.report_slots(slots.gap());
        // A command that failed while its slot was moving will have no success on the old shard.
        if old.is_some_and(|old| !old.slots.routes_like(&slots)) {
            self.health.forget_failures();
        }
        let map = Arc::new(Map { slots, shards });
        self.map.send_replace(Some(Ok(map.clone())));
        left.iter().for_each(|(_, shard)| shard.retired.cancel());
        (map, added)
    }
}

async fn supervise(shard: Arc<Shard>, common: &Common<'_>) {
    shard.retired.run_until_cancelled(Supervisor::new(shard.clone(), common).run()).await;
}

async fn ask(link: &Link, dialer: &Dialer) -> Result<Slots, Fault> {
    Slots::read(link.send(words!["CLUSTER", "SLOTS"]).await?, dialer.host())
}
