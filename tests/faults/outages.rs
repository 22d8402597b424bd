//! Redis is away, or the cache is.

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tower_stampede::{Purge, PurgeError, RedisState};

use crate::fleet::{Fleet, NODES, builder, until};
use crate::support::{Redis, secs};

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_starts_without_redis_and_joins_up_when_it_comes() {
    let mut redis = Redis::start();
    redis.kill();
    let fleet = Fleet::new(|| builder(&redis.url()));
    fleet.works_apart("/without").await;
    assert!(fleet.reaches(RedisState::Down).await.contains("refused"));
    redis.restart();
    fleet.works_as_one("/with").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_starts_while_redis_is_frozen() {
    let redis = Redis::start();
    redis.freeze();
    let fleet = Fleet::new(|| builder(&redis.url()));
    fleet.works_apart("/frozen").await;
    redis.thaw();
    fleet.works_as_one("/thawed").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_redis_opens_the_breaker_under_steady_traffic() {
    let redis = Redis::start();
    let fleet = Fleet::healthy(&redis.url()).await;
    redis.freeze();
    let problem = fleet.under_traffic(fleet.reaches(RedisState::Down)).await;
    assert!(problem.contains("does not answer"), "{problem}");

    // Nothing is sent, so nothing can time out.
    let errors = || fleet.nodes.iter().map(|node| node.stats().redis.errors).sum::<u64>();
    fleet.works_apart("/draining").await;
    let before = errors();
    fleet.works_apart("/open").await;
    assert_eq!(errors(), before);

    redis.thaw();
    fleet.works_as_one("/thawed").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_do_not_sit_out_a_lease_when_redis_dies_during_a_fill() {
    let mut redis = Redis::start();
    let fleet = Fleet::healthy(&redis.url()).await;
    let outage = async {
        redis.kill();
        fleet.origin.called(NODES).await;
    };
    assert_eq!(fleet.herd_with("/during", outage).await, NODES);
    redis.restart();
    fleet.works_as_one("/after").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_purge_made_during_an_outage_reaches_the_fleet_afterwards() {
    let redis = Redis::start();
    let fleet = Fleet::healthy(&redis.url()).await;
    assert_eq!(fleet.herd("/shop").await, 1);
    redis.freeze();
    fleet.reaches(RedisState::Down).await;
    fleet.change_origin();
    let purged = fleet.nodes[0].purge(Purge::path("/shop")).await;
    assert!(matches!(purged, Err(PurgeError::Unconfirmed(_))), "{purged:?}");
    assert_eq!(fleet.get(&fleet.nodes[0], "/shop").await, fleet.current_body("/shop"));

    redis.thaw();
    until("the purge is sent", async || fleet.nodes[0].stats().purges_pending == 0).await;
    fleet.recovers().await;
    assert!(fleet.herd("/shop").await <= 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_from_an_old_snapshot_does_not_undo_a_purge() {
    let mut redis = Redis::start();
    let fleet = Fleet::new(|| builder(&redis.url()).near_cache(0));
    fleet.recovers().await;
    assert_eq!(fleet.herd("/shop").await, 1);
    until("the entry is stored", async || redis.keys().iter().any(|key| key.ends_with(":records"))).await;
    redis.cli(&["save"]);
    fleet.change_origin();
    fleet.nodes[0].purge(Purge::path("/shop")).await.unwrap();
    redis.restart();
    fleet.recovers().await;
    assert_eq!(fleet.herd("/shop").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_connections_are_replaced() {
    let redis = Redis::start();
    let fleet = Fleet::healthy(&redis.url()).await;
    for kind in ["pubsub", "normal"] {
        assert_eq!(redis.cli(&["client", "kill", "type", kind]), NODES.to_string());
        let clients = async || redis.info("connected_clients") as usize - 1;
        until("the nodes reconnect", async || clients().await == 2 * NODES).await;
        fleet.works_as_one(&format!("/{kind}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_last_cache_leaves_no_task_or_connection() {
    for frozen in [false, true] {
        let redis = Redis::start();
        let fleet = Fleet::healthy(&redis.url()).await;
        fleet.works_as_one("/shop").await;
        if frozen {
            redis.freeze();
            assert!(fleet.nodes[0].ready().now_or_never().is_none());
        }
        drop(fleet);
        until("every task ends", async || Handle::current().metrics().num_alive_tasks() == 0).await;
        redis.thaw();
        until("only redis-cli is connected", async || redis.info("connected_clients") == 1).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_whose_reply_came_late_is_still_used_and_freed() {
    let redis = Redis::start();
    let fleet = Fleet::new(|| builder(&redis.url()).redis_timeout(secs(3)));
    fleet.recovers().await;
    fleet.works_as_one("/teaches-redis-the-scripts").await;
    let (slow, other) = (&fleet.nodes[0], &fleet.nodes[1]);
    for node in [other, slow] {
        fleet.get(node, "/stored").await;
    }
    let before = fleet.origin.calls();
    slow.ready().await.unwrap();
    // After a hit from Redis, the lookup is a plain read and passes. The lease script waits, and runs after its caller has given up.
    redis.cli(&["client", "pause", "60000", "write"]);
    fleet.origin.hold();
    let stall = async {
        fleet.origin.called(before + 1).await;
        redis.cli(&["client", "unpause"]);
        fleet.recovers().await;
        fleet.origin.release();
    };
    tokio::join!(fleet.get(slow, "/shop"), stall);
    assert_eq!(fleet.get(other, "/shop").await, fleet.current_body("/shop"));
    assert_eq!(fleet.origin.calls(), before + 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_that_is_granted_after_its_fill_has_ended_is_freed() {
    let redis = Redis::start();
    let fleet = Fleet::healthy(&redis.url()).await;
    let (first, other) = (&fleet.nodes[0], &fleet.nodes[1]);
    // After a miss, a request's first command asks for the lease. Redis runs that when it thaws.
    fleet.get(first, "/missed").await;
    redis.freeze();
    fleet.get(first, "/shop").await;
    redis.thaw();
    fleet.recovers().await;
    assert_eq!(fleet.get(other, "/shop").await, fleet.current_body("/shop"));
}
