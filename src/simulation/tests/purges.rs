//! A purge holds when its push is lost, its log is lost or full, or a node restarts or is cut off.

use tokio::time::sleep;

use super::{PAGE, SOON, two_nodes};
use crate::model::ids::{Mark, Target};
use crate::model::log::BUCKET_DEPTH;
use crate::purge::targets::targets_of_path;
use crate::simulation::history::{NEVER, Trouble};
use crate::simulation::process::{Process, Settings};
use crate::simulation::secs;
use crate::simulation::site::{Ask, Page};
use crate::store::LOG_WINDOW;
use crate::{Outcome, Strategy};

#[tokio::test(start_paused = true)]
async fn a_purge_whose_push_is_lost_arrives_within_a_second() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    assert_eq!(b.serves().await, 0);
    world.inflict(Trouble::Deaf(b.pid), NEVER);
    assert!(a.purge_page(PAGE).await);
    sleep(secs(1) + SOON).await;
    assert_eq!(b.serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_cut_off_serves_a_purged_entry_for_5_s_at_most() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    assert_eq!(b.serves().await, 0);
    world.inflict(Trouble::CutOff(b.pid), NEVER);
    assert!(a.purge_page(PAGE).await);
    sleep(secs(3)).await;
    assert_eq!(b.serves().await, 0);
    sleep(secs(2)).await;
    assert_eq!(b.serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_purge_that_cannot_reach_the_store_holds_here_and_is_sent_later() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    assert_eq!([a.serves().await, b.serves().await], [0, 0]);
    world.inflict(Trouble::CutOff(a.pid), secs(3));
    assert!(!a.purge_page(PAGE).await);
    assert_eq!([a.serves().await, b.serves().await], [1, 0]);
    sleep(secs(3)).await;
    assert_eq!(b.serves().await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_restarted_node_honours_earlier_purges() {
    let (world, a, _) = two_nodes(Settings::default()).await;
    let restarted = || Process::start(&world, &Settings::default(), 0);
    assert_eq!([a.serves().await, restarted().serves().await], [0, 0]);
    assert!(a.purge_page(PAGE).await);
    assert_eq!(restarted().serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn an_evicted_log_revives_nothing_though_nobody_remembers_the_purge() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    assert_eq!(a.serves().await, 0);
    assert!(a.purge_page(PAGE).await);
    a.kill();
    b.kill();
    sleep(SOON).await;
    world.store.evict_log();
    assert_eq!(Process::start(&world, &Settings::default(), 0).serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_rolled_back_log_revives_nothing_though_the_purges_number_is_used_again() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    assert_eq!(b.serves().await, 0);
    let replica = world.store.copy_log();
    world.inflict(Trouble::Deaf(b.pid), NEVER);
    assert!(a.purge_page(PAGE).await);
    world.inflict(Trouble::Deaf(a.pid), NEVER);
    sleep(SOON).await;
    world.store.roll_back_log(replica);
    assert!(b.purge_page(Page::Basket).await);
    assert_eq!(b.serves().await, 0, "the second node has never heard of the purge");

    sleep(secs(2) + SOON).await;
    assert_eq!(b.serves().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_full_bucket_voids_nothing_and_one_that_overflows_revives_nothing() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    b.kill();
    let own = targets_of_path(PAGE.path())[0].0;
    let purge_neighbours = async |numbers: Vec<usize>| {
        let marks: Vec<_> =
            numbers.iter().map(|it| Mark { target: Target(own ^ *it as u64), soft: false }).collect();
        a.cache.node.purge(&marks).await.unwrap();
    };
    let untouched = Page::Greeting.anonymously();
    assert_eq!((a.serves().await, a.get(untouched).await.call), (0, Some(1)));
    assert!(a.purge_page(PAGE).await);

    purge_neighbours((1..BUCKET_DEPTH).cycle().take(2 * LOG_WINDOW).collect()).await;
    let newcomer = Process::start(&world, &Settings::default(), 0);
    assert_eq!(newcomer.get(untouched).await.call, Some(1));

    // This pushes the page's purge out of its bucket.
    purge_neighbours(vec![BUCKET_DEPTH]).await;
    assert_eq!(Process::start(&world, &Settings::default(), 0).serves().await, 2);
    assert_eq!(newcomer.get(untouched).await.call, Some(1), "an entry in use keeps up with the log");
}

#[tokio::test(start_paused = true)]
async fn a_url_that_is_warmed_again_is_absent_in_no_variant() {
    let (_, a, _) = two_nodes(Settings { strategy: Strategy::warmed_only(), ..Settings::default() }).await;
    let english = Page::Translated.anonymously();
    let (warm_up, german) = (Ask { warm: true, ..english }, Ask { language: "de", ..english });
    // The sweep that follows this purge rests afterwards, so the next one leaves its entries in the store.
    assert!(a.purge_page(PAGE).await);
    a.get(warm_up).await;
    assert_eq!(a.get(german).await.outcome(), Some(Outcome::Miss));
    assert!(a.purge_page(Page::Translated).await);
    assert_eq!(a.get(german).await.outcome(), Some(Outcome::Absent));
    a.get(warm_up).await;
    assert_eq!(a.get(german).await.outcome(), Some(Outcome::Miss));
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_counts_on_a_node_that_has_missed_the_purge_before_it() {
    let (world, a, b) =
        two_nodes(Settings { strategy: Strategy::warmed_only(), ..Settings::default() }).await;
    world.inflict(Trouble::Deaf(b.pid), NEVER);
    assert!(a.purge_page(PAGE).await);
    b.get(Ask { warm: true, ..PAGE.anonymously() }).await;
    assert_eq!(a.get(PAGE.anonymously()).await.outcome(), Some(Outcome::Hit));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_gets_its_lease_after_a_purge_does_not_reopen_the_sale() {
    let settings = Settings { strategy: Strategy::warmed_only(), ttl: secs(1), ..Settings::default() };
    let (world, a, b) = two_nodes(settings).await;
    a.get(Ask { warm: true, ..PAGE.anonymously() }).await;
    sleep(secs(2)).await;
    assert_eq!(a.serves().await, 0);
    sleep(SOON).await;
    a.kill();
    assert_eq!(b.serves().await, 0, "its refresh now waits for the dead node's lease");
    assert!(b.purge_page(PAGE).await);
    sleep(secs(5)).await;
    assert_eq!((b.get(PAGE.anonymously()).await.outcome(), world.calls()), (Some(Outcome::Absent), 2));
}

#[tokio::test(start_paused = true)]
async fn an_unsent_purge_makes_no_other_page_absent() {
    let (world, a, b) =
        two_nodes(Settings { strategy: Strategy::warmed_only(), ..Settings::default() }).await;
    let warm_up = Ask { warm: true, ..PAGE.anonymously() };
    b.get(warm_up).await;
    assert!(b.purge_page(PAGE).await);
    world.inflict(Trouble::CutOff(b.pid), NEVER);
    a.get(warm_up).await;

    assert!(!b.purge_page(Page::Basket).await);
    assert_eq!(b.get(PAGE.anonymously()).await.outcome(), Some(Outcome::Miss));
}
