//! `--shadow` and `--verify`.

use axum::body::Body;
use futures_util::stream;
use http::{Request, Version};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::redis::Redis;
use crate::rig::*;
use crate::settings::refusal;

const CHECK: &str = "--check --upstream http://127.0.0.1:3000";

async fn report(gateway: &Gateway) -> Value {
    gateway.admin("/checks", &[], "").await.json()
}

/// The report, once it takes in this many requests in shadow mode.
async fn report_of(gateway: &Gateway, requests: u64) -> Value {
    until(async || report(gateway).await["requests"] == requests).await;
    report(gateway).await
}

async fn is_found_personal(gateway: &Gateway) -> bool {
    report(gateway).await["paths"][0]["verdict"] == "personal"
}

/// Answers with the value of one request header, and does not say that it varies by it.
async fn origin_that_shows(name: &'static str) -> Origin {
    Origin::start(move |request| std::future::ready(request.headers()[name].to_str().unwrap().to_owned()))
        .await
}

#[tokio::test]
async fn one_route_can_be_in_shadow_mode_until_a_reload() {
    let origin = Origin::plain().await;
    let route = "[[route]]\nname = 'new'\nprefix = '/new'";
    let config = file(format!("{route}\nshadow = true"));
    let gateway = Gateway::start(&origin.url, &format!("--config {}", config.path().display())).await;
    for round in 1..=3 {
        assert_eq!(gateway.get("/new/a", &[]).await.text, "/new/a");
        assert_eq!(gateway.get("/old", &[]).await.is_hit(), round > 1);
        report_of(&gateway, round).await;
    }
    assert_eq!(origin.calls(), 3 + 1);
    assert_eq!(report(&gateway).await["routes"], json!([{"route": "new", "requests": 3, "would_hit": 2}]));

    std::fs::write(config.path(), route).unwrap();
    gateway.signal("HUP");
    gateway.logged("reloaded").await;
    for is_hit in [false, true] {
        let answer = gateway.get("/new/a", &[]).await;
        assert_eq!((answer.is_hit(), &*answer.text), (is_hit, "/new/a"));
    }
    assert!(gateway.get("/old", &[]).await.is_hit());
    assert_eq!(origin.calls(), 3 + 1 + 1);
}

#[tokio::test]
async fn a_share_is_a_number_or_a_percentage() {
    for (share, hits, checks) in [("1%", 200, 2), (" 0.5 ", 20, 10), (" 25 % ", 20, 5)] {
        let origin = Origin::plain().await;
        let mut command = program("--ttl 60s");
        command.args(["--verify", share]);
        let gateway = Gateway::launch(&origin.url, command).await;
        let mut client = Client::connect(gateway.address, Version::HTTP_11).await;
        // A path that has not been checked yet may spend all that is due.
        for page in 0..checks {
            let path = format!("/{page}");
            client.get(&path, &[]).await;
            for _ in 0..hits / checks {
                assert!(client.get(&path, &[]).await.is_hit());
            }
            until(async || report(&gateway).await["paths"].as_array().unwrap().len() > page).await;
        }
        assert_eq!(origin.calls(), 2 * checks, "{share}");
    }
}

#[test]
fn a_wrong_share_is_refused_with_the_right_forms() {
    for share in ["2", "-1", "nan", "inf", "all", "101%", "-1%", "nan%", "%", "0,5", ""] {
        let cause = format!("{share:?} is not a share from 0 to 1, or from 0% to 100%");
        let said = refusal(program(CHECK).args(["--verify", share]));
        assert!(said.contains(&format!("--verify: {cause}")), "{said}");

        let config = file(format!("[[route]]\npath = '/a'\nverify = '{share}'"));
        let said = refusal(program(CHECK).arg("--config").arg(config.path()));
        assert!(said.contains(&format!(":3: verify: {cause}")), "{said}");
    }
}

#[test]
fn checks_get_a_warning_only_where_bypass_leaves_them_nothing() {
    for (key, setting) in [("shadow", "shadow = true"), ("verify", "verify = '1%'")] {
        let route = "[[route]]\npath = '/a'";
        for (text, line) in [
            (format!("{setting}\nbypass = true"), Some(1)),
            (format!("{route}\n{setting}\nbypass = true"), Some(3)),
            (format!("bypass = true\n{route}\n{setting}"), Some(4)),
            (format!("{setting}\n{route}\nbypass = true"), None),
            (format!("{setting}\nbypass = true\n{route}\nbypass = false"), None),
        ] {
            let config = file(&text);
            let output = program(CHECK).arg("--config").arg(config.path()).output().unwrap();
            let said = String::from_utf8(output.stderr).unwrap();
            assert!(output.status.success(), "{said}");
            assert_eq!(said.lines().count(), usize::from(line.is_some()), "{text}\n{said}");
            if let Some(line) = line {
                assert!(said.contains(&format!(":{line}: {key}: no effect with bypass")), "{said}");
            }
        }
    }
}

#[tokio::test]
async fn a_page_that_goes_by_the_address_behind_a_proxy_is_shared_by_no_node_once_found() {
    let origin = origin_that_shows("x-forwarded-for").await;
    let redis = Redis::start();
    let flags = format!("--redis {} --trusted-proxy 127.0.0.1", redis.url());
    let checking = Gateway::start(&origin.url, &format!("{flags} --verify 1")).await;
    let other = Gateway::start(&origin.url, &flags).await;
    other.get("/where", &[("x-forwarded-for", "192.0.2.200")]).await;

    let mut visitors = 0;
    while !is_found_personal(&checking).await {
        visitors += 1;
        assert!(visitors <= 100);
        checking.get("/where", &[("x-forwarded-for", &format!("192.0.2.{visitors}"))]).await;
    }
    let found = &report(&checking).await["paths"][0];
    assert_eq!(found["path"], "/where");
    assert!(found["headers"].as_array().unwrap().contains(&json!("client-address")), "{found}");

    let visit = async |node: &Gateway, address| node.get("/where", &[("x-forwarded-for", address)]).await;
    for node in [&checking, &other] {
        until(async || visit(node, "192.0.2.201").await.cache_status().contains("detail=personal")).await;
        for address in ["192.0.2.202", "192.0.2.203"] {
            assert!(visit(node, address).await.text.starts_with(address));
        }
    }
}

#[tokio::test]
async fn the_user_agent_is_named_among_all_that_two_browsers_differ_in() {
    let origin = origin_that_shows("user-agent").await;
    let gateway = Gateway::start(&origin.url, "--verify 1").await;
    let chrome = [
        ("user-agent", "Chrome"),
        ("cache-control", "max-age=0"),
        ("priority", "u=0"),
        ("referer", "https://search.test/"),
        ("sec-ch-ua", "Chrome"),
        ("sec-ch-ua-arch", "x86"),
        ("sec-ch-ua-bitness", "64"),
        ("sec-ch-ua-full-version", "131"),
        ("sec-ch-ua-mobile", "?0"),
        ("sec-ch-ua-model", "PC"),
        ("sec-ch-ua-platform", "Linux"),
        ("sec-fetch-user", "?1"),
        ("upgrade-insecure-requests", "1"),
    ];
    let firefox = [("user-agent", "Firefox"), ("dnt", "1"), ("sec-gpc", "1")];
    until(async || {
        gateway.get("/", &chrome).await;
        gateway.get("/", &firefox).await;
        is_found_personal(&gateway).await
    })
    .await;
    let found = &report(&gateway).await["paths"][0];
    assert!(found["headers"].as_array().unwrap().contains(&json!("user-agent")), "{found}");
}

#[tokio::test]
async fn a_grpc_call_in_shadow_mode_keeps_its_message_and_trailers_and_is_counted() {
    let origin = Origin::start(async |request: Request<Incoming>| {
        let message = request.into_body().collect().await.unwrap().to_bytes();
        let trailers = header_map(&[("grpc-status", "0"), ("x-sum", "7")]);
        let frames = [Frame::data(message), Frame::trailers(trailers)].map(std::io::Result::Ok);
        ([("content-type", "application/grpc")], Body::new(StreamBody::new(stream::iter(frames))))
    })
    .await;
    let gateway = Gateway::start(&origin.url, "--shadow --grpc-method /shop.Shops/Get").await;
    let headers = [("content-type", "application/grpc"), ("te", "trailers")];
    for (calls, text) in (1..).zip(["one", "two", "one", "two", "one"]) {
        let message = format!("\0\0\0\0\x03{text}");
        let call = request("POST", "http://shop.test/shop.Shops/Get", &headers, message.clone());
        let answer = send(gateway.address, call).await;
        assert_eq!(answer.text, message);
        assert_eq!(answer.trailers, header_map(&[("grpc-status", "0"), ("x-sum", "7")]));
        report_of(&gateway, calls).await;
    }
    until(async || report(&gateway).await["paths"][0]["checks"] == 3).await;
    let report = report(&gateway).await;
    assert_eq!((origin.calls(), &report["would_hit"]), (5, &json!(3)));
    assert_eq!(report["paths"][0]["path"], "/shop.Shops/Get");
    assert_eq!(report["paths"][0]["verdict"], "same");
}

#[tokio::test]
async fn no_body_query_cookie_or_token_is_in_the_report_or_the_log() {
    for mode in ["--shadow", "--verify 1"] {
        let origin = origin_that_shows("cookie").await;
        let gateway = Gateway::start(&origin.url, &format!("{mode} --ignore-credentials")).await;
        let mut visitors = ["ann", "bob", "cy"].into_iter().cycle();
        until(async || {
            let name = visitors.next().unwrap();
            let cookie = format!("session=secret-{name}");
            let token = format!("Bearer secret-{name}");
            gateway.get("/me?q=secret", &[("cookie", &cookie), ("authorization", &token)]).await;
            is_found_personal(&gateway).await
        })
        .await;
        until(async || gateway.log().contains("callers get different answers")).await;

        let report = report(&gateway).await;
        assert_eq!(report["paths"][0]["headers"], json!(["authorization", "cookie"]), "{mode}");
        for shown in [report.to_string(), gateway.log(), gateway.admin("/metrics", &[], "").await.text] {
            assert!(!shown.contains("secret"), "{mode}: {shown}");
        }
    }
}
