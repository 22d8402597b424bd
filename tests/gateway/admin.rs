//! The admin port.

use serde_json::json;

use crate::redis::Redis;
use crate::rig::*;

const ALL: &str = r#"{"all":true}"#;

async fn with_one_entry(flags: &str) -> (Origin, Gateway) {
    let origin = Origin::start(async |_| ([("surrogate-key", "shops")], "shop")).await;
    let gateway = Gateway::start(&origin.url, flags).await;
    gateway.get("/shops/1", &[]).await;
    (origin, gateway)
}

#[tokio::test]
async fn each_kind_of_purge_works_as_curl_sends_it() {
    let (_origin, gateway) = with_one_entry("").await;
    let form = [("content-type", "application/x-www-form-urlencoded")];
    for (order, hit) in [
        (r#"{"path":"/shops/2"}"#, true),
        (r#"{"path":"/shops/1"}"#, false),
        (r#"{"prefix":"/shops/"}"#, false),
        (r#"{"tag":"shops"}"#, false),
        ("\u{feff} {\"all\":true}\r\n", false),
    ] {
        assert_eq!(gateway.admin("/purge", &form, order).await.status, 200);
        assert_eq!(gateway.get("/shops/1", &[]).await.is_hit(), hit, "{order}");
    }
}

#[tokio::test]
async fn a_malformed_order_is_400_and_changes_nothing() {
    let (origin, gateway) = with_one_entry("").await;
    for (route, order, fault) in [
        ("/purge", "{}", "exactly one"),
        ("/purge", r#"{"all":true,"tag":"shops"}"#, "exactly one"),
        ("/purge", r#"{"all":false}"#, "only be true"),
        ("/purge", r#"{"all":true,"sofft":true}"#, "sofft"),
        ("/purge", r#"{"all":true,"soft":"yes"}"#, "soft"),
        ("/purge", r#"{"path":"/a","path":"/shops/1"}"#, "duplicate"),
        ("/purge", r#"{"all":true} x"#, "trailing"),
        ("/purge", r#"{"prefix":""}"#, "prefix"),
        ("/purge", r#"{"path":"shops/1"}"#, "path"),
        ("/purge", "[null,null,null,true]", "not a JSON object"),
        ("/warm", r#"{"url":"http://shop.test/"}"#, "`url`"),
        ("/warm", r#"{"urls":["http://shop.test/a","/b"]}"#, "urls[1]"),
        ("/warm", r#"{"urls":["http://shop.test/a"],"concurrency":0}"#, "concurrency"),
        ("/warm", r#"{"urls":["http://shop.test/a"],"headers":{"Host":"b"}}"#, "Host"),
    ] {
        let answer = gateway.admin(route, &[], order).await;
        assert!(answer.status == 400 && answer.text.contains(fault), "{order}: {answer:?}");
    }
    let oversize = format!("{ALL}{}", " ".repeat((1 << 20) + 1 - ALL.len()));
    assert_eq!(gateway.admin("/purge", &[], &oversize).await.status, 413);
    assert_eq!(gateway.admin("/purge", &[], "").await.status, 405);
    assert!(gateway.admin("/purge", &[], r#"{"path":"/a /b"}"#).await.text.contains("several paths"));
    assert!(gateway.get("/shops/1", &[]).await.is_hit());
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn a_purge_that_redis_cannot_be_told_of_is_503() {
    let redis = Redis::start();
    let (_origin, gateway) = with_one_entry(&format!("--redis {}", redis.url())).await;
    redis.freeze();
    assert_eq!(gateway.admin("/purge", &[], ALL).await.status, 503);
    assert_eq!(gateway.admin("/healthz", &[], "").await.status, 200);
}

#[tokio::test]
async fn another_site_cannot_use_a_visitors_browser() {
    let (_origin, gateway) = with_one_entry("").await;
    let rebound =
        [("host", "other.test"), ("origin", "http://other.test"), ("sec-fetch-site", "same-origin")];
    for headers in [
        &[("origin", "http://other.test")][..],
        &[("origin", "null")],
        &[("origin", "http://127.0.0.1:1")],
        &[("sec-fetch-site", "same-site")],
        &rebound,
    ] {
        assert_eq!(gateway.admin("/purge", headers, ALL).await.status, 403, "{headers:?}");
    }
    assert_eq!(gateway.admin("/stats", &rebound[..1], "").await.status, 403);
    assert!(gateway.get("/shops/1", &[]).await.is_hit());
    let own = [("host", "localhost:9090"), ("origin", "http://localhost:9090")];
    assert_eq!(gateway.admin("/purge", &own, ALL).await.status, 200);
}

#[tokio::test]
async fn a_token_guards_all_but_the_page_and_the_probe() {
    let (_origin, gateway) = with_one_entry("--admin-token secret").await;
    for (route, body) in [("/purge", ALL), ("/warm", r#"{"urls":[]}"#), ("/stats", ""), ("/metrics", "")] {
        for (header, status) in
            [("", 401), ("Bearer secre", 401), ("Basic secret", 401), ("bearer secret", 200)]
        {
            let headers = [("authorization", header), ("host", "node.test")];
            assert_eq!(gateway.admin(route, &headers, body).await.status, status, "{route} {header}");
        }
    }
    for route in ["/", "/healthz"] {
        assert_eq!(gateway.admin(route, &[], "").await.status, 200);
    }
}

#[tokio::test]
async fn a_warmed_url_is_a_hit_for_the_client_that_opens_it() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--warmed-only").await;
    let cases: [(_, _, &[(&str, &str)]); 6] = [
        ("http://shop.test", "/", &[]),
        ("HTTP://Shop.Test:80/a?b={'c'}#top", "/a?b={'c'}", &[]),
        ("http://shop.test:8080?b", "/?b", &[("host", "shop.test:8080")]),
        ("http://shop.test/café", "/caf%C3%A9", &[]),
        ("http://shop.test/h2", "http://shop.test/h2", &[]),
        (
            "https://shop.test/tls",
            "/tls",
            &[("x-forwarded-proto", "https"), ("x-forwarded-host", "shop.test")],
        ),
    ];
    let order = json!({ "urls": cases.map(|(url, ..)| url) }).to_string();
    let report = gateway.admin("/warm", &[], &order).await.json();
    assert_eq!(
        report["results"][0],
        json!({ "url": "http://shop.test", "cached": true, "outcome": "stored" })
    );
    for (url, target, headers) in cases {
        assert!(gateway.get(target, headers).await.is_hit(), "{url}");
    }
    assert_eq!(gateway.get("/never", &[]).await.status, 404);
    assert_eq!(origin.calls(), cases.len());
}

#[tokio::test]
async fn a_warm_up_calls_only_the_upstream() {
    let origin = Origin::plain().await;
    let bystander = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "").await;
    gateway.admin("/warm", &[], &json!({ "urls": [bystander.url] }).to_string()).await;
    assert_eq!((origin.calls(), bystander.calls()), (1, 0));
}

#[tokio::test]
async fn the_figures_match_the_traffic() {
    let (_origin, gateway) = with_one_entry("").await;
    gateway.get("/shops/1", &[]).await;
    gateway.get("/shops/1", &[]).await;
    assert_eq!(send(gateway.address, request("POST", "/purge", &[], ALL)).await.text, "shop");
    let stats = gateway.stats().await;
    for (name, count) in [("requests", 4), ("hits", 2), ("misses", 1), ("collapsed", 0), ("origin_calls", 2)]
    {
        assert_eq!(stats[name], count, "{name}");
    }
    assert_eq!(stats["bypasses_by_reason"], json!({ "method": 1 }));
    let metrics = gateway.admin("/metrics", &[], "").await.text;
    for line in [
        "# TYPE stampede_requests_total counter",
        "stampede_requests_total 4",
        "stampede_bypasses_total{reason=\"method\"} 1",
        "stampede_fill_seconds_count 1",
        "stampede_redis_state{state=\"unused\"} 1",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in:\n{metrics}");
    }
}

#[tokio::test]
async fn the_page_runs_only_its_own_script() {
    let (_origin, gateway) = with_one_entry("").await;
    let page = gateway.admin("/", &[], "").await;
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    let nonce = policy.split("script-src 'nonce-").nth(1).unwrap().split('\'').next().unwrap();
    assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
    assert_eq!(page.text.matches(&format!("nonce=\"{nonce}\"")).count(), 2);
    assert!(!gateway.admin("/", &[], "").await.text.contains(nonce));
}

#[tokio::test]
async fn nothing_that_an_order_repeats_is_dropped_in_silence() {
    let (origin, gateway) = with_one_entry("").await;
    for (route, order) in [
        ("/purge", r#"{"tag": "a", "tag": "b"}"#),
        ("/purge", r#"{"tag": "a"}&{"tag": "b"}"#),
        ("/warm", r#"{"urls": ["http://shop.test/a"], "urls": []}"#),
    ] {
        assert_eq!(gateway.admin(route, &[], order).await.status, 400, "{order}");
    }
    let order = r#"{"urls": ["http://shop.test/a"], "headers": {"X-A": "1", "x-a": "2", "X-A": "3"}}"#;
    assert_eq!(gateway.admin("/warm", &[], order).await.json()["cached"], 1);
    assert_eq!(origin.last().headers.get_all("x-a").iter().collect::<Vec<_>>(), ["1", "2", "3"]);
}
