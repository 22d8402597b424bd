//! Pub/sub is a hint, and may be refused or flooded.

use tower::Layer;
use tower_stampede::{CacheLayer, RedisState};

use crate::fleet::{Fleet, builder};
use crate::support::{Origin, Redis, get, send};

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_channel_is_reported_and_waiters_still_share_one_fill() {
    for (refuse, allow) in
        [("resetchannels", "allchannels"), ("-subscribe", "+subscribe"), ("-publish", "+publish")]
    {
        let redis = Redis::start();
        redis.cli(&["acl", "setuser", "default", refuse]);
        let fleet = Fleet::new(|| builder(&redis.url()));
        let problem = fleet.reaches(RedisState::Degraded).await;
        assert!(problem.contains("no pushes") && problem.contains("permission"), "{refuse}: {problem}");
        for node in &fleet.nodes {
            node.ready().await.unwrap();
        }
        assert_eq!(fleet.herd("/refused").await, 1, "{refuse}");

        redis.cli(&["acl", "setuser", "default", allow]);
        fleet.works_as_one("/allowed").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_foreign_messages_does_not_end_the_subscription() {
    let redis = Redis::start();
    let fleet = Fleet::healthy(&redis.url()).await;
    let flood = r"for n = 1, 10000 do redis.call('PUBLISH', 'shop:events', 'lease \255' .. n) end return 1";
    assert_eq!(redis.cli(&["eval", flood, "0"]), "1");
    fleet.works_as_one("/after").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_miss_that_nobody_awaits_reads_once_and_leaves_only_its_entry() {
    let redis = Redis::start();
    let node = builder(&redis.url()).build().unwrap();
    node.ready().await.unwrap();
    let service = CacheLayer::new(&node).layer(Origin::versions());
    redis.cli(&["config", "resetstat"]);
    for page in 0..10 {
        send(service.clone(), get(&format!("/{page}"))).await;
    }
    let commands = redis.cli(&["info", "commandstats"]);
    assert!(commands.contains("cmdstat_hget:calls=10,"), "{commands}");
    assert_eq!(redis.keys().iter().filter(|key| !key.contains("{log}")).count(), 10);
}
