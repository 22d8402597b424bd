//! What the admin port and the log show an operator.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use http::StatusCode;
use serde_json::json;

use crate::commands::run;
use crate::redis::Redis;
use crate::rig::*;

#[tokio::test]
async fn a_failing_bypassed_route_shows_everywhere_and_warns_once() {
    let origin = Origin::start(async |_| (StatusCode::BAD_GATEWAY, "down")).await;
    let config = file("[[route]]\nname = 'check\"out'\nprefix = '/checkout'\nbypass = true");
    let gateway = Gateway::start(&origin.url, &format!("--config {}", config.path().display())).await;
    let series = async |line: &str| {
        assert!(gateway.admin("/metrics", &[], "").await.text.lines().any(|it| it == line), "{line}")
    };
    series(r#"stampede_not_stored_total{route="check\"out",reason="set-cookie"} 0"#).await;
    for _ in 0..20 {
        gateway.get("/checkout?token=secret", &[]).await;
    }
    series(r#"stampede_origin_responses_total{route="check\"out",code="5xx"} 20"#).await;
    series(r#"stampede_origin_seconds_bucket{route="check\"out",le="+Inf"} 20"#).await;
    series(r#"stampede_origin_bytes_total{route="check\"out"} 80"#).await;
    assert_eq!(gateway.stats().await["recent"]["300"]["codes"]["5xx"], 20);
    let top = &gateway.admin("/top", &[], "").await.json()["paths"][0];
    assert_eq!(
        [&top["path"], &top["reason"], &top["origin_calls"]],
        [&json!("/checkout"), &json!("predicate"), &json!(20)]
    );
    assert_eq!(gateway.logged("the origin is failing").await["status"], 502);
    assert!(gateway.log().matches("the origin is failing").count() < 4);
}

#[tokio::test]
async fn any_node_lists_the_fleet_and_a_dead_one_drops_out() {
    let origin = Origin::plain().await;
    let redis = Redis::start();
    let flags = format!("--redis {} --redis-timeout 5s", redis.url());
    let one = Gateway::start(&origin.url, &flags).await;
    let other = Gateway::start(&origin.url, &flags).await;
    for node in [&one, &other] {
        node.get("/", &[]).await;
        send(node.address, request("POST", "/order", &[], "")).await;
    }
    let fleet = async || one.admin("/fleet", &[], "").await.json();
    until(async || fleet().await["total"]["requests"] == 4).await;
    let seen = fleet().await;
    assert_eq!(
        [
            &seen["total"]["origin_calls"],
            &seen["total"]["routes"]["default"]["hits"],
            &seen["paths"][0]["origin_calls"]
        ],
        [3, 1, 2]
    );
    assert!(
        seen["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .all(|node| node["version"].is_string() && node["redis"]["state"] == "healthy")
    );
    drop(other);
    until(async || fleet().await["nodes"].as_array().unwrap().len() == 1).await;
    drop(redis);
    until(async || fleet().await["problem"].is_string()).await;
}

#[tokio::test]
async fn a_report_that_is_too_large_sheds_routes_but_not_a_failing_one() {
    let origin = Origin::start(async |request| {
        if request.uri().path() == "/39/fail" { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
    })
    .await;
    let redis = Redis::start();
    // JSON doubles the length of each quote.
    let quotes = |count| "\"".repeat(count);
    let name = |number| format!("{number}{}", quotes(60));
    let route = |number| format!("[[route]]\nname = '{}'\nprefix = '/{number}/'\n", name(number));
    let config = file((0..40).map(route).collect::<String>());
    let flags = format!("--redis {} --redis-timeout 5s", redis.url());
    let reader = Gateway::start(&origin.url, &flags).await;
    let large =
        Gateway::start(&origin.url, &format!("{flags} --shadow --config {}", config.path().display())).await;
    let cookies: String = (0..6).map(|number| format!("{number}{}=1; ", "n".repeat(60))).collect();
    for number in 0..39 {
        let target = format!("/{number}/{}", quotes(200));
        for headers in [&[("cookie", &*cookies)][..], &[]].repeat(2) {
            large.get(&target, headers).await;
        }
    }
    large.get("/39/fail", &[]).await;
    let total = async || reader.admin("/fleet", &[], "").await.json()["total"].take();
    until(async || total().await["requests"] == 4 * 39 + 1).await;
    let total = total().await;
    assert_eq!([&total["routes_left_out"], &total["routes"][name(39)]["pulse"]["60"]["failed"]], [25, 1]);
}

#[tokio::test]
async fn checks_name_a_personal_path_until_an_operator_shares_it_again() {
    let origin = Origin::start(async |request| {
        ([("cache-control", "max-age=600")], request.headers()["user-agent"].as_bytes().to_vec())
    })
    .await;
    let gateway = Gateway::start(&origin.url, "--verify 1").await;
    let worst = async || gateway.admin("/checks", &[], "").await.json()["paths"][0].clone();
    until(async || {
        for agent in ["a", "b"] {
            gateway.get("/a+b", &[("user-agent", agent)]).await;
        }
        worst().await["verdict"] == "personal"
    })
    .await;
    assert_eq!(worst().await["headers"], json!(["user-agent"]));
    for (target, site, status) in [
        ("/checks?path=/a+b", "cross-site", 403),
        ("/checks", "none", 400),
        ("/checks?path=/a+b", "none", 200),
        ("/checks?path=/a+b", "none", 404),
    ] {
        let order = request("DELETE", target, &[("host", "localhost"), ("sec-fetch-site", site)], "");
        assert_eq!(send(gateway.admin, order).await.status, status, "{target}");
    }
}

#[tokio::test]
async fn show_describes_an_entry() {
    let origin = Origin::start(async |_| ([("cache-control", "max-age=600")], "page")).await;
    let gateway = Gateway::start(&origin.url, "").await;
    let show = async |url: &str| run(program(&format!("show {url} --admin {}", gateway.admin))).await;
    assert!(show("https://shop.test/a?b=1&c=2").await.1.starts_with("state     absent\nroute     default\n"));
    gateway.get("/a?b=1&c=2", &[("x-forwarded-proto", "https")]).await;
    let (passed, output) = show("https://shop.test/a?b=1&c=2").await;
    assert!(
        passed
            && ["state     fresh", "lifetime  600 s", "size      4 bytes"]
                .iter()
                .all(|line| output.contains(line)),
        "{output}"
    );
    assert_eq!((show("/a").await.0, origin.calls()), (false, 1));
    assert_eq!(gateway.admin("/entry?url=http://shop.test/a?b=1&c=2", &[], "").await.status, 400);
}

#[tokio::test]
async fn show_takes_headers_and_gives_away_no_secret() {
    let origin = Origin::start(async |_| {
        let headers = [
            ("cache-control", "max-age=600"),
            ("vary", "accept-language"),
            ("surrogate-key", "b a"),
            ("location", "/next?token=secret"),
            ("x-trace", "secret"),
        ];
        (headers, "page")
    })
    .await;
    let gateway = Gateway::start(&origin.url, "--log-level trace").await;
    gateway.get("/", &[("accept-language", "fr")]).await;
    let show = async |flags: &str| {
        run(program(&format!("show http://shop.test/ --admin {} {flags}", gateway.admin))).await.1
    };
    let filled_by = format!("filled_by {}", gateway.stats().await["id"].as_str().unwrap());
    let own =
        ["state     fresh", "tags      a, b", "header    location: /next\n", "x-trace: (hidden)", &filled_by];
    for (flags, lines) in [
        ("-H Accept-Language:fr", &own[..]),
        ("", &["state     absent", "reason    vary-miss", "variants  1", "vary      accept-language"]),
        ("-H accept-language:fr -H cookie:id=secret", &["state     absent", "reason    credentials"]),
        ("-H if-match:secret", &["bypassed  yes", "reason    precondition"]),
        ("-H secret", &["write it as 'Name: value'"]),
    ] {
        let output = show(flags).await;
        assert!(lines.iter().all(|line| output.contains(line)) && !output.contains("secret"), "{output}");
    }
    assert!(!gateway.log().contains("secret"));
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn the_metrics_token_opens_nothing_else() {
    let gateway = Gateway::start("http://127.0.0.1:1", "--admin-token admin --metrics-token scraper").await;
    for (target, body, token, status) in [
        ("/metrics", "", "scraper", 200),
        ("/metrics", "", "admin", 200),
        ("/metrics", "", "x", 401),
        ("/top", "", "scraper", 401),
        ("/checks", "", "scraper", 401),
        ("/checks", "", "admin", 200),
        ("/entry", r#"{"url":"http://shop.test/"}"#, "scraper", 401),
        ("/purge", r#"{"all":true}"#, "scraper", 401),
    ] {
        assert_eq!(
            gateway.admin(target, &[("authorization", &format!("Bearer {token}"))], body).await.status,
            status,
            "{target}"
        );
    }
}

#[tokio::test]
async fn the_access_log_has_the_real_client_the_route_and_the_bytes() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--access-log --trusted-proxy 127.0.0.1").await;
    gateway.get("/abc", &[("x-forwarded-for", "10.9.9.9, 10.0.0.7")]).await;
    let line = gateway.logged("request").await;
    assert_eq!(
        [&line["client"], &line["route"], &line["bytes"]],
        [&json!("10.0.0.7"), &json!("default"), &json!(4)]
    );
}

#[tokio::test]
async fn a_gzipped_index_of_sitemaps_warms_through_the_upstream_alone() {
    fn zipped(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }
    let pages = "\u{feff}<?xml version='1.0'?><urlset xmlns='s' xmlns:i='i'><url><loc>\r\n http://shop.test/p?a=1&amp;b=2 </loc><i:loc>http://shop.test/image</i:loc></url>\
                 <url><loc><![CDATA[http://shop.test/q]]></loc></url></urlset>";
    let origin = Origin::start(move |request| {
        std::future::ready(if request.uri().path() == "/map.gz" { zipped(pages) } else { Vec::new() })
    })
    .await;
    let gateway = Gateway::start(&origin.url, "").await;
    let warm = async |contents: Vec<u8>| {
        let sitemap = file(contents);
        run(program(&format!("warm --admin {} --sitemap {}", gateway.admin, sitemap.path().display()))).await
    };
    let (passed, output) =
        warm(zipped("<sitemapindex><sitemap><loc>http://shop.test/map.gz</loc></sitemap></sitemapindex>"))
            .await;
    assert!(passed && output.contains("2 of 2 URLs"), "{output}");
    assert_eq!((gateway.get("/p?a=1&b=2", &[]).await.is_hit(), origin.calls()), (true, 3));
    for (contents, said) in [
        ("<html/>", "no sitemap"),
        ("<urlset>", "not XML"),
        ("<urlset/>", "no URLs"),
        ("<urlset><url><loc>/p</loc></url></urlset>", "not one URL"),
    ] {
        let (passed, output) = warm(contents.into()).await;
        assert!(!passed && output.contains(said), "{output}");
    }
}
