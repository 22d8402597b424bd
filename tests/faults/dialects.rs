//! Servers that speak Redis's protocol, with habits of their own.

use crate::fleet::Fleet;
use crate::quirk::{refusing, relay};
use crate::support::Redis;

/// A waiter that missed its push would sit out the lease, which fails the test.
async fn works_in_full(redis: &Redis, url: &str) {
    let fleet = Fleet::healthy(url).await;
    let epoch = || redis.cli(&["hget", "shop:{log}:head", "epoch"]);
    let first_epoch = epoch();
    fleet.works_as_one("/first").await;
    fleet.works_as_one("/second").await;
    assert_eq!(epoch(), first_epoch);
    assert_eq!(first_epoch.len(), 16, "an epoch is the time in microseconds");
    assert!(fleet.nodes.iter().all(|node| node.stats().redis.errors == 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_may_lack_touch() {
    let redis = Redis::start_with(&["--rename-command", "TOUCH", ""]);
    works_in_full(&redis, &redis.url()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_may_keep_time_or_publish_from_scripts() {
    for command in ["TIME", "PUBLISH"] {
        let redis = Redis::start();
        works_in_full(&redis, &relay(&redis, &refusing(command)).await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_may_give_scripts_scores_as_numbers() {
    let prelude = "
        local server = redis
        local redis = setmetatable({}, { __index = server })
        function redis.call(name, ...)
          local reply = server.call(name, ...)
          for score = 2, (name == 'ZRANGEBYSCORE' or name == 'ZPOPMIN') and #reply or 0, 2 do
            reply[score] = reply[score] + 0
          end
          return reply
        end
    ";
    let redis = Redis::start();
    works_in_full(&redis, &relay(&redis, prelude).await).await;
}
