//! Which requests count as the same.

use http::HeaderValue;
use http::request::Parts;
use tower_stampede::{CacheLayer, Reason};

use crate::support::{Call, Store, on_both_stores};

/// Sends each target with its headers, and checks which call to the origin answers it.
async fn check(store: Store, configure: fn(CacheLayer) -> CacheLayer, steps: &[(&str, &str, usize)]) {
    let site = store.site_with(configure, |call: &Call| call.versioned("")).await;
    for (target, lines, call) in steps {
        let answer = site.send(&format!("GET {target}"), lines).await;
        assert_eq!(answer.page(), format!("v{call}"), "{target} {lines}");
    }
}

fn account(head: &Parts) -> Option<HeaderValue> {
    head.headers.get("x-account").cloned()
}

async fn every_part_of_the_url_counts_as_sent(store: Store) {
    let targets = ["/a", "/a/", "/A", "/%61", "/a?", "/a?x=1", "/a%3Fx=1", "/a?x=1&y=2", "/a?y=2&x=1"];
    let hosts = ["host: a.test", "host: a.test:81", "x-forwarded-host: a.test", "x-forwarded-proto: https"];
    let requests = targets.map(|target| (target, "")).into_iter().chain(hosts.map(|lines| ("/a", lines)));
    let steps = Vec::from_iter(requests.zip(1..).map(|((target, lines), call)| (target, lines, call)));
    check(store, |layer| layer, &steps.repeat(2)).await;
}

async fn http_1_and_2_share_an_entry(store: Store) {
    let steps = [("/a", "host: a.test", 1), ("http://a.test/a", "", 1), ("https://a.test/a", "", 2)];
    check(store, |layer| layer, &steps).await;
}

async fn the_host_can_be_dropped(store: Store) {
    let steps = [("/a", "host: a:1", 1), ("/a", "host: b:2", 1), ("http://c/a", "", 1), ("/b", "", 2)];
    check(store, |layer| layer.ignore_host(true), &steps).await;
}

async fn query_parameters_can_be_dropped(store: Store) {
    let steps = [("/?utm_a=1", "", 1), ("/", "", 1), ("/?id=1&utm_b=2", "", 2), ("/?id=1", "", 2)];
    check(store, |layer| layer.ignore_query_params(["utm_*"]), &steps).await;
}

async fn query_parameters_can_be_picked(store: Store) {
    let steps = [("/?id=1&x=1", "", 1), ("/?y=2&id=1", "", 1), ("/?id=2", "", 2), ("/?x=1;id=1", "", 3)];
    check(store, |layer| layer.only_query_params(["id"]), &steps).await;
}

async fn a_partition_keeps_the_rule_on_credentials(store: Store) {
    let (a, member) = ("x-account: a", "x-account: a\ncookie: s=1");
    let steps = [(a, 1), ("x-account: b", 2), ("x-account: ", 3), ("", 4), (member, 5), (member, 6), (a, 1)];
    check(store, |layer| layer.partition_by(account), &steps.map(|(lines, call)| ("/", lines, call))).await;
}

async fn a_partition_by_user_caches_each_users_pages(store: Store) {
    let (a, b, unknown) = ("x-account: a\ncookie: s=1", "x-account: b\ncookie: s=2", "cookie: s=3");
    let steps = [(a, 1), (b, 2), (unknown, 3), (unknown, 4), ("", 5), (a, 1), (b, 2), (unknown, 6)];
    check(store, |layer| layer.partition_by_user(account), &steps.map(|(lines, call)| ("/", lines, call)))
        .await;
}

async fn an_overlong_key_bypasses_the_cache(store: Store) {
    let site = store.site(|call: &Call| call.versioned("")).await;
    let answer = site.send(&format!("GET /{}", "a".repeat(17 << 10)), "").await;
    assert_eq!((answer.page(), answer.why()), ("v1", Some(Reason::KeyTooLong)));
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn a_uri_that_middleware_rewrites_counts_as_rewritten() {
    use axum::extract::Request;

    let add_region = |mut request: Request| {
        *request.uri_mut() =
            format!("/?region={}", request.headers()["x-region"].to_str().unwrap()).parse().unwrap();
        request
    };
    let app = axum::Router::new()
        .route("/", axum::routing::get(async |uri: http::Uri| uri.to_string()))
        .layer(CacheLayer::new(&tower_stampede::Cache::in_memory()))
        .layer(tower::util::MapRequestLayer::new(add_region));
    for region in ["eu", "us"] {
        let answer =
            crate::support::send(app.clone(), crate::support::get("/").header("x-region", region)).await;
        assert_eq!(answer.page(), format!("/?region={region}"));
    }
}

on_both_stores!(
    every_part_of_the_url_counts_as_sent,
    http_1_and_2_share_an_entry,
    the_host_can_be_dropped,
    query_parameters_can_be_dropped,
    query_parameters_can_be_picked,
    a_partition_keeps_the_rule_on_credentials,
    a_partition_by_user_caches_each_users_pages,
    an_overlong_key_bypasses_the_cache,
);
