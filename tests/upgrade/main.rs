//! A gateway of the first release and one of this release, on one Redis. `scripts/test-upgrade` builds and runs it.

#[path = "../gateway/rig.rs"]
#[allow(dead_code, reason = "the gateway's own suite uses the rest")]
mod rig;
#[path = "../support/redis.rs"]
#[allow(dead_code, reason = "other suites use the rest")]
mod server;

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use tokio::sync::{Mutex, watch};

use crate::rig::*;
use crate::server::Redis;

/// The first release's least ACL.
const ACL: &str = "acl setuser shop on >secret ~shop:* &shop:events +eval +evalsha +ping +publish +subscribe +time \
    +del +touch +pexpire +persist +pttl +get +set +getrange +setrange +strlen +hget +hmget +hset +hdel +hlen +hkeys \
    +hscan +zadd +zrem +zcard +zpopmin +zrangebyscore";

/// The old node, and then the new one.
async fn fleet(origin: &Origin) -> (Redis, [Gateway; 2]) {
    let redis = Redis::start();
    redis.cli(&ACL.split_whitespace().collect::<Vec<_>>());
    let url = redis.url().replace("//", "//shop:secret@");
    let flags = format!("--redis {url} --namespace shop --redis-timeout 5s");
    let mut old =
        Command::new(std::env::var("FIRST_RELEASE").expect("FIRST_RELEASE must name that release's gateway"));
    old.args(flags.split_whitespace());
    let nodes = [Gateway::launch(&origin.url, old).await, Gateway::start(&origin.url, &flags).await];
    for node in &nodes {
        until(async || node.stats().await["redis"]["state"] == "healthy").await;
    }
    (redis, nodes)
}

async fn until_waiting(node: &Gateway, requests: u64) {
    until(async || node.stats().await["waiting"] == requests).await;
}

#[tokio::test]
async fn a_small_entry_costs_one_call_whichever_node_leads() {
    let gate = watch::Sender::new(false);
    let open = gate.subscribe();
    let origin = Origin::start(move |_| {
        let mut open = open.clone();
        async move {
            open.wait_for(|open| *open).await.unwrap();
            ([("vary", "accept")], "x".repeat(200_000))
        }
    })
    .await;
    let (_redis, nodes) = fleet(&origin).await;
    for (leader, target) in [(0, "/a"), (1, "/b")] {
        gate.send_replace(false);
        let other = &nodes[1 - leader];
        let waiters = async {
            until(async || origin.calls() == leader + 1).await;
            let release = async {
                until_waiting(other, 9).await;
                gate.send_replace(true);
            };
            tokio::join!(join_all((0..9).map(|_| other.get(target, &[]))), release).0
        };
        let (_, waiters) = tokio::join!(nodes[leader].get(target, &[]), waiters);
        assert!(waiters.iter().all(|answer| answer.text.len() == 200_000));
        assert_eq!(origin.calls(), leader + 1);
    }
}

#[tokio::test]
async fn an_old_node_waits_out_a_new_nodes_stream_and_gets_its_small_entry() {
    let (feed, body) = fed_body();
    let body = Arc::new(Mutex::new(Some(body)));
    let origin = Origin::start(move |_| {
        let body = Arc::clone(&body);
        async move { ([("cache-control", "max-age=60")], body.lock().await.take().unwrap()) }
    })
    .await;
    let (_redis, [old, new]) = fleet(&origin).await;
    put(&feed, "slow ");
    let _leader = open(new.address, request("GET", "/", &[], "")).await;
    let finish = async {
        until_waiting(&old, 1).await;
        put(&feed, "page");
        drop(feed);
    };
    assert_eq!((tokio::join!(old.get("/", &[]), finish).0.text.as_str(), origin.calls()), ("slow page", 1));
}

#[tokio::test]
async fn every_purge_holds_across_versions_for_small_and_large_entries() {
    for length in [10, 1 << 20] {
        let version = Arc::new(AtomicUsize::new(0));
        let current = Arc::clone(&version);
        let origin = Origin::start(move |_| {
            let page = current.load(SeqCst).to_string().repeat(length);
            async move { ([("surrogate-key", "pages")], page) }
        })
        .await;
        let (_redis, nodes) = fleet(&origin).await;
        for (round, purge) in
            [r#"{"path":"/"}"#, r#"{"tag":"pages"}"#].into_iter().cycle().take(5).enumerate()
        {
            let (first, page) = (round % 2, round.to_string().repeat(length));
            for node in [first, 1 - first] {
                until(async || nodes[node].get("/", &[]).await.text == page).await;
            }
            version.fetch_add(1, SeqCst);
            assert_eq!(nodes[round / 2 % 2].admin("/purge", &[], purge).await.status, 200);
        }
        assert!(origin.calls() <= if length == 10 { 5 } else { 10 }, "{} calls", origin.calls());
    }
}
