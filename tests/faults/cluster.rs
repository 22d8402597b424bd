//! Three shards, through a slot migration and the loss of a primary.

use std::time::{Duration, Instant};

use tower_stampede::{Purge, RedisState};

use crate::access::{add_documented_user, as_documented_user};
use crate::fleet::{Fleet, builder, until};
use crate::support::redis::{Redis, free_port};

const SHARDS: usize = 3;

/// The primaries come first.
struct Cluster(Vec<Redis>);

impl Cluster {
    async fn start(replicas: usize) -> Self {
        Self::start_at("127.0.0.1", replicas).await
    }

    /// The nodes know each other, and announce themselves, by this address.
    async fn start_at(ip: &str, replicas: usize) -> Self {
        let settings = "cluster-enabled yes\ncluster-node-timeout 3000\nrepl-diskless-sync-delay 0\n";
        let bind: &[_] = if ip == "::1" { &["--bind", ip, "127.0.0.1"] } else { &[] };
        let start =
            |_| Redis::start_from(settings, &[&["--cluster-port", &free_port().to_string()], bind].concat());
        let servers: Vec<_> = (0..SHARDS * (1 + replicas)).map(start).collect();
        let addresses: Vec<_> = servers.iter().map(|server| format!("{ip}:{}", server.port())).collect();
        let create =
            format!("--cluster create {} --cluster-replicas {replicas} --cluster-yes", addresses.join(" "));
        servers[0].cli(&create.split(' ').collect::<Vec<_>>());
        for server in &servers {
            add_documented_user(server);
            server.cli(&["acl", "setuser", "shop", "+cluster|slots"]);
            until("the cluster forms", async || {
                let role = server.cli(&["role"]);
                // A server can know a peer by hearsay, and a message is lost until both have links to each other.
                let links = server.cli(&["cluster", "links"]).matches("direction").count();
                server.cli(&["cluster", "info"]).contains("state:ok")
                    && links == 2 * (servers.len() - 1)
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

    /// For each shard, paths that it holds and that nothing has filled yet.
    async fn paths_by_shard(&self) -> Vec<Vec<String>> {
        let scout = Fleet::healthy(&self.url()).await;
        let mut paths = vec![Vec::new(); SHARDS];
        for path in (0..).map(|n| format!("/page/{n}")) {
            scout.get(&scout.nodes[0], &path).await;
            let is_records = |key: &String| key.ends_with(":records");
            until("it is stored", async || self.keys().iter().any(is_records)).await;
            let key = self.keys().into_iter().find(is_records).unwrap();
            let holder = self.holder_of(&key);
            self.0[holder].cli(&["del", &key]);
            paths[holder].push(path);
            if paths.iter().all(|paths| paths.len() >= 3) {
                break;
            }
        }
        paths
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
    // Purges cannot be read while only some of the log's keys are there.
    assert!(fleet.reaches(RedisState::Degraded).await.contains("sync.lua keeps failing"));
    complete();
    fleet.works_as_one("/after").await;
    assert_eq!(fleet.get(&builder(&cluster.url()).build().unwrap(), "/during").await, "/during v2");
}

/// Loses each shard but the log's in turn.
async fn the_other_shards_go_on(lose: fn(&mut Redis), bring_back: fn(&mut Redis)) {
    let mut cluster = Cluster::start(0).await;
    for shard in &cluster.0 {
        shard.cli(&["config", "set", "cluster-require-full-coverage", "no"]);
        // The setting and the user must outlast a restart.
        shard.cli(&["config", "rewrite"]);
    }
    let mut paths = cluster.paths_by_shard().await;
    let fleet = Fleet::healthy(&cluster.url()).await;
    let log = cluster.holder_of("shop:{log}:head");
    for (lost, spared) in [((log + 1) % SHARDS, (log + 2) % SHARDS), ((log + 2) % SHARDS, (log + 1) % SHARDS)]
    {
        lose(&mut cluster.0[lost]);
        fleet.works_apart(&paths[lost].pop().unwrap()).await;
        let problem = fleet.reaches(RedisState::Degraded).await;
        assert!(problem.starts_with(&format!("127.0.0.1:{}: ", cluster.0[lost].port())), "{problem}");
        for shard in [log, spared] {
            fleet.shares_and_purges(&paths[shard].pop().unwrap()).await;
        }
        bring_back(&mut cluster.0[lost]);
        fleet.works_as_one(&paths[lost].pop().unwrap()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_shard_affects_only_its_own_keys() {
    the_other_shards_go_on(Redis::kill, Redis::restart).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_shard_affects_only_its_own_keys() {
    the_other_shards_go_on(|shard| shard.freeze(), |shard| shard.thaw()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_shard_hides_no_failure_of_another() {
    let cluster = Cluster::start(0).await;
    let paths = cluster.paths_by_shard().await;
    let fleet = Fleet::healthy(&cluster.url()).await;
    cluster.0[0].cli(&["config", "set", "cluster-require-full-coverage", "no", "maxmemory", "1"]);
    fleet.works_apart(&paths[0][0]).await;
    cluster.0[1].freeze();
    fleet.herd(&paths[1][0]).await;
    let frozen = format!(":{}: Redis does not answer", cluster.0[1].port());
    until("both are named", async || {
        let problem = fleet.nodes[0].stats().redis.problem.unwrap_or_default();
        problem.contains("OOM") && problem.contains(&frozen)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_planned_failover_is_followed_over_ipv6() {
    let cluster = Cluster::start_at("::1", 1).await;
    assert!(cluster.0[0].cli(&["cluster", "slots"]).contains("::1"));
    let fleet = Fleet::healthy(&cluster.url().replace("127.0.0.1", "[::1]")).await;
    fleet.works_as_one("/before").await;
    for replica in &cluster.0[SHARDS..] {
        assert_eq!(replica.cli(&["cluster", "failover"]), "OK");
        until("the replica takes over", async || replica.cli(&["role"]).starts_with("master")).await;
    }
    for round in 0..9 {
        fleet.works_as_one(&format!("/after/{round}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_subscription_leaves_a_shard_that_dies() {
    let mut cluster = Cluster::start(0).await;
    for shard in &cluster.0 {
        shard.cli(&["config", "set", "cluster-require-full-coverage", "no"]);
    }
    let node = builder(&cluster.url()).build().unwrap();
    until("it is healthy", async || node.stats().redis.state == RedisState::Healthy).await;
    let listens = |shard: &Redis| shard.cli(&["pubsub", "numsub", "shop:events"]).ends_with("\n1");
    assert_eq!(cluster.0.iter().filter(|shard| listens(shard)).count(), 1);
    cluster.0.remove(cluster.0.iter().position(listens).unwrap());
    until("another shard has it", async || cluster.0.iter().any(listens)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn subscriptions_spread_over_the_shards_and_each_gets_purges_with_no_sync() {
    let cluster = Cluster::start(0).await;
    let mut fleet = Fleet::healthy(&cluster.url()).await;
    let listens = |shard: &Redis| !shard.cli(&["pubsub", "numsub", "shop:events"]).ends_with("\n0");
    while !cluster.0.iter().all(listens) {
        assert!(fleet.nodes.len() < 60, "a shard has no subscription");
        fleet.nodes.push(builder(&cluster.url()).build().unwrap());
        fleet.recovers().await;
    }
    for node in &fleet.nodes {
        assert_eq!(fleet.get(node, "/pushed").await, "/pushed v1");
    }

    // A user of its own purges, while the fleet can read nothing of the log.
    let log = &cluster.0[cluster.holder_of("shop:{log}:head")];
    let writer = builder(&cluster.0[0].url().replace("redis:", "redis-cluster:")).build().unwrap();
    until("the writer is connected", async || writer.ready().await.is_ok()).await;
    fleet.change_origin();
    let began = Instant::now();
    assert_eq!(log.cli(&["acl", "setuser", "shop", "-evalsha", "-eval", "-hmget"]), "OK");
    writer.purge(Purge::path("/pushed")).await.unwrap();
    for node in &fleet.nodes {
        until("the push arrives", async || fleet.get(node, "/pushed").await == "/pushed v2").await;
    }
    assert!(began.elapsed() < Duration::from_secs(3), "the nodes only stopped trusting their entries");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failover_of_the_logs_shard_that_loses_a_purge_revives_nothing() {
    let mut cluster = Cluster::start(1).await;
    let fleet = Fleet::healthy(&cluster.url()).await;
    let log = cluster.holder_of("shop:{log}:head");
    let port = cluster.0[log].port().to_string();
    let follows_log = |server: &Redis| server.cli(&["role"]).lines().nth(2) == Some(&port);
    let replica = SHARDS + cluster.0[SHARDS..].iter().position(follows_log).unwrap();
    // So many pages that some lie on the other shards, which lose nothing.
    let paths: Vec<_> = (0..12).map(|n| format!("/shop/{n}")).collect();
    for path in &paths {
        assert_eq!(fleet.herd(path).await, 1);
    }
    until("the replica has the log", async || cluster.0[replica].keys().contains(&"shop:{log}:head".into()))
        .await;

    // The replica cannot log in again, so it hears nothing more.
    cluster.0[replica].cli(&["config", "set", "masteruser", "nobody", "masterauth", "wrong"]);
    assert_eq!(cluster.0[log].cli(&["client", "kill", "type", "replica"]), "1");
    fleet.change_origin();
    fleet.nodes[0].purge(Purge::prefix("/shop/")).await.unwrap();
    let sequence_on =
        |server: &Redis| server.cli_with_input(&[], b"readonly\nhget shop:{log}:head sequence\n");
    assert!(sequence_on(&cluster.0[log]).trim().ends_with("\n1"));
    assert!(sequence_on(&cluster.0[replica]).trim().ends_with("\n0"), "the replica has the purge");
    cluster.0[log].kill();
    assert_eq!(cluster.0[replica].cli(&["cluster", "failover", "takeover"]), "OK");

    let url = as_documented_user(&cluster.0[replica].url().replace("redis:", "redis-cluster:"));
    let newcomer = builder(&url).build().unwrap();
    until("the log can be read again", async || newcomer.ready().await.is_ok()).await;
    for node in [&newcomer].into_iter().chain(&fleet.nodes) {
        until("the node has read the log", async || node.ready().await.is_ok()).await;
        for path in &paths {
            assert_eq!(fleet.get(node, path).await, fleet.current_body(path));
        }
    }
    fleet.works_as_one("/after").await;
}

/// Prints how long the fleet takes to notice the loss, and to come back.
async fn lose_the_primary_in_the_url(how: &str, lose: fn(&mut Redis)) {
    let mut cluster = Cluster::start(1).await;
    let fleet = Fleet::healthy(&cluster.url()).await;
    fleet.works_as_one("/before").await;
    lose(&mut cluster.0[0]);
    let lost = Instant::now();

    let outage = async {
        fleet.reaches(RedisState::Degraded).await;
        let down = lost.elapsed();
        let is_primary = |server: &Redis| server.cli(&["role"]).starts_with("master");
        until("a replica takes over", async || cluster.0[SHARDS..].iter().any(is_primary)).await;
        let promoted = lost.elapsed();
        fleet.recovers().await;
        println!(
            "{how}: noticed after {down:.2?}, promoted after {promoted:.2?}, back after {:.2?}",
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
