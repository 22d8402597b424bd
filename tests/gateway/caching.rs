//! Settings reach the cache, and each route has its own.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::Semaphore;

use crate::redis::Redis;
use crate::rig::*;

#[tokio::test]
async fn a_herd_over_two_nodes_makes_one_origin_call() {
    let gate = Arc::new(Semaphore::new(0));
    let held = gate.clone();
    let origin = Origin::start(move |_| {
        let held = held.clone();
        async move { held.acquire().await.map(|_| "shop").unwrap() }
    })
    .await;
    let redis = Redis::start();
    let flags = format!("--redis {} --redis-timeout 10s", redis.url());
    let nodes = [Gateway::start(&origin.url, &flags).await, Gateway::start(&origin.url, &flags).await];
    for node in &nodes {
        until(async || node.stats().await["redis"]["state"] == "healthy").await;
    }
    let release = async {
        for node in &nodes {
            until(async || node.stats().await["waiting"].as_u64() >= Some(19)).await;
        }
        gate.add_permits(1);
    };
    let (answers, ()) = tokio::join!(join_all((0..40).map(|i| nodes[i % 2].get("/", &[]))), release);
    assert!(answers.iter().all(|answer| answer.text == "shop"));
    assert_eq!(origin.calls(), 1);
}

type Call<'a> = (&'a str, &'a [(&'a str, &'a str)]);

async fn second_is_a_hit(flags: &str, first: Call<'_>, second: Call<'_>) -> bool {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, flags).await;
    gateway.get(first.0, first.1).await;
    gateway.get(second.0, second.1).await.is_hit()
}

#[tokio::test]
async fn each_sharing_flag_changes_who_gets_a_hit() {
    let plain: Call = ("/a", &[]);
    let cases: [(&str, Call, bool); 11] = [
        ("--ignore-host", ("/a", &[("host", "other.test")]), true),
        ("--ignore-query-param utm_*", ("/a?utm_source=x", &[]), true),
        ("--only-query-param id", ("/a?other=1", &[]), true),
        ("--identity-cookie session", ("/a", &[("cookie", "theme=dark")]), true),
        ("--ignore-credentials", ("/a", &[("authorization", "x")]), true),
        ("--credential-header x-request-id", ("/a", &[("x-request-id", "1")]), false),
        ("--partition-header referer", ("/a", &[("referer", "")]), false),
        ("--honor-client-no-cache", ("/a", &[("cache-control", "no-cache")]), false),
        ("--bypass", plain, false),
        ("--ttl 0s", plain, false),
        ("--max-body 1", plain, false),
    ];
    for (flags, second, hit) in cases {
        assert_eq!(second_is_a_hit(flags, plain, second).await, hit, "with {flags}");
        assert_eq!(second_is_a_hit("", plain, second).await, !hit, "without {flags}");
    }
}

#[tokio::test]
async fn a_write_purges_its_path_unless_that_is_turned_off() {
    for (flags, hit) in [("", false), ("--purge-on-write=false", true)] {
        let origin = Origin::plain().await;
        let gateway = Gateway::start(&origin.url, flags).await;
        gateway.get("/a", &[]).await;
        send(gateway.address, request("PUT", "/a", &[], "new")).await;
        assert_eq!(gateway.get("/a", &[]).await.is_hit(), hit, "{flags}");
    }
}

/// The lifetime that a target gets, in whole hours.
pub async fn hours(gateway: &Gateway, target: &str) -> u64 {
    gateway.get(target, &[]).await;
    let hit = gateway.get(target, &[]).await;
    let ttl = hit.cache_status().split("ttl=").nth(1).unwrap().split(';').next().unwrap();
    ttl.parse::<u64>().unwrap().div_ceil(3600)
}

#[tokio::test]
async fn the_most_specific_route_applies_and_inherits_the_rest() {
    let config = file(
        "[[route]]\nprefix = '/shops'\nttl = '2h'\n\
         [[route]]\nprefix = '/shops/1/'\nttl = '3h'\n\
         [[route]]\npath = '/shops/1'\n",
    );
    let origin = Origin::plain().await;
    let flags = format!("--config {} --ttl 1h --jitter 0 --ignore-query-param a,b", config.path().display());
    let gateway = Gateway::start(&origin.url, &flags).await;
    for (target, expected) in [("/shops-old", 1), ("/shops/2", 2), ("/shops/1/items", 3), ("/shops/1", 1)] {
        assert_eq!(hours(&gateway, target).await, expected, "{target}");
    }
    assert!(gateway.get("/shops/2?a=1&b=2", &[]).await.is_hit());
}

#[tokio::test]
async fn a_strict_route_covers_other_spellings_of_its_paths() {
    let config = file("[[route]]\nprefix = '/account'\nbypass = true\n");
    let flags = format!("--config {}", config.path().display());
    for (target, shared) in [("/Accounting", true), ("/%61ccount/me", false), ("//Account/me", false)] {
        assert_eq!(second_is_a_hit(&flags, (target, &[]), (target, &[])).await, shared, "{target}");
    }
}

#[tokio::test]
async fn a_lax_route_does_not_cover_a_path_that_climbs_out_of_it() {
    let config = file("[[route]]\nprefix = '/static'\nignore-credentials = true\n");
    let flags = format!("--config {}", config.path().display());
    for (target, shared) in [("/static/app.css", true), ("/static/..%2Faccount", false)] {
        assert_eq!(second_is_a_hit(&flags, (target, &[("cookie", "user=1")]), (target, &[])).await, shared);
    }
}

#[tokio::test]
async fn the_login_file_is_read_again_when_redis_rejects_it() {
    let origin = Origin::plain().await;
    let redis = Redis::start();
    redis.cli(&["acl", "setuser", "shop", "on", ">second-secret", "~*", "&*", "+@all"]);
    let login = file("shop\nfirst-secret\n");
    let flags = format!("--redis {} --redis-login {}", redis.url(), login.path().display());
    let node = Gateway::start(&origin.url, &flags).await;
    until(async || node.stats().await["redis"]["state"] == "rejected").await;
    std::fs::write(login.path(), "shop\r\nsecond-secret\r\n").unwrap();
    until(async || node.stats().await["redis"]["state"] == "healthy").await;
    assert!(!node.log().contains("-secret"));
}

#[tokio::test]
async fn a_soft_timeout_answers_with_the_old_page_and_lets_the_fill_finish() {
    let gate = Arc::new(Semaphore::new(0));
    let held = gate.clone();
    let origin = Origin::start(move |request| {
        let held = held.clone();
        async move {
            if request.headers().contains_key("x-request-id") {
                return ([("cache-control", "max-age=1")], "old");
            }
            let _open = held.acquire().await;
            ([("cache-control", "max-age=60")], "new")
        }
    })
    .await;
    let config = file("[[route]]\npath = '/patient'\nsoft-timeout = 0");
    let flags = format!("--soft-timeout 20ms --stale-if-error 1h --config {}", config.path().display());
    let gateway = Gateway::start(&origin.url, &flags).await;
    for path in ["/hasty", "/patient"] {
        assert_eq!(gateway.get(path, &[("x-request-id", "first")]).await.text, "old");
    }
    let last_stored = "/entry?url=http://shop.test/patient";
    until(async || gateway.admin(last_stored, &[], "").await.json()["state"] != "fresh").await;

    let patient = tokio::spawn(send(gateway.address, request("GET", "/patient", &[], "")));
    until(async || origin.calls() == 3).await;
    assert_eq!(gateway.get("/hasty", &[]).await.text, "old");

    gate.add_permits(1);
    assert_eq!(patient.await.unwrap().text, "new");
    until(async || gateway.get("/hasty", &[]).await.text == "new").await;
    assert_eq!(origin.calls(), 4);
}
