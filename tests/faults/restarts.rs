//! Redis comes back from a snapshot, or has dropped a record that nodes still hold.

use tokio::time::sleep;
use tower_stampede::{Purge, Strategy};

use crate::access::{add_documented_user, as_documented_user};
use crate::fleet::Fleet;
use crate::support::{self, Origin, Redis, Reply, Store, ms, secs};

fn restart(redis: &mut Redis) {
    redis.kill();
    redis.restart();
    add_documented_user(redis);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_revives_no_purged_page_though_every_node_restarts_too() {
    let mut redis = Redis::start();
    add_documented_user(&redis);
    let url = as_documented_user(&redis.url());
    let fleet = Fleet::healthy(&url).await;
    fleet.herd("/shop").await;
    assert_eq!(redis.cli(&["save"]), "OK");
    fleet.nodes[0].purge(Purge::path("/shop")).await.unwrap();
    for node in &fleet.nodes {
        node.shutdown().await;
    }

    restart(&mut redis);
    assert!(redis.keys().iter().any(|key| key.ends_with(":records")), "the snapshot was not loaded");
    assert_eq!(Fleet::healthy(&url).await.herd("/shop").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_that_running_nodes_find_whole_serves_new_nodes_too() {
    let mut redis = Redis::start();
    let fleet = Fleet::healthy(&redis.url()).await;
    fleet.herd("/shop").await;
    assert_eq!(redis.cli(&["save"]), "OK");
    restart(&mut redis);
    fleet.recovers().await;
    assert_eq!(Fleet::healthy(&redis.url()).await.herd("/shop").await, 0);
}

#[tokio::test]
async fn no_node_serves_a_page_again_once_a_refresh_has_found_it_gone() {
    let fleet = support::Fleet::new(Store::Redis, Origin::versions(), |layer| {
        layer.strategy(Strategy::logical_expiry()).ttl(ms(300)).negative_ttl(secs(0))
    })
    .await;
    fleet.everywhere("/shop").await;
    fleet.origin.set(|_| Reply::ok("gone").status(404));
    sleep(ms(400)).await;
    assert_eq!(fleet.get(0, "/shop").await.status, 200);
    let redis = fleet.redis.as_ref().unwrap();
    support::until("the record has gone", || !redis.keys().iter().any(|key| key.ends_with(":records"))).await;
    assert_eq!([fleet.get(1, "/shop").await.text(), fleet.get(2, "/shop").await.text()], ["gone"; 2]);
}
