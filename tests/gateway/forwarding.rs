//! What the upstream sees of a request, and the client of a response.

use http::Version;
use http_body::Frame;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

#[tokio::test]
async fn the_target_and_host_arrive_as_sent() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "").await;
    for target in ["/a/../b", "//a//b", "/a%2fb%2F", "/a?", "/a?b=1&&a={x}|'", "/caf%C3%A9"] {
        assert_eq!(gateway.get(target, &[("host", "Shop.test:8443")]).await.text, target);
    }
    let seen = origin.last().headers;
    assert_eq!(seen["host"], "Shop.test:8443");
    assert_eq!(seen["x-forwarded-host"], "Shop.test:8443");
    assert_eq!(seen["x-forwarded-for"], "127.0.0.1");
    assert_eq!(seen["x-forwarded-proto"], "http");
    assert_eq!(seen["via"], "1.1 stampede");
}

#[tokio::test]
async fn http2_becomes_http1_with_its_authority_and_one_cookie_line() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "").await;
    gateway.get("http://shop.test/a", &[("cookie", "a=1"), ("cookie", "b=2"), ("host", "other.test")]).await;
    let seen = origin.last();
    assert_eq!((seen.version, seen.uri.to_string().as_str()), (Version::HTTP_11, "/a"));
    assert_eq!(seen.headers.get_all("host").iter().collect::<Vec<_>>(), ["shop.test"]);
    assert_eq!(seen.headers["cookie"], "a=1; b=2");
}

#[tokio::test]
async fn hop_by_hop_headers_stop_in_both_directions() {
    let hops = [
        ("connection", "x-hop"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("proxy-authentication-info", "a"),
        ("x-end", "1"),
    ];
    let origin = Origin::start(move |_| async move { (header_map(&hops), "ok") }).await;
    let gateway = Gateway::start(&origin.url, "").await;
    let answer = send(gateway.address, request("POST", "/", &hops, "")).await;
    for headers in [origin.last().headers, answer.headers] {
        let crossed: Vec<_> =
            hops.iter().map(|(name, _)| *name).filter(|name| headers.contains_key(*name)).collect();
        assert_eq!(crossed, ["x-end"]);
    }
}

#[tokio::test]
async fn a_connection_list_cannot_hide_a_keyed_header_from_the_origin() {
    let origin = Origin::start(async |request| {
        let header = |name| request.headers().get(name).map_or("none", |value| value.to_str().unwrap());
        ([("vary", "accept-language")], format!("{} {}", header("host"), header("accept-language")))
    })
    .await;
    let gateway = Gateway::start(&origin.url, "").await;
    let hiding = [("accept-language", "de"), ("connection", "Host, Accept-Language")];
    assert_eq!(gateway.get("/", &hiding).await.text, "shop.test none");
    assert_eq!(gateway.get("/", &hiding[..1]).await.text, "shop.test de");
}

const CLAIMS: &[(&str, &str)] = &[
    ("forwarded", "host=claimed.test"),
    ("proxy", "claimed"),
    ("x-forwarded-for", "claimed"),
    ("x-forwarded-host", "claimed"),
    ("x-forwarded-port", "claimed"),
    ("x-forwarded-prefix", "claimed"),
    ("x-forwarded-rewrites", "claimed"),
    ("x-forwarded-user", "claimed"),
    ("x-original-url", "claimed"),
    ("x-real-ip", "claimed"),
    ("x-rewrite-url", "claimed"),
    ("x_forwarded_host", "claimed"),
    ("x_forwarded_proto", "claimed"),
];

async fn claims_that_arrive(flags: &str) -> Vec<String> {
    let origin = Origin::plain().await;
    Gateway::start(&origin.url, flags).await.get("/", CLAIMS).await;
    let seen = origin.last().headers;
    let lines = seen.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()));
    let mut lines: Vec<_> = lines.filter(|line| line.contains("claimed")).collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn a_clients_forwarding_headers_never_reach_the_origin() {
    assert_eq!(claims_that_arrive("--trusted-proxy 10.0.0.0/8").await, [""; 0]);
}

#[tokio::test]
async fn a_trusted_proxys_forwarding_headers_reach_the_origin() {
    let mut expected = vec![
        "forwarded: host=claimed.test",
        "x-forwarded-for: claimed, 127.0.0.1",
        "x-forwarded-host: claimed",
        "x-forwarded-port: claimed",
        "x-forwarded-prefix: claimed",
        "x-forwarded-user: claimed",
        "x-original-url: claimed",
        "x-real-ip: claimed",
        "x-rewrite-url: claimed",
    ];
    assert_eq!(claims_that_arrive("--trusted-proxy 127.0.0.1").await, expected);
    expected.retain(|line| !line.contains("host") && !line.contains("port"));
    assert_eq!(claims_that_arrive("--trusted-proxy 127.0.0.0/8 --ignore-host").await, expected);
}

/// Its public page is the value of the header that its path names.
async fn echoing() -> Origin {
    Origin::start(async |request| {
        let value = request.headers().get(&request.uri().path()[1..]).map(|value| value.as_bytes().to_vec());
        ([("cache-control", "public, max-age=60")], value.unwrap_or_default())
    })
    .await
}

#[tokio::test]
async fn a_claim_has_its_own_entry_if_its_sender_is_trusted_and_otherwise_none() {
    let origin = echoing().await;
    let trusting = Gateway::start(&origin.url, "--trusted-proxy 127.0.0.1").await;
    let wary = Gateway::start(&origin.url, "").await;
    for name in
        ["x-forwarded-port", "x-forwarded-prefix", "x-forwarded-user", "x-original-url", "x-script-name"]
    {
        let target = format!("/{name}");
        for is_hit in [false, true] {
            for value in ["1", "2"] {
                let answer = trusting.get(&target, &[(name, value), ("connection", name)]).await;
                assert_eq!((&*answer.text, answer.is_hit()), (value, is_hit), "{name}");
            }
        }
        assert_eq!(trusting.get(&target, &[]).await.text, "");
        assert_eq!(wary.get(&target, &[(name, "1")]).await.text, "");
        assert!(wary.get(&target, &[]).await.is_hit(), "{name}");
    }
    until(async || wary.log().contains("name it in --trusted-proxy")).await;
}

#[tokio::test]
async fn a_warm_up_serves_requests_whose_proxy_only_repeats_their_url() {
    let origin = echoing().await;
    let gateway = Gateway::start(&origin.url, "--trusted-proxy 127.0.0.1 --warmed-only").await;
    gateway.admin("/warm", &[], r#"{"urls": ["https://shop.test/sale?a"]}"#).await;
    let from_proxies = [
        ("cf-visitor", r#"{"scheme":"https"}"#),
        ("forwarded", "for=192.0.2.1;host=shop.test;proto=https"),
        ("x-forwarded-for", "192.0.2.1"),
        ("x-forwarded-host", "shop.test"),
        ("x-forwarded-port", "443"),
        ("x-forwarded-proto", "https"),
        ("x-forwarded-server", "proxy-7"),
        ("x-original-forwarded-for", "192.0.2.1"),
        ("x-original-url", "/sale?a"),
        ("x-scheme", "https"),
    ];
    assert!(gateway.get("/sale?a", &from_proxies).await.is_hit());
}

#[tokio::test]
async fn a_claim_that_the_origin_never_saw_is_not_in_the_key() {
    let origin = Origin::start(async |request| {
        let header = |name| request.headers().get(name).map_or("", |value| value.to_str().unwrap());
        format!("{}{}", header("x-forwarded-host"), header("x-forwarded-prefix"))
    })
    .await;
    let gateway = Gateway::start(&origin.url, "--partition-header x-forwarded-prefix").await;
    // A warm-up is trusted, as a load balancer is.
    for (path, claim) in [("/1", ("x-forwarded-host", "public.test")), ("/2", ("x-forwarded-prefix", "/app"))]
    {
        assert_eq!(gateway.get(path, &[claim]).await.text, "shop.test");
        let order = json!({ "urls": [format!("http://shop.test{path}")], "headers": { claim.0: claim.1 } });
        let report = gateway.admin("/warm", &[], &order.to_string()).await.json();
        assert_eq!(report["results"][0]["outcome"], "stored", "{claim:?}");
    }
}

#[tokio::test]
async fn a_header_spelled_with_underscores_cannot_fill_anothers_entry() {
    let origin =
        Origin::start(async |_| ([("vary", "X-Device"), ("cache-control", "max-age=60")], "page")).await;
    let gateway = Gateway::start(&origin.url, "--partition-header x-tenant,x_shop_id").await;
    for (name, arrives, shared) in [
        ("accept_language", false, true),
        ("x_tenant", false, true),
        ("x_shop-id", false, true),
        ("x_api_key", false, false),
        ("x_auth_token", true, false),
        ("x_http_method_override", false, false),
        ("x_remote_user", true, false),
        ("x_device", true, false),
        ("request_id", true, true),
    ] {
        let target = format!("/{name}");
        gateway.get(&target, &[(name, "1")]).await;
        assert_eq!(origin.last().headers.contains_key(name), arrives, "{name}");
        assert_eq!(gateway.get(&target, &[]).await.is_hit(), shared, "{name}");
    }
}

#[tokio::test]
async fn the_forwarded_scheme_passes_and_has_its_own_entry() {
    let origin =
        Origin::start(async |request| request.headers()["x-forwarded-proto"].as_bytes().to_vec()).await;
    let gateway = Gateway::start(&origin.url, "").await;
    assert_eq!(gateway.get("/", &[("x-forwarded-proto", "https")]).await.text, "https");
    assert_eq!(gateway.get("https://shop.test/", &[]).await.text, "https");
    assert_eq!(gateway.get("/", &[]).await.text, "http");
    assert_eq!(
        gateway.get("/", &[("x-forwarded-proto", "http"), ("x-forwarded-host", "shop.test")]).await.text,
        "http"
    );
    assert_eq!(origin.calls(), 2);
}

#[tokio::test]
async fn a_response_that_varies_by_client_address_is_not_shared() {
    let origin = Origin::start(async |_| ([("vary", "X-Forwarded-For")], "yours")).await;
    let gateway = Gateway::start(&origin.url, "").await;
    gateway.get("/", &[]).await;
    gateway.get("/", &[]).await;
    assert_eq!(origin.calls(), 2);
}

#[tokio::test]
async fn an_http2_get_with_a_body_does_not_fill_the_cache() {
    let origin = Origin::start(async |request| request.into_body().collect().await.unwrap().to_bytes()).await;
    let gateway = Gateway::start(&origin.url, "").await;
    let (feed, body) = fed_body();
    put(&feed, "planted");
    drop(feed);
    assert_eq!(send(gateway.address, request("GET", "http://shop.test/", &[], body)).await.text, "planted");
    assert_eq!(gateway.get("/", &[]).await.text, "");
}

#[tokio::test]
async fn an_offer_of_tls_or_h2c_is_declined_and_the_request_is_cached() {
    let origin = Origin::plain().await;
    for (flags, version) in [("", Version::HTTP_11), ("--upstream-http2", Version::HTTP_2)] {
        let gateway = Gateway::start(&origin.url, flags).await;
        for (target, protocol) in [("/1", "h2c"), ("/2", "TLS/1.2"), ("/3", "tls/1.0, HTTP/1.1")] {
            let offer = [
                ("connection", "Upgrade, HTTP2-Settings"),
                ("upgrade", protocol),
                ("http2-settings", "AAMAAABk"),
            ];
            gateway.get(target, &offer).await;
            assert!(gateway.get(target, &offer).await.is_hit(), "{protocol}");
            let seen = origin.last();
            assert_eq!((seen.version, seen.headers.get("upgrade")), (version, None));
        }
    }
}

#[tokio::test]
async fn an_absolute_target_names_the_host_but_goes_to_the_upstream() {
    let origin = Origin::plain().await;
    let bystander = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "").await;
    raw(gateway.address, &format!("GET {}?a=1 HTTP/1.1\r\nhost: shop.test\r\n\r\n", bystander.url)).await;
    assert_eq!(origin.last().uri.to_string(), "/?a=1");
    assert_eq!(origin.last().headers["host"], bystander.url.trim_start_matches("http://"));
    assert_eq!(bystander.calls(), 0);
}

#[tokio::test]
async fn requests_that_could_be_read_two_ways_are_refused() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "").await;
    let connect = format!("CONNECT {} HTTP/1.1\r\nhost: a", origin.url.trim_start_matches("http://"));
    for (head, status) in [
        (connect.as_str(), "405"),
        ("GET / HTTP/1.1\r\nhost: a\r\nhost: b", "400"),
        ("GET / HTTP/1.1", "400"),
        ("GET shop.test HTTP/1.1\r\nhost: a", "400"),
        ("POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: gzip, chunked", "501"),
        ("POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: , chunked", "501"),
    ] {
        assert_eq!(&raw(gateway.address, &format!("{head}\r\n\r\n")).await[9..12], status, "{head}");
    }
    assert_eq!(origin.calls(), 0);
    assert!(raw(gateway.address, "GET / HTTP/1.0\r\n\r\n").await.contains("200 OK"));
}

#[tokio::test]
async fn trailers_survive_a_miss_and_a_hit() {
    let origin = Origin::start(async |_| {
        let (feed, body) = fed_body();
        put(&feed, "data");
        feed.send(Ok(Frame::trailers(header_map(&[("x-sum", "7")])))).unwrap();
        ([("trailer", "x-sum")], body)
    })
    .await;
    let gateway = Gateway::start(&origin.url, "").await;
    for target in ["/", "/", "http://shop.test/"] {
        assert_eq!(gateway.get(target, &[("te", "trailers")]).await.trailers["x-sum"], "7");
    }
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn an_upload_is_streamed() {
    let origin = Origin::start(async |request| axum::body::Body::new(request.into_body())).await;
    let gateway = Gateway::start(&origin.url, "").await;
    let (feed, body) = fed_body();
    put(&feed, "one");
    let mut echo = open(gateway.address, request("POST", "/", &[], body)).await.into_body();
    assert_eq!(next_data(&mut echo).await, "one");
    put(&feed, "two");
    assert_eq!(next_data(&mut echo).await, "two");
}

#[tokio::test]
async fn a_websocket_is_tunnelled_and_outlives_the_timeouts() {
    let handshake = [("connection", "upgrade"), ("upgrade", "websocket")];
    let origin = Origin::start(move |request| async move {
        tokio::spawn(async {
            let (mut from, mut to) =
                tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
            tokio::io::copy(&mut from, &mut to).await
        });
        (http::StatusCode::SWITCHING_PROTOCOLS, handshake)
    })
    .await;
    let gateway =
        Gateway::start(&origin.url, "--upstream-timeout 1s --client-timeout 1s --idle-timeout 1s").await;
    let response = open(gateway.address, request("GET", "/ws", &handshake, "")).await;
    assert_eq!(response.headers()["upgrade"], "websocket");
    let mut tunnel = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    tunnel.write_u32(7).await.unwrap();
    assert_eq!(soon(tunnel.read_u32()).await.unwrap(), 7);
}

#[tokio::test]
async fn forwarded_splits_entries_only_where_the_app_gets_it() {
    for (flags, arrives) in [
        ("", false),
        ("--trusted-proxy 127.0.0.1", true),
        ("--trusted-proxy 127.0.0.1 --ignore-host", false),
        ("--partition-header forwarded", false),
        ("--trusted-proxy 127.0.0.1 --partition-header forwarded", true),
        ("--trusted-proxy 127.0.0.1 --credential-header forwarded", true),
    ] {
        let origin = Origin::plain().await;
        let gateway = Gateway::start(&origin.url, flags).await;
        gateway.get("/", &[("forwarded", "host=one.test;proto=https")]).await;
        assert_eq!(origin.last().headers.contains_key("forwarded"), arrives, "{flags}");
        assert_eq!(gateway.get("/", &[("forwarded", "host=two.test")]).await.is_hit(), !arrives, "{flags}");
    }
}
