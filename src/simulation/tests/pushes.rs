//! A push carries its purges, may have to wait its turn, and may come from a log that is lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{PAGE, SOON, spread, two_nodes};
use crate::model::ids::Mark;
use crate::purge::unsent::MAX_UNSENT;
use crate::simulation::history::{NEVER, Trouble};
use crate::simulation::process::{Process, Settings};
use crate::simulation::site::{Ask, Page};
use crate::simulation::world::World;
use crate::simulation::{ms, secs};
use crate::store::{LOG_WINDOW, LogSizes};
use crate::{Outcome, Strategy};

/// The longest that a healthy link takes to carry a push.
const ONE_WAY: Duration = ms(4);

const PAUSE: Duration = ms(200);

fn unrelated(count: usize) -> Vec<Mark> {
    (1..=count).map(|number| Mark { target: spread(number), soft: false }).collect()
}

/// The second node holds the page, and the next push must wait for most of a pause.
async fn with_no_push_to_spare() -> (Arc<World>, Process, Process) {
    let log = LogSizes { push_pause: PAUSE, ..LogSizes::default() };
    let (world, a, b) = two_nodes(Settings { log, ..Settings::default() }).await;
    assert_eq!(b.serves().await, 0);
    for _ in 0..8 {
        assert!(a.purge_page(Page::Basket).await);
    }
    (world, a, b)
}

#[tokio::test(start_paused = true)]
async fn a_write_reaches_another_node_in_the_time_of_one_push() {
    let (_, a, b) = two_nodes(Settings::default()).await;
    for call in 0..50 {
        assert_eq!(b.serves().await, call);
        a.write(PAGE).await;
        sleep(ONE_WAY).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_whose_push_must_wait_is_answered_when_it_has_gone_out() {
    let (_, a, b) = with_no_push_to_spare().await;
    let start = Instant::now();
    a.write(PAGE).await;
    assert!((PAUSE / 2..PAUSE + SOON).contains(&start.elapsed()), "{:?}", start.elapsed());
    sleep(ONE_WAY).await;
    assert_eq!(b.serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_hears_no_pushes_waits_no_longer_for_its_own() {
    let (world, a, b) = with_no_push_to_spare().await;
    world.inflict(Trouble::Deaf(a.pid), NEVER);
    let start = Instant::now();
    a.write(PAGE).await;
    assert!(start.elapsed() < PAUSE + SOON, "{:?}", start.elapsed());
    sleep(ONE_WAY).await;
    assert_eq!(b.serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_purge_whose_writer_dies_before_its_push_arrives_within_a_second() {
    let (_, a, b) = with_no_push_to_spare().await;
    a.host(async |node| node.write(PAGE).await);
    sleep(SOON).await;
    a.kill();
    sleep(secs(1) + SOON).await;
    assert_eq!(b.serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_purge_in_a_lost_push_is_found_when_the_next_push_does_not_fit() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    assert_eq!(b.serves().await, 0);
    b.cache.ready().await.unwrap();
    world.inflict(Trouble::Deaf(b.pid), SOON);
    assert!(a.purge_page(PAGE).await);
    sleep(SOON).await;
    assert!(a.purge_page(Page::Basket).await);
    sleep(SOON).await;
    assert_eq!(b.serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_push_that_reuses_a_lost_purges_number_starts_an_epoch_at_once() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    assert_eq!(b.serves().await, 0);
    let replica = world.store.copy_log();
    world.inflict(Trouble::Deaf(b.pid), SOON);
    b.cache.ready().await.unwrap();
    assert!(a.purge_page(PAGE).await);
    sleep(SOON).await;
    world.store.roll_back_log(replica);
    assert!(b.purge_page(Page::Basket).await);
    sleep(SOON).await;
    assert_eq!((b.serves().await, world.history.lock().epochs.len()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn more_unsent_purges_than_a_node_keeps_void_every_entry_on_every_node() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    assert_eq!([a.serves().await, b.serves().await], [0, 0]);
    world.inflict(Trouble::CutOff(a.pid), secs(2));
    assert!(!a.purge_page(PAGE).await);
    a.cache.node.purge(&unrelated(MAX_UNSENT)).await.map(drop).unwrap_err();
    assert_eq!(a.cache.node.log.mirror.unsent(), 1);
    assert_eq!([a.serves().await, b.serves().await], [1, 0]);
    sleep(secs(3)).await;
    assert_eq!((b.serves().await, a.cache.node.log.mirror.unsent()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_purged_warmed_page_is_absent_on_a_new_node_that_finds_its_purge_only_in_a_bucket() {
    let settings = Settings { strategy: Strategy::warmed_only(), ..Settings::default() };
    for is_evicted in [false, true] {
        let (world, a, _) = two_nodes(settings).await;
        // The sweep that follows this purge rests afterwards, so the page stays listed.
        assert!(a.purge_page(Page::Basket).await);
        sleep(SOON).await;
        a.get(Ask { warm: true, ..PAGE.anonymously() }).await;
        sleep(SOON).await;
        assert!(a.purge_page(PAGE).await);
        a.cache.node.purge(&unrelated(2 * LOG_WINDOW)).await.unwrap();
        if is_evicted {
            world.store.evict_record(&mut fastrand::Rng::new());
        }
        let reply = Process::start(&world, &settings, 0).get(PAGE.anonymously()).await;
        assert_eq!((reply.outcome(), world.calls()), (Some(Outcome::Absent), 1), "{is_evicted}");
    }
}
