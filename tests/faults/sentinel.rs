//! A primary and its replica, found through a sentinel.

use std::net::TcpListener;
use std::time::Duration;

use tower_stampede::RedisState;

use crate::access::{add_documented_user, as_documented_user};
use crate::fleet::{Fleet, builder, until};
use crate::support::Redis;

struct Deployment {
    primary: Redis,
    replica: Redis,
    sentinel: Redis,
}

impl Deployment {
    async fn start() -> Self {
        let primary = Redis::start_with(&["--repl-diskless-sync-delay", "0"]);
        let port = primary.port().to_string();
        let replica = Redis::start_with(&["--replicaof", "127.0.0.1", &port]);
        until("the replica follows", async || replica.cli(&["role"]).contains("connected")).await;
        for redis in [&primary, &replica] {
            add_documented_user(redis);
            redis.cli(&["acl", "setuser", "shop", "+role"]);
        }
        let config = format!(
            "requirepass a+b\n\
             sentinel monitor main 127.0.0.1 {port} 1\n\
             sentinel down-after-milliseconds main 2000\n\
             sentinel failover-timeout main 5000\n"
        );
        let deployment = Self { primary, replica, sentinel: Redis::start_from(&config, &["--sentinel"]) };
        until("the sentinel knows the replica", async || {
            deployment.ask(&["replicas", "main"]).contains("master-link-status\nok")
        })
        .await;
        deployment
    }

    fn ask(&self, words: &[&str]) -> String {
        self.sentinel.cli(&[&["-a", "a+b", "sentinel"], words].concat())
    }

    /// The first sentinel in it is dead.
    fn url(&self, query: &str) -> String {
        let mut dead = Redis::start();
        dead.kill();
        let (dead, live) = (dead.port(), self.sentinel.port());
        as_documented_user(&format!("redis-sentinel://127.0.0.1:{dead}?node=127.0.0.1:{live}&{query}"))
    }

    async fn fleet(&self) -> Fleet {
        let fleet = Fleet::healthy(&self.url("sentinelServiceName=main&sentinelPassword=a+b")).await;
        fleet.works_as_one("/before").await;
        fleet
    }

    async fn fleet_moves_to_the_replica(&self, fleet: &Fleet) {
        let all_subscribed = format!("shop:events\n{}", fleet.nodes.len());
        let moved = async || {
            self.replica.cli(&["role"]).starts_with("master")
                && self.replica.cli(&["pubsub", "numsub", "shop:events"]) == all_subscribed
        };
        fleet.under_traffic(until("every node uses the replica", moved)).await;
        fleet.works_as_one("/after").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fleet_follows_a_failover_from_a_dead_primary() {
    let mut deployment = Deployment::start().await;
    let fleet = deployment.fleet().await;
    deployment.primary.kill();
    deployment.fleet_moves_to_the_replica(&fleet).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fleet_leaves_a_primary_that_has_become_a_replica() {
    let deployment = Deployment::start().await;
    let fleet = deployment.fleet().await;
    let new_port = deployment.replica.port().to_string();
    until("a failover begins", async || deployment.ask(&["failover", "main"]) == "OK").await;
    until("it ends", async || deployment.ask(&["get-master-addr-by-name", "main"]).ends_with(&new_port))
        .await;
    // The sentinel would also close the connections. This way only READONLY tells the nodes.
    deployment.primary.cli(&["replicaof", "127.0.0.1", &new_port]);
    deployment.fleet_moves_to_the_replica(&fleet).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_name_or_password_for_the_sentinel_is_never_healthy() {
    let deployment = Deployment::start().await;
    for query in [
        "sentinelServiceName=other&sentinelPassword=a+b",
        "sentinelServiceName=main&sentinelPassword=hunter2",
    ] {
        let url = deployment.url(query);
        let fleet = Fleet::new(|| builder(&url));
        let problem = fleet.reaches(RedisState::Rejected).await;
        assert!(!problem.contains("hunter2"), "{problem}");
        fleet.works_apart("/shop").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sentinel_that_was_found_is_used_when_those_in_the_url_are_gone() {
    let mut deployment = Deployment::start().await;
    let config =
        format!("requirepass a+b\nsentinel monitor main 127.0.0.1 {} 1\n", deployment.primary.port());
    let found = Redis::start_from(&config, &["--sentinel"]);
    let port = found.port().to_string();
    until("the sentinels meet", async || deployment.ask(&["sentinels", "main"]).contains(&port)).await;
    let fleet = deployment.fleet().await;
    deployment.sentinel.kill();
    deployment.primary.cli(&["client", "kill", "user", "shop"]);
    fleet.works_as_one("/after").await;
}

/// With so long a timeout, waiting for either would outlast the test.
#[tokio::test(flavor = "multi_thread")]
async fn a_silent_sentinel_and_one_that_names_a_silent_primary_delay_nothing() {
    let deployment = Deployment::start().await;
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_port = silent.local_addr().unwrap().port();
    let config = format!("requirepass a+b\nsentinel monitor main 127.0.0.1 {silent_port} 1\n");
    let stale = Redis::start_from(&config, &["--sentinel"]);
    let url = as_documented_user(&format!(
        "redis-sentinel://127.0.0.1:{silent_port}?node=127.0.0.1:{}&node=127.0.0.1:{}&sentinelServiceName=main&sentinelPassword=a+b",
        stale.port(),
        deployment.sentinel.port()
    ));
    let fleet = Fleet::new(|| builder(&url).redis_timeout(Duration::from_secs(600)));
    fleet.reaches(RedisState::Healthy).await;
    fleet.works_as_one("/shop").await;
}
