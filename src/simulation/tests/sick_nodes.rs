//! One node's origin hangs, or every node's is slow.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::{FILL, PAGE, SOON, two_nodes};
use crate::simulation::history::{Sickness, Trouble};
use crate::simulation::process::{Process, Settings};
use crate::simulation::site::Page;
use crate::simulation::world::World;
use crate::simulation::{ms, secs};

/// Five nodes, of which the first leads a fill that has just begun.
async fn fleet_behind_a_leader(stage: impl FnOnce(&World)) -> Vec<Process> {
    let (world, a, b) = two_nodes(Settings::default()).await;
    let mut nodes = vec![a, b];
    nodes.extend((0..3).map(|_| Process::start(&world, &Settings::default(), 0)));
    stage(&world);
    nodes[0].host(async |node| node.serves().await);
    sleep(SOON).await;
    nodes
}

fn first_node_hangs(world: &World) {
    world.inflict(Trouble::Sick(0, Sickness::Hangs), secs(50));
}

/// Sends three requests to each node, and returns the calls that answered them and the time that it took.
async fn herd(nodes: &[Process]) -> (Vec<usize>, Duration) {
    let start = Instant::now();
    let calls = join_all(nodes.iter().flat_map(|node| [node.serves(), node.serves(), node.serves()])).await;
    (calls, start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_hanging_origin_costs_every_node_11_s_at_most_and_the_fleet_one_more_call() {
    let nodes = fleet_behind_a_leader(first_node_hangs).await;
    let (calls, took) = herd(&nodes).await;
    assert_eq!(calls, [1; 15]);
    assert!((secs(10)..secs(11)).contains(&took), "{took:?}");
    assert_eq!(nodes[0].world.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_comes_after_10_s_of_a_hang_does_not_wait_for_it() {
    let nodes = fleet_behind_a_leader(first_node_hangs).await;
    sleep(secs(20)).await;
    let (calls, took) = herd(&nodes[1..]).await;
    assert_eq!(calls, [1; 12]);
    assert!(took < FILL + SOON, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_hanging_origin_that_fails_its_probe_holds_up_no_node_from_then_on() {
    let nodes = fleet_behind_a_leader(first_node_hangs).await;
    nodes[0].host(async |node| {
        sleep(secs(2)).await;
        node.fail_probe(secs(50)).await;
    });
    let (calls, took) = herd(&nodes).await;
    assert_eq!(calls, [1; 15]);
    assert!(took < secs(2) + FILL + 2 * SOON, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_second_opinion_that_hangs_steps_aside_once_the_slow_holder_has_answered() {
    let nodes = fleet_behind_a_leader(|world| {
        world.set_origin_latency(ms(10_500));
        world.inflict(Trouble::Sick(1, Sickness::Hangs), secs(50));
    })
    .await;
    assert!(nodes[2].purge_page(PAGE).await);
    sleep(secs(1)).await;
    let _hung = nodes[1].begin(PAGE.anonymously());
    sleep(secs(11)).await;
    nodes[0].world.set_origin_latency(FILL);
    let (calls, took) = herd(&nodes[2..]).await;
    assert_eq!(calls, [2; 9]);
    assert!(took < secs(10), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn an_origin_that_is_only_slow_is_called_once_up_to_10_s() {
    let nodes = fleet_behind_a_leader(|world| world.set_origin_latency(secs(10))).await;
    assert_eq!(herd(&nodes).await.0, [0; 15]);
    assert_eq!(nodes[0].world.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_origin_that_is_slower_everywhere_is_called_twice_and_the_first_answer_serves_all() {
    let nodes = fleet_behind_a_leader(|world| world.set_origin_latency(secs(25))).await;
    let (calls, took) = herd(&nodes).await;
    assert_eq!(calls, [0; 15]);
    assert!(took < secs(25) + SOON, "{took:?}");
    assert_eq!(nodes[0].world.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_origin_that_hangs_everywhere_is_called_twice() {
    let nodes = fleet_behind_a_leader(|world| world.set_origin_latency(secs(500))).await;
    let replies = join_all(nodes.iter().map(|node| node.get(PAGE.anonymously()))).await;
    assert!(replies.iter().all(|reply| reply.status.is_some_and(|status| status == 504)), "{replies:?}");
    sleep(ms(100)).await;
    assert_eq!(nodes[0].world.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_quick_failure_does_not_confirm_that_a_slow_origin_is_sick() {
    let nodes = fleet_behind_a_leader(|world| world.set_origin_latency(secs(13))).await;
    let world = &nodes[0].world;
    world.set_origin_latency(ms(10));
    world.inflict(Trouble::Sick(1, Sickness::Drains), secs(50));
    // It hears no push, so the draining node is the next to hold the lease.
    world.inflict(Trouble::Deaf(2), secs(50));
    let (draining, healthy) =
        tokio::join!(nodes[1].get(PAGE.anonymously()), nodes[2].get(PAGE.anonymously()));
    assert!(!draining.is_success() && healthy.is_success(), "{draining:?} {healthy:?}");
}

#[tokio::test(start_paused = true)]
async fn a_slow_private_page_lets_every_waiter_go_alone_at_its_first_answer() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    let c = Process::start(&world, &Settings::default(), 0);
    world.set_origin_latency(ms(20_500));
    let replies = join_all([&a, &a, &b, &b, &c, &c].map(|node| node.get(Page::Basket.anonymously()))).await;
    assert!(replies.iter().all(|reply| reply.is_success()), "{replies:?}");
}

#[tokio::test(start_paused = true)]
async fn a_hanging_origin_steps_aside_even_after_another_has_failed_once() {
    let nodes = fleet_behind_a_leader(|world| world.inflict(Trouble::Sick(0, Sickness::Fails), FILL)).await;
    nodes[0].world.inflict(Trouble::Sick(1, Sickness::Hangs), secs(50));
    sleep(FILL + SOON).await;
    nodes[1].host(async |node| node.get(PAGE.anonymously()).await);
    sleep(SOON).await;
    let (calls, took) = herd(&nodes[2..]).await;
    assert_eq!(calls, [2; 9]);
    assert!(took < secs(11), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn nodes_that_all_fail_their_probes_still_share_one_call() {
    let (world, a, b) = two_nodes(Settings::default()).await;
    let nodes = [a, b, Process::start(&world, &Settings::default(), 0)];
    for node in &nodes {
        node.cache.set_origin_healthy(false);
    }
    assert_eq!(herd(&nodes).await.0, [0; 9]);
}

#[cfg(feature = "values")]
#[tokio::test(start_paused = true)]
async fn a_hanging_pool_costs_another_node_11_s_at_most_and_a_slow_one_loads_once() {
    use crate::simulation::values::Got::Value;
    use crate::simulation::values::How;
    use crate::simulation::values::Kind::Price;
    let is_slow: fn(&World) = |world| world.set_origin_latency(secs(10));
    for (stage, load) in [(first_node_hangs as fn(&World), 1), (is_slow, 0)] {
        let (world, a, b) = two_nodes(Settings::default()).await;
        stage(&world);
        let leader = a.begin_read(Price, &[0], How::One);
        sleep(SOON).await;
        let start = Instant::now();
        assert_eq!(b.gives(Price).await, Value(load));
        assert_eq!(leader.await, [Value(load)]);
        assert!(start.elapsed() < secs(11), "{:?}", start.elapsed());
        assert_eq!(world.history.lock().values.loads.len(), load + 1);
    }
}
