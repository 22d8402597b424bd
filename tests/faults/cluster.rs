//! Three shards, through a slot migration and the loss of a primary.

use std::time::Instant;

use tower_stampede::RedisState;

use crate::access::{add_documented_user, as_documented_user};
use crate::fleet::{Fleet, builder, until};
use crate::support::redis::{Redis, free_port};

const SHARDS: usize = 3;

/// The primaries come first.
struct Cluster(Vec<Redis>);

impl Cluster {
    async fn start(replicas: usize) -> Self {
        let settings = "cluster-enabled yes\ncluster-node-timeout 3000\nrepl-diskless-sync-delay 0\n";
        let start = |_| Redis::start_from(settings, &["--cluster-port", &free_port().to_string()]);
        let servers: Vec<_> = (0..SHARDS * (1 + replicas)).map(start).collect();
        let addresses: Vec<_> = servers.iter().map(|server| format!("127.0.0.1:{}", server.port())).collect();
        let create =
            format!("--cluster create {} --cluster-replicas {replicas} --cluster-yes", addresses.join(" "));
        servers[0].cli(&create.split(' ').collect::<Vec<_>>());
        for server in &servers {
            add_documented_user(server);
            server.cli(&["acl", "setuser", "shop", "+cluster|slots", "+cluster|info"]);
            until("the cluster forms", async || {
                let role = server.cli(&["role"]);
                server.cli(&["cluster", "info"]).contains("state:ok")
                    && server.cli(&["cluster", "nodes"]).matches("slave").count() == SHARDS * replicas
                    && (role.starts_with("master") || role.contains("connected"))
            })
            .await;
        }
        Self(servers)
    }

    /// It names the first primary alone.
    fn url(&self) -> String {
        as_documented_user(&self.0[0].url().replace("redis:", "redis-cluster:"))
    }

    fn holder_of(&self, key: &str) -> usize {
        self.0.iter().position(|server| server.keys().iter().any(|held| held == key)).unwrap()
    }

    fn keys(&self) -> Vec<String> {
        self.0.iter().flat_map(Redis::keys).collect()
    }

    /// Starts to move the key's slot to the next shard, and returns what completes the move.
    fn begin_migration(&self, key: &str) -> impl FnOnce() {
        let holder = self.holder_of(key);
        let (from, to) = (&self.0[holder], &self.0[(holder + 1) % SHARDS]);
        let (from_id, to_id) = (from.cli(&["cluster", "myid"]), to.cli(&["cluster", "myid"]));
        let slot = from.cli(&["cluster", "keyslot", key]);
        assert_eq!(to.cli(&["cluster", "setslot", &slot, "importing", &from_id]), "OK");
        assert_eq!(from.cli(&["cluster", "setslot", &slot, "migrating", &to_id]), "OK");
        move || {
            for key in from.cli(&["cluster", "getkeysinslot", &slot, "100"]).lines() {
                assert_eq!(
                    from.cli(&["migrate", "127.0.0.1", &to.port().to_string(), key, "0", "20000"]),
                    "OK"
                );
            }
            for server in [to, from].into_iter().chain(&self.0) {
                assert_eq!(server.cli(&["cluster", "setslot", &slot, "node", &to_id]), "OK");
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn entries_spread_over_the_shards_whatever_their_paths_hold() {
    let cluster = Cluster::start(0).await;
    let fleet = Fleet::healthy(&cluster.url()).await;
    for path in (0..20).map(|n| format!("/a{{x}}{n}")).chain(["/a{}b".into(), "/{log}".into()]) {
        assert_eq!(fleet.herd(&path).await, 1, "{path}");
    }
    assert!(cluster.0.iter().all(|shard| shard.keys().iter().any(|key| key.ends_with(":records"))));
    fleet.works_as_one("/purged").await;

    let elsewhere = &cluster.0[(cluster.holder_of("shop:{log}:head") + 1) % SHARDS];
    let problem = Fleet::new(|| builder(&elsewhere.url())).reaches(RedisState::Rejected).await;
    assert!(problem.contains("redis-cluster://"), "{problem}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migrating_slot_affects_only_its_own_keys_and_only_while_it_moves() {
    let cluster = Cluster::start(0).await;
    let writer = Fleet::healthy(&cluster.url()).await;
    assert_eq!(writer.herd("/moving").await, 1);
    let key = cluster.keys().into_iter().find(|key| key.ends_with(":records")).unwrap();
    let (during, after) = (Fleet::healthy(&cluster.url()).await, Fleet::healthy(&cluster.url()).await);

    let complete = cluster.begin_migration(&key);
    // With a damaged record a script finds some of its keys (TRYAGAIN), and with no record none (ASK).
    for damage in [&["hset", &key, "main", "damaged"][..], &["del", &key]] {
        cluster.0[cluster.holder_of(&key)].cli(damage);
        let fleet = Fleet::healthy(&cluster.url()).await;
        fleet.works_apart("/moving").await;
        assert!(fleet.nodes.iter().all(|node| node.stats().redis.state == RedisState::Healthy));
        assert_eq!(fleet.herd(&format!("/other/{}", damage[0])).await, 1);
    }
    complete();
    // Both fleets still hold the old slot map.
    assert_eq!((during.herd("/moving").await, after.herd("/moving").await), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_purge_log_moves_to_another_shard_with_its_epoch() {
    let cluster = Cluster::start(0).await;
    let fleet = Fleet::healthy(&cluster.url()).await;
    fleet.works_as_one("/before").await;
    let complete = cluster.begin_migration("shop:{log}:head");
    assert_eq!(fleet.herd("/during").await, 1);
    complete();
    fleet.works_as_one("/after").await;
    assert_eq!(fleet.get(&builder(&cluster.url()).build().unwrap(), "/during").await, "/during v2");
}

/// Prints the figures of `docs/failures.md`.
async fn lose_the_primary_in_the_url(how: &str, lose: fn(&mut Redis)) {
    let mut cluster = Cluster::start(1).await;
    let fleet = Fleet::healthy(&cluster.url()).await;
    fleet.works_as_one("/before").await;
    lose(&mut cluster.0[0]);
    let lost = Instant::now();

    let outage = async {
        fleet.reaches(RedisState::Down).await;
        let down = lost.elapsed();
        let is_primary = |server: &Redis| server.cli(&["role"]).starts_with("master");
        until("a replica takes over", async || cluster.0[SHARDS..].iter().any(is_primary)).await;
        let promoted = lost.elapsed();
        fleet.recovers().await;
        println!(
            "{how}: down after {down:.2?}, promoted after {promoted:.2?}, back after {:.2?}",
            lost.elapsed()
        );
    };
    fleet.under_traffic(outage).await;
    for round in 0..6 {
        fleet.works_as_one(&format!("/after/{round}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fleet_outlives_a_killed_primary() {
    lose_the_primary_in_the_url("killed", Redis::kill).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fleet_outlives_a_frozen_primary() {
    lose_the_primary_in_the_url("frozen", |primary| primary.freeze()).await;
}
