//! Each route's budget: its cap, its figures, and what a reload does to it.

use std::sync::Arc;

use serde_json::json;
use tempfile::NamedTempFile;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::redis::Redis;
use crate::rig::*;

/// A gateway whose origin holds every path with `held` in it, until the gate is closed.
struct Site {
    gateway: Gateway,
    origin: Origin,
    config: NamedTempFile,
    gate: Arc<Semaphore>,
    visits: JoinSet<Answer>,
}

impl Site {
    async fn start(config: &str, flags: &str) -> Self {
        let gate = Arc::new(Semaphore::new(0));
        let held = gate.clone();
        let origin = Origin::start(move |request| {
            let gate = held.clone();
            async move {
                if request.uri().path().contains("held") {
                    let _closed = gate.acquire().await;
                }
                "page"
            }
        })
        .await;
        let config = file(config);
        let flags = format!("--config {} {flags}", config.path().display());
        let gateway = Gateway::start(&origin.url, &flags).await;
        Self { gateway, origin, config, gate, visits: JoinSet::new() }
    }

    /// Asks for this many different pages, which the origin holds.
    fn crowd(&mut self, prefix: &str, pages: usize) {
        for _ in 0..pages {
            let target = format!("{prefix}/held/{}", self.visits.len());
            self.visits.spawn(send(self.gateway.address, request("GET", &target, &[], "")));
        }
    }

    async fn comes_to(&self, route: &str, fill_limit: u64, queued: u64) {
        until(async || {
            let figures = &self.gateway.stats().await["routes"][route];
            figures["fill_limit"] == fill_limit && figures["queued"] == queued
        })
        .await;
    }

    async fn has_had_calls(&self, calls: usize) {
        until(async || self.origin.calls() >= calls).await;
        assert_eq!(self.origin.calls(), calls);
    }

    async fn serves_everyone(&mut self) {
        self.gate.close();
        for answer in std::mem::take(&mut self.visits).join_all().await {
            assert_eq!(answer.status, 200);
        }
    }
}

#[tokio::test]
async fn a_route_sets_its_own_cap_or_inherits_the_general_one() {
    let config = "max-fills = 2
        [[route]]\nname = 'own'\nprefix = '/own'\nmax-fills = 3
        [[route]]\nname = 'heir'\nprefix = '/heir'";
    let mut site = Site::start(config, "").await;
    for prefix in ["/own", "/heir", "/other"] {
        site.crowd(prefix, 7);
    }
    site.comes_to("own", 3, 4).await;
    site.comes_to("heir", 2, 5).await;
    site.comes_to("default", 2, 5).await;
    site.has_had_calls(3 + 2 + 2).await;
    let metrics = site.gateway.admin("/metrics", &[], "").await.text;
    for series in [r#"stampede_route_fill_limit{route="own"} 3"#, r#"stampede_route_queued{route="own"} 4"#] {
        assert!(metrics.lines().any(|line| line == series), "{series}");
    }
    site.serves_everyone().await;
    site.comes_to("own", 3, 0).await;
}

#[tokio::test]
async fn routes_with_one_name_or_none_do_not_share_a_budget() {
    let config = "[[route]]\nprefix = '/a'\n[[route]]\nprefix = '/b'
        [[route]]\nname = 'shop'\nprefix = '/c'\n[[route]]\nname = 'shop'\nprefix = '/d'";
    let mut site = Site::start(config, "--max-fills 1").await;
    site.crowd("/a", 2);
    site.crowd("/c", 2);
    site.comes_to("default", 1, 1).await;
    site.comes_to("shop", 1, 1).await;
    for target in ["/b", "/d", "/other"] {
        assert_eq!(site.gateway.get(target, &[]).await.status, 200);
    }
    site.comes_to("default", 3, 1).await;
    site.comes_to("shop", 2, 1).await;
    site.serves_everyone().await;
}

#[tokio::test]
async fn a_request_that_gets_no_turn_is_told_to_retry_and_the_fleet_sees_it() {
    let redis = Redis::start();
    let flags = format!("--redis {} --redis-timeout 5s --max-fills 1", redis.url());
    let mut site = Site::start("wait = '200ms'", &flags).await;
    site.crowd("", 1);
    site.has_had_calls(1).await;
    let refused = site.gateway.get("/late", &[]).await;
    assert_eq!(refused.status, 503);
    assert_eq!(refused.headers["retry-after"], "1");
    assert!(refused.cache_status().contains("detail=overloaded"), "{refused:?}");

    let other = Gateway::start(&site.origin.url, &flags).await;
    other.get("/", &[]).await;
    until(async || {
        let route = &other.admin("/fleet", &[], "").await.json()["total"]["routes"]["default"];
        json!([route["fill_limit"], route["queued"], route["refused"]]) == json!([2, 0, 1])
    })
    .await;
    site.serves_everyone().await;
    assert!(!site.origin.has_seen("/late"));
}

#[tokio::test]
async fn a_reload_keeps_the_budget_of_each_route_that_it_does_not_change() {
    let kept = "[[route]]\nname = 'kept'\nprefix = '/kept'\n";
    let changed = "[[route]]\nname = 'changed'\nprefix = '/changed'\n";
    let mut site = Site::start(&format!("{kept}{changed}"), "--max-fills 1").await;
    site.gateway.get("/changed", &[]).await;
    site.crowd("/kept", 1);
    site.crowd("/other", 1);
    site.has_had_calls(3).await;

    let added = "[[route]]\nprefix = '/added'\n";
    std::fs::write(site.config.path(), format!("{added}{changed}max-fills = 2\n{kept}")).unwrap();
    site.gateway.signal("HUP");
    site.gateway.logged("reloaded").await;
    for prefix in ["/kept", "/other", "/changed", "/added"] {
        site.crowd(prefix, 3);
    }
    site.comes_to("kept", 1, 3).await;
    // The old budget counts for as long as a connection from before the reload has the old settings.
    site.comes_to("changed", 1 + 2, 1).await;
    site.comes_to("default", 1 + 1, 3 + 2).await;
    site.has_had_calls(3 + 2 + 1).await;
    site.serves_everyone().await;
    site.comes_to("changed", 2, 0).await;
}
