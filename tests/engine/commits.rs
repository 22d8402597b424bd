//! Writes that reach Redis twice, or later than a newer one.

use tower_stampede::{Outcome, Purge};

use crate::pods::{PAGE, Pods, at_once};
use crate::relay::{LOSE_THE_REPLY, Relay};
use crate::support::{Redis, Reply, get, secs};

#[tokio::test]
async fn a_commit_that_is_sent_again_after_a_lost_reply_leaves_its_entry_whole() {
    let redis = Redis::start();
    let relay = Relay::to(&redis).await;
    let pods = Pods::first_through(&relay.url, redis, |layer| layer.ttl(secs(3600))).await;
    let body = "long ".repeat(200_000);
    pods.apps[0].set({
        let body = body.clone();
        move |call| {
            Reply::ok(body.clone()).header("x-relay", if call.number > 1 { LOSE_THE_REPLY } else { "" })
        }
    });
    // Redis learns the scripts here, so that the command whose reply is lost is one that it runs.
    pods.fleet.get(0, "/shops/2").await;
    assert!(pods.get(0).await.text() == body);
    pods.fleet.caches[0].shutdown().await;
    assert!(relay.lost_replies() > 0);

    let chunks = pods.redis().keys().into_iter().filter(|key| key.contains(":chunk:"));
    let lasting = chunks.filter(|chunk| pods.redis().cli(&["ttl", chunk]).parse::<i64>().unwrap() > 3000);
    assert_eq!(lasting.count(), 8, "each of the two bodies has four chunks");
    let hit = pods.get(1).await;
    assert_eq!(hit.outcome(), Outcome::Hit);
    assert!(hit.text() == body);
}

/// Signed-in users have a lease of their own, so two fills of one public page can be under way.
#[tokio::test]
async fn a_fill_that_finds_its_page_unshareable_removes_no_newer_entry() {
    let pods = Pods::with(|layer| layer.stale_if_error(secs(600))).await;
    pods.get(0).await;
    pods.fleet.purge(Purge::all().soft()).await;
    pods.apps[0].set(|_| Reply::ok("withdrawn").header("cache-control", "no-store"));
    let earlier = pods.hold_a_leader(0).await;
    pods.apps[1].set(|_| Reply::ok("newer").header("cache-control", "public, max-age=600"));
    assert_eq!(at_once(pods.fleet.send(1, get(PAGE).header("cookie", "user=1"))).await.text(), "newer");

    pods.apps[0].release();
    at_once(earlier).await.unwrap();
    pods.fleet.caches[0].shutdown().await;
    assert_eq!(pods.get(2).await.text(), "newer");
}
