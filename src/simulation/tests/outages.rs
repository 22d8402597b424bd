//! What each fault of the store costs the origin, for a fleet that holds many fresh keys.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

use super::{PAGE, SOON, spread};
use crate::engine::Limits;
use crate::model::ids::Mark;
use crate::purge::epoch::MOST_SEEN;
use crate::simulation::history::{NEVER, Trouble};
use crate::simulation::process::{Process, Settings};
use crate::simulation::secs;
use crate::simulation::world::World;
use crate::store::{LOG_TAIL, LogSizes, Push, SYNC_PAGE};
use crate::{Purge, RedisState};

const KEYS: Range<usize> = 0..100;
const TRUST: Duration = secs(100);

struct Fleet {
    world: Arc<World>,
    settings: Settings,
    nodes: Vec<Process>,
    /// When each call since the last count began.
    calls: Arc<Mutex<Vec<Instant>>>,
}

impl Fleet {
    /// Three nodes, each of which holds all the keys.
    async fn start(trust: Duration, sizes: LogSizes) -> Self {
        fastrand::seed(1);
        let settings = Settings {
            ttl: secs(86_400),
            limits: Limits { trust, ..Limits::default() },
            ..Settings::default()
        };
        let mut fleet = Self { world: World::new(), settings, nodes: Vec::new(), calls: Arc::default() };
        fleet.world.store.set_log_sizes(sizes);
        (0..3).for_each(|_| fleet.add_node());
        assert_eq!(fleet.cost_of(KEYS).await, KEYS.len());
        fleet
    }

    async fn new() -> Self {
        Self::trusting(Limits::default().trust).await
    }

    async fn trusting(trust: Duration) -> Self {
        Self::start(trust, LogSizes::default()).await
    }

    async fn with_log(sizes: LogSizes) -> Self {
        Self::start(Limits::default().trust, sizes).await
    }

    fn add_node(&mut self) {
        self.nodes.push(Process::start(&self.world, &self.settings, 0));
    }

    async fn read_on(&self, nodes: &[Process], keys: Range<usize>) {
        let origin = |calls: Arc<Mutex<Vec<Instant>>>| {
            service_fn(move |_| {
                calls.lock().push(Instant::now());
                async {
                    sleep(SOON).await;
                    Ok::<_, Infallible>(Response::new(String::from("page")))
                }
            })
        };
        let read = |node: &Process, key| {
            let request = Request::get(format!("/{key}")).body(String::new()).unwrap();
            node.layer.layer(origin(Arc::clone(&self.calls))).oneshot(request)
        };
        let answers =
            join_all(nodes.iter().flat_map(|node| keys.clone().map(move |key| read(node, key)))).await;
        assert!(answers.into_iter().all(|answer| answer.is_ok_and(|response| response.status() == 200)));
    }

    fn take_calls(&self) -> Vec<Instant> {
        std::mem::take(&mut self.calls.lock())
    }

    async fn cost_of(&self, keys: Range<usize>) -> usize {
        self.read_on(&self.nodes, keys).await;
        self.take_calls().len()
    }

    /// Every node is asked for every key once a second, and nobody may wait for the origin.
    async fn calls_in(&self, seconds: usize) -> Vec<Instant> {
        let misses = || self.nodes.iter().map(|node| node.cache.stats().misses).sum::<u64>();
        let before = misses();
        for _ in 0..seconds {
            tokio::join!(self.read_on(&self.nodes, KEYS), sleep(secs(1)));
        }
        assert_eq!(misses(), before);
        self.take_calls()
    }

    fn cut_off_all(&self, length: Duration) {
        self.nodes.iter().for_each(|node| self.world.inflict(Trouble::CutOff(node.pid), length));
    }

    async fn purge(&self, node: usize, key: usize) -> bool {
        let is_confirmed = self.nodes[node].cache.purge(Purge::path(format!("/{key}"))).await.is_ok();
        sleep(SOON).await;
        is_confirmed
    }

    /// The first node purges these targets, which reach no key, while its keys stay in use.
    async fn write_to(&self, targets: impl Iterator<Item = usize>) {
        let marks: Vec<_> = targets.map(|number| Mark { target: spread(number), soft: false }).collect();
        for marks in marks.chunks(SYNC_PAGE) {
            self.nodes[0].cache.node.purge(marks).await.unwrap();
            self.read_on(&self.nodes[..1], KEYS).await;
        }
    }
}

fn most_in_one_second(calls: &[Instant]) -> usize {
    let within =
        |start: &Instant| calls.iter().filter(|call| (*start..*start + secs(1)).contains(call)).count();
    calls.iter().map(within).max().unwrap_or(0)
}

#[tokio::test(start_paused = true)]
async fn an_outage_within_the_trust_costs_nothing() {
    let fleet = Fleet::trusting(TRUST).await;
    fleet.cut_off_all(secs(70));
    assert_eq!(fleet.calls_in(150).await.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_longer_outage_renews_each_key_once_a_node_behind_and_out_of_step() {
    let fleet = Fleet::trusting(TRUST).await;
    fleet.cut_off_all(NEVER);
    let calls = fleet.calls_in(130).await;
    assert_eq!(calls.len(), 3 * KEYS.len());
    assert!(most_in_one_second(&calls) <= 30, "{}", most_in_one_second(&calls));
}

#[tokio::test(start_paused = true)]
async fn a_purge_holds_on_a_trusting_node_once_it_is_known_and_otherwise_within_the_trust() {
    let fleet = Fleet::trusting(TRUST).await;
    fleet.world.inflict(Trouble::CutOff(fleet.nodes[1].pid), secs(20));
    fleet.world.inflict(Trouble::CutOff(fleet.nodes[2].pid), NEVER);
    assert_eq!([fleet.purge(0, 7).await, fleet.purge(2, 8).await], [true, false]);
    let cost_on = async |node: usize, key| {
        fleet.read_on(&fleet.nodes[node..=node], key..key + 1).await;
        fleet.take_calls().len()
    };
    assert_eq!([cost_on(1, 7).await, cost_on(2, 7).await, cost_on(2, 8).await], [0, 0, 1]);
    sleep(secs(22)).await;
    assert_eq!([cost_on(1, 7).await, cost_on(2, 7).await], [1, 0]);
    sleep(TRUST - secs(22)).await;
    assert_eq!(cost_on(2, 7).await, 1);
}

#[tokio::test(start_paused = true)]
async fn after_an_empty_restart_or_a_rollback_the_fleet_renews_each_key_once_and_gradually() {
    for is_empty in [true, false] {
        let fleet = Fleet::trusting(TRUST).await;
        let replica = fleet.world.store.copy_log();
        assert!(fleet.purge(0, 7).await);
        if is_empty {
            fleet.world.store.flush()
        } else {
            fleet.world.store.roll_back_log(replica)
        }
        sleep(secs(2)).await;
        assert!(fleet.purge(1, 8).await);
        assert_eq!(fleet.cost_of(7..9).await, 2, "purges from before and after it hold");

        let calls = fleet.calls_in(200).await;
        assert_eq!(calls.len(), KEYS.len() - 2);
        assert!(most_in_one_second(&calls) <= 10, "{}", most_in_one_second(&calls));
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_a_lost_log_costs_one_call_for_each_key() {
    let fleet = Fleet::new().await;
    fleet.world.store.flush();
    sleep(secs(2)).await;
    assert_eq!(fleet.cost_of(KEYS).await, KEYS.len());
}

#[tokio::test(start_paused = true)]
async fn a_lost_shard_or_a_full_store_costs_one_call_a_node_for_its_new_keys_alone() {
    let refusals: [(crate::simulation::world::Slots, Range<usize>); 2] =
        [(|slot| slot % 3 == 0, 140..200), (|_| true, 300..301)];
    for (refuses, cost) in refusals {
        let fleet = Fleet::new().await;
        *fleet.world.refused_slots.lock() = Some(refuses);
        let calls = fleet.cost_of(100..200).await;
        assert!(cost.contains(&calls), "{calls}");
        assert_eq!((fleet.calls_in(30).await.len(), fleet.cost_of(100..200).await), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn hot_keys_that_were_evicted_cost_nothing_and_return_to_the_store() {
    let mut fleet = Fleet::new().await;
    KEYS.for_each(|_| fleet.world.store.evict_record(&mut fastrand::Rng::new()));
    assert_eq!(fleet.calls_in(8).await.len(), 0);
    fleet.add_node();
    assert_eq!(fleet.cost_of(KEYS).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_wakes_a_whole_tail_of_purges_behind_costs_the_others_nothing() {
    let fleet = Fleet::new().await;
    fleet.write_to(0..1).await;
    sleep(SOON).await;
    fleet.world.inflict(Trouble::Frozen(fleet.nodes[2].pid), secs(60));
    assert!(fleet.purge(0, 200).await);
    fleet.write_to((0..=2 * LOG_TAIL).map(|_| 1)).await;
    sleep(secs(62)).await;
    assert_eq!((fleet.cost_of(KEYS).await, fleet.world.history.lock().epochs.len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn hot_keys_outlast_more_writes_than_the_log_remembers_and_a_new_node_waits_for_no_log() {
    let mut fleet = Fleet::with_log(LogSizes { bucket_depth: 48, ..LogSizes::default() }).await;
    fleet.nodes.drain(1..).for_each(|node| node.kill());
    fleet.write_to(0..420_000).await;
    assert!(fleet.purge(0, 7).await);
    fleet.add_node();
    let started = Instant::now();
    fleet.read_on(&fleet.nodes[1..], KEYS).await;
    assert!(started.elapsed() < 3 * SOON, "{:?}", started.elapsed());
    assert_eq!(fleet.take_calls().len(), 1, "only the purged key");
}

#[tokio::test(start_paused = true)]
async fn idle_keys_outlast_the_marks_that_a_node_forgets_and_a_purge_among_them_holds() {
    let mut fleet = Fleet::new().await;
    assert_eq!(fleet.cost_of(100..200).await, 100);
    assert!(fleet.purge(0, 107).await);
    fleet.write_to(0..2 * MOST_SEEN).await;
    fleet.add_node();
    for node in [1, 3] {
        fleet.read_on(&fleet.nodes[node..=node], 100..200).await;
    }
    assert_eq!(fleet.take_calls().len(), 1, "only the purged key");
}

#[tokio::test(start_paused = true)]
async fn a_log_that_is_lost_again_and_again_starts_few_epochs_and_is_not_healthy() {
    let fleet = Fleet::new().await;
    for _ in 0..1000 {
        fleet.world.store.evict_log();
        fleet.world.publish(Push::Log(Arc::default()));
        sleep(SOON / 3).await;
    }
    assert!(fleet.world.history.lock().epochs.len() < 60);
    assert_eq!(fleet.nodes[0].cache.stats().redis.state, RedisState::Degraded);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_starts_without_the_store_keeps_its_entries_unless_its_clock_was_fast() {
    for (minutes_ahead, calls) in [(0, 1), (10, 2)] {
        fastrand::seed(1);
        let world = World::new();
        world.set_origin_latency(SOON);
        world.inflict(Trouble::CutOff(0), secs(5));
        let limits = Limits { trust: TRUST, ..Limits::default() };
        let node =
            Process::start(&world, &Settings { ttl: secs(60), limits, ..Settings::default() }, minutes_ahead);
        assert_eq!(node.serves().await, 0);
        sleep(secs(7)).await;
        assert_eq!(node.serves().await + 1, calls, "{minutes_ahead} minutes ahead");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fast_clock_gives_no_waiter_a_fill_that_began_beyond_the_trust() {
    for minutes_ahead in [0, 10] {
        fastrand::seed(1);
        let world = World::new();
        world.set_origin_latency(secs(10));
        world.inflict(Trouble::CutOff(0), secs(8));
        let node = Process::start(&world, &Settings::default(), minutes_ahead);
        let _leader = node.begin(PAGE.anonymously());
        sleep(secs(7)).await;
        world.set_origin_latency(SOON);
        assert_eq!(node.serves().await, 1, "{minutes_ahead} minutes ahead");
    }
}
