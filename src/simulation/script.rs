//! Draws a run from a seed: the settings, the traffic and the faults.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::guards::Ending;
use super::history::{History, Sickness, Trouble};
use super::process::{Process, Settings};
use super::site::{Ask, Form, Page};
#[cfg(feature = "values")]
use super::values::Traffic;
use super::world::World;
use super::{files, ms, secs};
use crate::engine::Limits;
use crate::model::ids::{Mark, Target};
use crate::purge::targets::targets_of_path;
use crate::store::{LOG_WINDOW, LogSizes};
use crate::{Purge, Strategy};

pub(super) const LENGTH: Duration = secs(40);

/// The last requests have this long to be answered.
const AFTERMATH: Duration = secs(100);

#[derive(Clone, Copy, Debug)]
enum Mishap {
    LosePushes,
    Flake,
    CutOffOne,
    CutOffAll,
    Freeze,
    Restart,
    FailOrigin,
    SickenOneOrigin,
    EvictRecord,
    EvictChunk,
    EvictLease,
    EvictLog,
    FloodLog,
    RollBackLog,
    StepClock,
}

const MISHAPS: [Mishap; 16] = {
    use Mishap::*;
    [
        LosePushes,
        Flake,
        CutOffOne,
        CutOffAll,
        Freeze,
        Restart,
        FailOrigin,
        // It has several forms, so it is drawn twice as often.
        SickenOneOrigin,
        SickenOneOrigin,
        EvictRecord,
        EvictChunk,
        EvictLease,
        EvictLog,
        FloodLog,
        RollBackLog,
        StepClock,
    ]
};

pub(super) struct Run {
    pub(super) settings: Settings,
    pub(super) history: History,
}

pub(super) fn run(seed: u64) -> Run {
    // The engine draws from this thread's generator too.
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let (world, settings) = (World::new(), any_settings());
        world.store.set_log_sizes(settings.log);
        let nodes = (0..fastrand::usize(2..=4)).map(|_| start_node(&world, &settings)).collect();
        Script { world: Arc::clone(&world), settings, nodes }.play().await;
        Run { settings, history: std::mem::take(&mut *world.history.lock()) }
    })
}

pub(super) fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

pub(super) fn one_in(odds: u32) -> bool {
    fastrand::u32(..odds) == 0
}

/// Some callers hang up.
pub(super) fn any_patience() -> Duration {
    if one_in(8) { ms(fastrand::u64(..pick(&[10, 500]))) } else { secs(600) }
}

fn any_settings() -> Settings {
    let while_revalidating = Strategy::stale_while_revalidate(secs(pick(&[3, 60])));
    let single_flight = Strategy::single_flight();
    Settings {
        limits: Limits {
            lease: secs(pick(&[1, 3, 3])),
            trust: secs(pick(&[5, 5, 5, 20])),
            replica_lag: ms(pick(&[0, 0, 0, 300, 3_000])),
            // It is never full, since what it evicts depends on random hashes.
            near_bytes: pick(&[0, 32 << 20, 32 << 20, 32 << 20]),
            body_bytes: if one_in(3) { pick(&[0, 500]) } else { Limits::default().body_bytes },
            ..Limits::default()
        },
        strategy: pick(&[
            single_flight,
            single_flight,
            while_revalidating,
            while_revalidating,
            Strategy::logical_expiry(),
            Strategy::warmed_only(),
        ]),
        ttl: secs(pick(&[1, 4, 60])),
        negative_ttl: secs(pick(&[0, 2, 30])),
        jitter: pick(&[0.0, 0.1]),
        stale_if_error: secs(pick(&[0, 0, 30])),
        early_refresh: pick(&[0.0, 0.0, 0.0, 1.0]),
        partition_by_cookie: one_in(4),
        tracking: one_in(3),
        log: if one_in(3) { any_small_log() } else { LogSizes::default() },
    }
}

fn any_small_log() -> LogSizes {
    let window = pick(&[1, 2, 4]);
    LogSizes {
        tail: window * pick(&[1, 4]),
        window,
        bucket_depth: pick(&[1, 2, 8]),
        push_pause: ms(pick(&[0, 3, 10])),
    }
}

fn start_node(world: &Arc<World>, settings: &Settings) -> Process {
    Process::start(world, settings, fastrand::i64(-10..=10))
}

struct Script {
    world: Arc<World>,
    settings: Settings,
    nodes: Vec<Process>,
}

impl Script {
    /// Each run has a few kinds of mishap, or none. With all at once, no promise would be owed for long.
    async fn play(mut self) {
        let mut mishaps: Vec<_> = (0..pick(&[0, 1, 1, 2, 3, 6])).map(|_| pick(&MISHAPS)).collect();
        if self.settings.log.window < LOG_WINDOW && !one_in(4) {
            mishaps.push(Mishap::FloodLog);
        }
        let guard_odds = pick(&[None, None, Some(10), Some(30)]);
        let pages: Vec<_> = (0..fastrand::usize(1..=4)).map(|_| pick(&Page::ALL)).collect();
        let (mishap_odds, purge_odds) = (pick(&[6, 15, 30]), pick(&[3, 10, 30]));
        let warm_odds = if self.settings.strategy.is_warmed_only() { 4 } else { 50 };
        let block_odds = pick(&[None, Some(4), Some(12)]);
        *self.world.cookie_odds.lock() = pick(&[None, None, Some(3), Some(10)]);
        *self.world.resend_odds.lock() = pick(&[None, None, Some(5), Some(30)]);
        let files = files::Traffic::any(&self.world);
        #[cfg(feature = "values")]
        let values = Traffic::any(&self.world, &self.settings);
        while self.world.now() < LENGTH {
            let page = pick(&pages);
            if !mishaps.is_empty() && one_in(mishap_odds) {
                self.inflict(pick(&mishaps), page);
            }
            if one_in(purge_odds) {
                self.purge(page);
            }
            if guard_odds.is_some_and(one_in) {
                self.write_under_guard(page);
            }
            if one_in(warm_odds) {
                let ask = Ask { warm: true, ..page.anonymously() };
                self.any_node().host(async move |node| node.get(ask).await);
            }
            (0..pick(&[1, 1, 1, 2, 3, 8])).for_each(|_| self.visit(page, block_odds.is_some_and(one_in)));
            files.step(self.world.now(), &self.nodes);
            #[cfg(feature = "values")]
            values.step(self.world.now(), &self.nodes);
            sleep(ms(fastrand::u64(..pick(&[5, 100, 1_000, 2_000])))).await;
        }
        while self.world.record(|history, now| now < LENGTH + AFTERMATH && history.is_busy(now)) {
            sleep(secs(1)).await;
        }
        // For the last responses to reach the store.
        sleep(secs(1)).await;
    }

    fn any_node(&self) -> &Process {
        &self.nodes[fastrand::usize(..self.nodes.len())]
    }

    fn visit(&self, page: Page, blocked: bool) {
        let user = one_in(3).then(|| fastrand::usize(..6));
        let form = if one_in(5) { pick(&[Form::Head, Form::Range]) } else { Form::Whole };
        let ask = Ask { page, form, language: pick(&["en", "en", "de", "fr"]), user, blocked, warm: false };
        let patience = any_patience();
        self.any_node().host(async move |node| node.get_within(ask, patience).await);
    }

    fn purge(&self, page: Page) {
        let directory = &page.path()[.."/home/".len()];
        let pages = |reaches: &dyn Fn(&Page) -> bool| Page::ALL.into_iter().filter(reaches).collect();
        let (purge, pages) = match fastrand::u8(..8) {
            0 => (Purge::all(), pages(&|_| true)),
            1 => (Purge::prefix(directory), pages(&|other| other.path().starts_with(directory))),
            2 | 3 => (Purge::tag(page.tag()), pages(&|other| other.tag() == page.tag())),
            4 | 5 => (Purge::path(page.path()), vec![page]),
            _ => return self.any_node().host(async move |node| node.write(page).await),
        };
        let soft = one_in(4);
        self.any_node().host(async move |node| node.purge(purge, pages, soft).await);
    }

    /// In a run with restarts, its process may be killed meanwhile.
    fn write_under_guard(&self, page: Page) {
        let length = ms(fastrand::u64(..pick(&[50, 3_000, 12_000])));
        let ending = pick(&[Ending::Done, Ending::Dropped]);
        self.any_node().host(async move |node| node.write_under_guard(page, length, ending).await);
    }

    /// It may bury a purge of the page, while a node hears nothing.
    fn flood_log(&self, node: &Process, page: Page) {
        let mut own = targets_of_path(page.path());
        if fastrand::bool() {
            own.truncate(1);
            self.world.inflict(Trouble::Deaf(self.any_node().pid), ms(200));
            node.host(async move |node| node.purge(Purge::path(page.path()), vec![page], false).await);
        }
        let neighbour = |_| Mark { target: Target(pick(&own).0 ^ fastrand::u64(1..4)), soft: false };
        for _ in 0..fastrand::usize(1..12) {
            let marks: Vec<_> = (0..fastrand::usize(1..6)).map(neighbour).collect();
            let delay = ms(fastrand::u64(..50));
            node.host(async move |node| {
                sleep(delay).await;
                node.cache.node.purge(&marks).await
            });
        }
        self.world.inflict(Trouble::LogFlooded, ms(100) + self.settings.limits.replica_lag);
    }

    fn inflict(&mut self, mishap: Mishap, page: Page) {
        let (world, index) = (&self.world, fastrand::usize(..self.nodes.len()));
        let (pid, length) = (self.nodes[index].pid, ms(fastrand::u64(100..9_000)));
        match mishap {
            Mishap::LosePushes => world.inflict(Trouble::Deaf(pid), length),
            Mishap::Flake => world.inflict(Trouble::Flaky(pid), length),
            Mishap::CutOffOne => world.inflict(Trouble::CutOff(pid), length * 2),
            Mishap::CutOffAll => {
                self.nodes.iter().for_each(|node| world.inflict(Trouble::CutOff(node.pid), length));
            }
            Mishap::Freeze => world.inflict(Trouble::Frozen(pid), length),
            Mishap::Restart => {
                self.nodes[index].kill();
                self.nodes[index] = start_node(world, &self.settings);
                // It may come up without the store, and so with a clock that nothing corrects.
                match fastrand::u8(..4) {
                    0 => world.inflict(Trouble::CutOff(self.nodes[index].pid), length),
                    1 => world.inflict(Trouble::Flaky(self.nodes[index].pid), length),
                    _ => {}
                }
            }
            Mishap::FailOrigin => world.inflict(Trouble::OriginFailing, length),
            Mishap::SickenOneOrigin => self.sicken_first_origin(length),
            Mishap::StepClock => step_clock(world),
            Mishap::EvictRecord => {
                world.store.evict_record(&mut Rng::new());
                world.inflict(Trouble::RecordEvicted, Duration::ZERO);
            }
            Mishap::EvictChunk => {
                if world.store.evict_chunk(&mut Rng::new(), &world.chunks.lock()) {
                    world.inflict(Trouble::ChunkEvicted, Duration::ZERO);
                }
            }
            Mishap::EvictLease => {
                world.store.evict_lease(&mut Rng::new());
                world.inflict(Trouble::LeaseEvicted, Duration::ZERO);
            }
            Mishap::EvictLog => {
                world.store.evict_log();
                world.inflict(Trouble::LogEvicted, Duration::ZERO);
            }
            Mishap::FloodLog => self.flood_log(&self.nodes[index], page),
            Mishap::RollBackLog => _ = tokio::spawn(fail_over(Arc::clone(world), length / 3)),
        }
    }

    /// It is always the same node's, since the promises are made for one sick node. A probe may notice.
    fn sicken_first_origin(&self, length: Duration) {
        let sickness = pick(&[Sickness::Hangs, Sickness::Hangs, Sickness::Fails, Sickness::Drains]);
        let length = if sickness == Sickness::Hangs { 3 * length } else { length };
        self.world.inflict(Trouble::Sick(self.nodes[0].pid, sickness), length);
        if one_in(3) {
            let noticed_after = ms(fastrand::u64(..3_000));
            self.nodes[0].host(async move |node| {
                sleep(noticed_after).await;
                node.fail_probe(length).await;
            });
        }
    }
}

fn step_clock(world: &World) {
    let step = ms(fastrand::u64(1..pick(&[500, 5_000, 600_000])));
    if fastrand::bool() {
        world.store.set_clock_forward(step);
        world.inflict(Trouble::ClockSetForward(step), Duration::ZERO);
    } else {
        world.store.set_clock_back(step);
        // Until the clock has caught up, an old record may outrank a new one. One that is minutes ahead does not.
        world.inflict(Trouble::ClockSetBack(step), if step < LENGTH { step } else { Duration::ZERO });
    }
}

/// A replica that is `lag` behind takes over.
async fn fail_over(world: Arc<World>, lag: Duration) {
    let (copied, copy, end) = (world.now(), world.store.copy_log(), *world.log_end.lock());
    sleep(lag).await;
    if *world.log_end.lock() != end {
        world.store.roll_back_log(copy);
        *world.log_end.lock() = end;
        world.inflict(Trouble::LogRolledBack(copied), Duration::ZERO);
    }
}
