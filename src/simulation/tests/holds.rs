//! What is fetched while a replica lags, or while a write is under way, ends with the hold.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{FILL, PAGE, SOON, spread, two_nodes};
use crate::engine::Limits;
use crate::model::ids::Mark;
use crate::purge::TIME_TO_COMMIT;
use crate::simulation::history::{NEVER, Trouble};
use crate::simulation::link::TIMEOUT;
use crate::simulation::process::{Process, Settings};
use crate::simulation::secs;
use crate::simulation::site::{Ask, Page};
use crate::simulation::world::World;
use crate::store::LOG_WINDOW;
use crate::{Outcome, Purge, PurgeError, Strategy, Writing};

const LAG: Duration = secs(3);

fn lagging(strategy: Strategy) -> Settings {
    let limits = Limits { replica_lag: LAG, ..Limits::default() };
    Settings { limits, strategy, stale_if_error: secs(60), ..Settings::default() }
}

fn strategies() -> [Strategy; 3] {
    [Strategy::single_flight(), Strategy::stale_while_revalidate(secs(60)), Strategy::logical_expiry()]
}

/// It has no lag of its own, as a process that only reads need not.
fn newcomer(world: &Arc<World>) -> Process {
    Process::start(world, &Settings::default(), 0)
}

impl Process {
    async fn begin_writing(&self) -> Writing {
        self.cache.writing([Purge::path(PAGE.path())]).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_from_a_lagging_replica_is_shared_until_the_lag_is_over_and_not_served_stale() {
    for strategy in strategies() {
        let (_, a, b) = two_nodes(lagging(strategy)).await;
        assert!(a.purge_page(PAGE).await);
        assert_eq!([b.serves().await, a.serves().await], [0, 0]);
        sleep(LAG - FILL).await;
        assert_eq!([a.serves().await, b.serves().await], [1, 1], "{strategy:?}");
        sleep(secs(50)).await;
        assert_eq!(b.get(PAGE.anonymously()).await.outcome(), Some(Outcome::Hit));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_from_a_lagging_replica_covers_no_failure_after_the_lag() {
    let (world, a, b) = two_nodes(lagging(Strategy::single_flight())).await;
    assert!(a.purge_page(PAGE).await);
    assert_eq!(b.serves().await, 0);
    sleep(LAG).await;
    world.inflict(Trouble::OriginFailing, NEVER);
    for _ in 0..5 {
        assert_ne!(b.get(PAGE.anonymously()).await.call, Some(0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_soft_hold_ends_freshness_and_blocks_nobody() {
    let (_, a, b) = two_nodes(lagging(Strategy::stale_while_revalidate(secs(60)))).await;
    assert!(a.purge(Purge::path(PAGE.path()), vec![PAGE], true).await);
    assert_eq!(b.serves().await, 0);
    sleep(LAG).await;
    assert_eq!(b.get(PAGE.anonymously()).await.outcome(), Some(Outcome::Stale));
    sleep(FILL + SOON).await;
    assert_eq!(b.serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_hold_shortens_no_other_page() {
    let (_, a, b) = two_nodes(lagging(Strategy::single_flight())).await;
    assert!(a.purge_page(Page::Basket).await);
    assert_eq!(b.serves().await, 0);
    sleep(2 * LAG).await;
    assert_eq!(b.serves().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_slow_fill_from_within_the_lag_is_not_given_to_one_who_came_after_it() {
    let (world, a, b) = two_nodes(lagging(Strategy::single_flight())).await;
    world.set_origin_latency(2 * LAG);
    assert!(a.purge_page(PAGE).await);
    let leader = a.begin(PAGE.anonymously());
    sleep(LAG + SOON).await;
    world.set_origin_latency(FILL);
    let late = [a.begin(PAGE.anonymously()), b.begin(PAGE.anonymously())];
    assert_eq!(leader.await.call, Some(0));
    for reply in late {
        assert_eq!(reply.await.call, Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_starts_during_a_hold_keeps_it_even_if_it_skips_the_purge() {
    for later_purges in [0, 2 * LOG_WINDOW] {
        let (world, a, _) = two_nodes(lagging(Strategy::single_flight())).await;
        assert!(a.purge_page(PAGE).await);
        let marks: Vec<_> = (0..later_purges).map(|it| Mark { target: spread(it), soft: false }).collect();
        a.cache.node.purge(&marks).await.unwrap();
        let newcomer = newcomer(&world);
        assert_eq!([newcomer.serves().await, newcomer.serves().await], [0, 0]);
        sleep(LAG).await;
        assert_eq!(newcomer.serves().await, 1, "{later_purges}");
        sleep(10 * LAG).await;
        assert_eq!(newcomer.serves().await, 1, "{later_purges}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_warmed_during_a_hold_is_fetched_again_and_stays_warmed() {
    let (_, a, b) = two_nodes(lagging(Strategy::warmed_only())).await;
    assert!(a.purge_page(PAGE).await);
    assert_eq!(a.get(Ask { warm: true, ..PAGE.anonymously() }).await.call, Some(0));
    sleep(secs(100)).await;
    assert_eq!([b.serves().await, a.serves().await], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_done_purges_what_was_fetched_before_its_commit() {
    let (_, a, b) = two_nodes(Settings::default()).await;
    assert_eq!(b.serves().await, 0);
    let write = a.begin_writing().await;
    sleep(SOON).await;
    assert_eq!(b.serves().await, 1);
    write.done().await.unwrap();
    sleep(SOON).await;
    assert_eq!(b.serves().await, 2);
    assert_eq!(a.cache.stats().purges, 1);

    sleep(TIME_TO_COMMIT).await;
    assert_eq!(b.serves().await, 3);
    sleep(secs(50)).await;
    assert_eq!(b.serves().await, 3, "nothing renews the hold");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_dropped_covers_a_commit_for_5_s_more() {
    let (_, a, b) = two_nodes(Settings::default()).await;
    let write = a.begin_writing().await;
    sleep(secs(1) + FILL).await;
    drop(write);
    sleep(TIME_TO_COMMIT - secs(1)).await;
    assert_eq!(b.serves().await, 0);
    sleep(secs(1)).await;
    assert_eq!(b.serves().await, 1);
    sleep(secs(50)).await;
    assert_eq!(b.serves().await, 1, "nothing renews the hold");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_process_is_killed_covers_its_commit_however_long_it_has_run() {
    for length in [Duration::ZERO, secs(1), secs(61) + FILL] {
        let (world, a, _) = two_nodes(Settings::default()).await;
        let _write = a.begin_writing().await;
        sleep(length).await;
        a.kill();
        sleep(secs(3) - SOON).await;
        let reader = newcomer(&world);
        assert_eq!(reader.serves().await, 0);
        sleep(secs(2)).await;
        assert_eq!(reader.serves().await, 1, "{length:?}");
        sleep(secs(50)).await;
        assert_eq!(reader.serves().await, 1, "{length:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_malformed_purge_is_reported_by_done_and_stops_no_other() {
    let (_, a, b) = two_nodes(Settings::default()).await;
    let write = a.cache.writing([Purge::path("shops"), Purge::path(PAGE.path())]).await;
    sleep(SOON).await;
    assert_eq!(b.serves().await, 0);
    let error = write.done().await.unwrap_err();
    assert!(matches!(&error, PurgeError::Invalid(cause) if cause.contains("\"shops\"")), "{error}");
    sleep(SOON).await;
    assert_eq!(b.serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_away_stops_no_write_and_is_told_of_it_later() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    assert_eq!([a.serves().await, b.serves().await], [0, 0]);
    world.inflict(Trouble::CutOff(a.pid), secs(3));
    let start = Instant::now();
    let write = a.begin_writing().await;
    assert!(start.elapsed() < 2 * TIMEOUT + SOON, "{:?}", start.elapsed());
    assert!(matches!(write.done().await, Err(PurgeError::Unconfirmed(_))));
    assert_eq!([a.serves().await, b.serves().await], [1, 0]);
    sleep(secs(4)).await;
    assert_eq!(b.serves().await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_is_sent_late_lasts_for_the_rest_of_its_time() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    world.inflict(Trouble::CutOff(a.pid), secs(1));
    drop(a.begin_writing().await);
    sleep(secs(3)).await;
    assert_eq!([b.serves().await, b.serves().await], [0, 0]);
    sleep(secs(2)).await;
    assert_eq!(b.serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_hold_outlasts_the_log_for_a_node_that_starts_after_the_loss() {
    let limits = Limits { replica_lag: secs(10), ..Limits::default() };
    let (world, a, b) = two_nodes(Settings { limits, ..Settings::default() }).await;
    assert!(a.purge_page(PAGE).await);
    sleep(SOON).await;
    world.store.evict_log();
    sleep(secs(3)).await;
    let newcomer = newcomer(&world);
    assert_eq!([newcomer.serves().await, b.serves().await], [0, 0]);
    sleep(secs(7)).await;
    assert_eq!([b.serves().await, newcomer.serves().await], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_hold_from_before_a_node_knew_the_time_ends_when_it_should() {
    for minutes_ahead in [-10, 10] {
        let (world, ..) = two_nodes(Settings::default()).await;
        let node = Process::start(&world, &lagging(Strategy::single_flight()), minutes_ahead);
        world.inflict(Trouble::CutOff(node.pid), FILL);
        assert!(!node.purge_page(PAGE).await);
        sleep(secs(2)).await;
        assert_eq!([node.serves().await, node.serves().await], [0, 0]);
        sleep(secs(1)).await;
        assert_eq!(node.serves().await, 1, "{minutes_ahead}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_from_before_the_stores_clock_was_set_back_hides_no_later_one() {
    let (world, a, b) = two_nodes(lagging(Strategy::single_flight())).await;
    assert!(a.purge_page(PAGE).await);
    world.store.set_clock_back(secs(600));
    sleep(secs(2)).await;
    let newcomer = newcomer(&world);
    for (round, node) in [b, newcomer].iter().enumerate() {
        assert!(a.purge_page(PAGE).await);
        sleep(SOON).await;
        assert_eq!(node.serves().await, 2 * round);
        sleep(LAG).await;
        assert_eq!(node.serves().await, 2 * round + 1);
    }
}

#[cfg(feature = "values")]
mod values {
    use super::*;
    use crate::ValueCache;
    use crate::simulation::values::Got::Value;
    use crate::simulation::values::Kind::{Price, Receipt, Total};
    use crate::simulation::values::{How, Item};

    #[tokio::test(start_paused = true)]
    async fn a_value_from_a_lagging_replica_and_all_that_is_made_from_it_end_with_the_lag() {
        for strategy in strategies() {
            for kind in [Price, Total, Receipt] {
                let (_, a, b) = two_nodes(lagging(strategy)).await;
                assert!(a.purge_key(Item(Price, 0)).await);
                sleep(SOON).await;
                let early = b.gives(kind).await;
                assert_eq!(a.gives(kind).await, early);
                sleep(LAG).await;
                let late = a.gives(kind).await;
                assert!(matches!(late, Value(_)) && late != early, "{strategy:?} {kind:?} {late:?}");
                sleep(secs(50)).await;
                assert_eq!(b.gives(kind).await, late);
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn of_a_list_only_the_purged_key_ends_with_the_lag() {
        let (_, a, b) = two_nodes(lagging(Strategy::single_flight())).await;
        assert!(a.purge_key(Item(Price, 0)).await);
        sleep(SOON).await;
        let early = b.begin_read(Price, &[0, 1], How::Many).await;
        sleep(LAG).await;
        assert_eq!(b.begin_read(Price, &[0, 1], How::Many).await, [Value(2), early[1]]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_put_keeps_its_life_since_it_reads_no_replica() {
        let (_, a, b) = two_nodes(lagging(Strategy::single_flight())).await;
        let put = a.put(Item(Price, 0)).await;
        sleep(10 * LAG).await;
        assert_eq!([a.gives(Price).await, b.gives(Price).await], [Value(put); 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_guards_a_value_by_its_key() {
        let (_, a, b) = two_nodes(Settings::default()).await;
        let other = b.begin_read(Price, &[0, 1], How::Many).await[1];
        let prices = ValueCache::<u8, usize>::new(&a.cache, "price");
        drop(a.cache.writing([prices.purge_for(&0)]).await);
        sleep(SOON).await;
        assert_eq!(b.begin_read(Price, &[0, 1], How::Many).await, [Value(2), other]);
        sleep(TIME_TO_COMMIT).await;
        assert_eq!(b.begin_read(Price, &[0, 1], How::Many).await, [Value(3), other]);
    }
}
