//! Fills that end out of order, and a purge that is never announced.

use std::convert::identity;

use http_body::Frame;
use tower_stampede::{Cache, Purge};

use crate::fleet::until;
use crate::support::origin::Feed;
use crate::support::{Fleet, Origin, Reply, Store, get, ms, on_both_stores, secs};

on_both_stores!(a_slow_fill_does_not_replace_a_later_one_of_another_lease);

/// The first call's body ends when its feed is dropped. Later calls end at once.
async fn fleet_with_a_slow_first_call(store: Store) -> (Fleet, Feed) {
    let (slow, feed) = Reply::stream();
    feed.send(Ok(Frame::data("v1".into()))).unwrap();
    let mut slow = Some(slow);
    let origin = Origin::new(move |call| {
        slow.take().unwrap_or_else(|| Reply::version(call)).header("cache-control", "public")
    });
    (Fleet::new(store, origin, identity).await, feed)
}

async fn a_slow_fill_does_not_replace_a_later_one_of_another_lease(store: Store) {
    let (fleet, feed) = fleet_with_a_slow_first_call(store).await;
    let signed_in = fleet.start(0, get("/shops/1").header("cookie", "user=1"));
    fleet.origin.called(1).await;
    fleet.purge(Purge::path("/shops/1")).await;
    // Nodes agree on the time only to within a round trip.
    tokio::time::sleep(ms(500)).await;
    assert_eq!(fleet.get(1, "/shops/1").await.text(), "v2");

    drop(feed);
    assert_eq!(signed_in.await.unwrap().text(), "v1");
    assert_eq!(fleet.everywhere("/shops/1").await, ["v2"; 3]);
}

#[tokio::test]
async fn a_leader_that_lost_its_lease_stores_its_result_unless_a_newer_is_there() {
    for (is_overtaken, stored) in [(false, "v1"), (true, "v2")] {
        let (fleet, feed) = fleet_with_a_slow_first_call(Store::Redis).await;
        let redis = fleet.redis.as_ref().unwrap();
        let late = fleet.start(0, get("/shops/1"));
        fleet.origin.called(1).await;
        let lease = redis.keys().into_iter().find(|key| key.contains(":lease")).unwrap();
        redis.cli(&["del", &lease]);
        if is_overtaken {
            // Nodes agree on the time only to within a round trip.
            tokio::time::sleep(ms(100)).await;
            assert_eq!(fleet.get(1, "/shops/1").await.text(), "v2");
        }
        drop(feed);
        late.await.unwrap();
        assert_eq!(fleet.get(2, "/shops/1").await.text(), stored);
    }
}

#[tokio::test]
async fn a_purge_whose_push_is_lost_reaches_every_node() {
    let fleet = Fleet::new(Store::Redis, Origin::versions(), |layer| layer.ttl(secs(3600))).await;
    let redis = fleet.redis.as_ref().unwrap();
    assert_eq!(fleet.everywhere("/shops/1").await, ["v1"; 3]);
    redis.cli(&["acl", "setuser", "mute", "on", ">secret", "allkeys", "allcommands", "resetchannels"]);
    let url = format!("redis://mute:secret@127.0.0.1:{}", redis.port());
    let mute = Cache::builder().redis(url).redis_timeout(secs(5)).build().unwrap();

    mute.purge(Purge::path("/shops/1")).await.unwrap();
    for node in 0..3 {
        until("the purge arrives", async || fleet.get(node, "/shops/1").await.text() != "v1").await;
    }
}
