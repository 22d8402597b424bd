//! Leaders that die, freeze or shut down, pushes that are lost, and clocks that differ.

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::{FILL, PAGE, SOON, two_nodes};
use crate::Outcome;
use crate::engine::Limits;
use crate::simulation::history::{NEVER, Trouble};
use crate::simulation::process::Settings;
use crate::simulation::secs;
use crate::simulation::site::Ask;

fn lease() -> std::time::Duration {
    Limits::default().lease
}

#[tokio::test(start_paused = true)]
async fn nodes_whose_clocks_differ_by_minutes_agree_on_freshness() {
    for slow_one_fills in [true, false] {
        let (_, slow, fast) = two_nodes(Settings { ttl: secs(60), ..Settings::default() }).await;
        let (filler, other) = if slow_one_fills { (slow, fast) } else { (fast, slow) };
        assert_eq!(filler.serves().await, 0);
        sleep(secs(59)).await;
        assert_eq!([other.serves().await, filler.serves().await], [0, 0]);
        sleep(secs(1) + SOON).await;
        assert_eq!([other.serves().await, filler.serves().await], [1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_leaders_lease_is_taken_over_by_one_waiter() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    let start = Instant::now();
    let _leader = a.begin(PAGE.anonymously());
    sleep(SOON).await;
    a.kill();
    assert_eq!(join_all((0..10).map(|_| b.serves())).await, [1; 10]);
    assert_eq!(world.calls(), 2);
    assert!((lease() + FILL..lease() + FILL + SOON).contains(&start.elapsed()), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_frozen_leader_cannot_overwrite_newer_data() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    let leader = a.begin(PAGE.anonymously());
    sleep(SOON).await;
    world.inflict(Trouble::Frozen(a.pid), secs(10));
    assert_eq!(b.serves().await, 1);
    assert_eq!(leader.await.call, Some(0));
    assert_eq!([a.serves().await, b.serves().await], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_thawed_leader_cannot_free_its_successors_lease() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    let leader = a.begin(PAGE.anonymously());
    sleep(SOON).await;
    world.inflict(Trouble::Frozen(a.pid), lease() + secs(1));
    world.set_origin_latency(secs(4));
    assert!(b.purge_page(PAGE).await);
    let successor = b.begin(PAGE.anonymously());
    assert_eq!(leader.await.call, Some(0));
    sleep(SOON).await;
    assert_eq!(a.serves().await, 1);
    assert_eq!((successor.await.call, world.calls()), (Some(1), 2));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_woken_by_the_push_or_else_within_a_lease() {
    for (is_lost, longest) in [(false, FILL + SOON), (true, lease() + SOON)] {
        let (world, a, b) = two_nodes(Settings::default()).await;
        if is_lost {
            world.inflict(Trouble::Deaf(b.pid), NEVER);
        }
        let _leader = a.begin(PAGE.anonymously());
        sleep(SOON).await;
        let start = Instant::now();
        assert_eq!((b.serves().await, world.calls()), (0, 1));
        assert!(start.elapsed() < longest, "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_hands_a_hanging_fill_to_another_node_at_once() {
    let limits = Limits { lease: secs(3600), ..Limits::default() };
    let (world, a, b) = two_nodes(Settings { limits, ..Settings::default() }).await;
    world.set_origin_latency(secs(50));
    let _leader = a.begin(PAGE.anonymously());
    sleep(SOON).await;
    world.set_origin_latency(FILL);
    let waiter = b.begin(PAGE.anonymously());
    a.cache.shutdown().await;
    let start = Instant::now();
    assert_eq!(waiter.await.call, Some(1));
    assert!(start.elapsed() < FILL + SOON, "{:?}", start.elapsed());
}

/// Signed-in users have a lease of their own, so two fills of one public page can be under way.
#[tokio::test(start_paused = true)]
async fn a_herd_that_comes_after_two_purged_fills_still_makes_one_call() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    let _signed_in = a.begin(Ask { user: Some(1), ..PAGE.anonymously() });
    sleep(SOON).await;
    world.set_origin_latency(lease() + secs(1));
    let _anonymous = a.begin(PAGE.anonymously());
    sleep(SOON).await;
    world.set_origin_latency(FILL);
    assert!(b.purge_page(PAGE).await);

    let replies = join_all((0..10).map(|_| b.get(PAGE.anonymously()))).await;
    assert!(replies.iter().all(|reply| reply.call == Some(2) && reply.outcome() != Some(Outcome::Bypass)));
    assert_eq!(world.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_set_back_does_not_draw_out_a_dead_leaders_lease() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    let _leader = a.begin(PAGE.anonymously());
    sleep(SOON).await;
    a.kill();
    world.store.set_clock_back(secs(600));
    let start = Instant::now();
    assert_eq!(b.serves().await, 1);
    assert!(start.elapsed() < lease() + FILL + SOON, "{:?}", start.elapsed());
}
