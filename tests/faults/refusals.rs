//! Redis answers, but has lost something or will not write.

use tower_stampede::{Cache, Purge, RedisState};

use crate::fleet::{Fleet, builder, until};
use crate::quirk::relay;
use crate::support::Redis;

/// Stores `/before` from another fleet, so that reading it takes Redis.
async fn fleet_with_an_entry(redis: &Redis) -> Fleet {
    let writer = Fleet::healthy(&redis.url()).await;
    assert_eq!(writer.herd("/before").await, 1);
    Fleet::healthy(&redis.url()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_redis_still_serves_hits_and_takes_purges() {
    let redis = Redis::start();
    let fleet = fleet_with_an_entry(&redis).await;
    redis.cli(&["config", "set", "maxmemory", "1"]);
    fleet.works_apart("/full").await;
    assert!(fleet.reaches(RedisState::Degraded).await.contains("OOM"));
    assert_eq!(fleet.herd("/before").await, 0);
    fleet.nodes[0].purge(Purge::all()).await.unwrap();

    redis.cli(&["config", "set", "maxmemory", "0"]);
    fleet.works_as_one("/after").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_are_freed_when_redis_fills_up_during_a_fill() {
    let redis = Redis::start();
    let fleet = Fleet::healthy(&redis.url()).await;
    let filling_up = async { redis.cli(&["config", "set", "maxmemory", "1"]) };
    assert!(fleet.herd_with("/shop", filling_up).await <= fleet.nodes.len());
    assert!(redis.keys().iter().all(|key| key.starts_with("shop:{log}")), "{:?}", redis.keys());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_only_redis_still_serves_hits() {
    let redis = Redis::start();
    let fleet = fleet_with_an_entry(&redis).await;
    let mut primary = Redis::start();
    primary.kill();
    redis.cli(&["replicaof", "127.0.0.1", &primary.port().to_string()]);
    fleet.works_apart("/replica").await;
    assert!(fleet.reaches(RedisState::Degraded).await.contains("read-only"));
    assert_eq!(fleet.herd("/before").await, 0);
    assert!(fleet.nodes[0].purge(Purge::path("/before")).await.is_err());

    redis.cli(&["replicaof", "no", "one"]);
    fleet.works_as_one("/after").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn flushed_scripts_and_data_cost_no_failed_command() {
    let redis = Redis::start();
    let fleet = Fleet::healthy(&redis.url()).await;
    fleet.works_as_one("/first").await;
    redis.cli(&["script", "flush"]);
    fleet.works_as_one("/second").await;
    redis.cli(&["flushall"]);
    fleet.works_as_one("/third").await;
    assert!(fleet.nodes.iter().all(|node| node.stats().redis.errors == 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn damaged_values_cost_one_fill_and_are_repaired() {
    let redis = Redis::start();
    let fleet = Fleet::new(|| builder(&redis.url()).near_cache(0));
    fleet.works_as_one("/shop").await;
    for damage in ["SET KEY garbage", "RPUSH KEY garbage", "HSET KEY main garbage", "HSET KEY main ''"] {
        let damage_each =
            redis.keys().into_iter().map(|key| format!("DEL KEY\n{damage}\n").replace("KEY", &key));
        redis.cli_with_input(&[], format!("MULTI\n{}EXEC\n", damage_each.collect::<String>()).as_bytes());
        fleet.recovers().await;
        assert_eq!((fleet.herd("/shop").await, fleet.herd("/shop").await), (1, 0), "{damage}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_under_another_key_is_not_served() {
    let redis = Redis::start();
    let fleet = Fleet::new(|| builder(&redis.url()).near_cache(0));
    fleet.recovers().await;
    assert_eq!(fleet.herd("/a").await + fleet.herd("/b").await, 2);
    let records: Vec<_> = redis.keys().into_iter().filter(|key| key.ends_with(":records")).collect();
    assert_eq!(redis.cli(&["copy", &records[0], &records[1], "replace"]), "1");
    assert_eq!(fleet.herd("/a").await + fleet.herd("/b").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_that_keeps_failing_is_never_healthy_though_the_probe_passes() {
    // Each is known by its keys and arguments.
    for (script, shape) in
        [("sync.lua", "KEYS[1]:find('head$')"), ("commit.lua", "#KEYS == 2 and #ARGV == 4")]
    {
        let redis = Redis::start();
        let prelude = format!("if {shape} and redis.call('GET', 'broken') then error('odd') end ");
        let fleet = Fleet::healthy(&relay(&redis, &prelude).await).await;
        redis.cli(&["set", "broken", "1"]);
        let is_degraded = |node: &Cache| node.stats().redis.state == RedisState::Degraded;
        for (round, node) in fleet.nodes.iter().enumerate() {
            let mut paths = (0..).map(|n| format!("/{round}/{n}"));
            until("the node says so", async || {
                fleet.get(node, &paths.next().unwrap()).await;
                is_degraded(node)
            })
            .await;
        }
        let problem = fleet.reaches(RedisState::Degraded).await;
        assert!(problem.contains(script) && problem.contains("odd"), "{problem}");

        redis.cli(&["del", "broken"]);
        for (round, node) in fleet.nodes.iter().enumerate() {
            fleet.get(node, &format!("/mended/{round}")).await;
        }
        fleet.works_as_one("/after").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_whose_commit_fails_is_freed_when_redis_lets_it() {
    let redis = Redis::start();
    let ends_a_lease = "(#KEYS == 2 and #ARGV == 4 or KEYS[1]:find(':lease') and #ARGV == 1)";
    let prelude = format!("if {ends_a_lease} and redis.call('INCR', 'tries') <= 3 then error('odd') end ");
    let fleet = Fleet::healthy(&relay(&redis, &prelude).await).await;
    assert_eq!(fleet.herd("/shop").await, 2);
    assert_eq!(redis.cli(&["get", "tries"]), "5", "a commit, three releases and the next leader's commit");
}
