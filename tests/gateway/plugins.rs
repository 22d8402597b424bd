//! Purge requests from applications' own plugins, and lists on the admin port.

use crate::rig::*;

async fn tagging() -> Origin {
    Origin::start(async |request| {
        ([("x-magento-tags", format!("all,{}", &request.uri().path()[1..]))], "page")
    })
    .await
}

/// Those of three pages that are not hits. It leaves them all cached.
async fn missing(gateway: &Gateway) -> String {
    let mut missing = String::new();
    for (name, host, target) in
        [("a", "shop.test", "/a?x=1"), ("b", "shop.test", "/b"), ("o", "other.test", "/a?x=1")]
    {
        if !gateway.get(target, &[("host", host)]).await.is_hit() {
            missing += name;
        }
    }
    missing
}

#[tokio::test]
async fn each_request_purges_what_it_names_and_none_reaches_the_app() {
    let origin = tagging().await;
    let gateway = Gateway::start(&origin.url, "--purge-from 127.0.0.0/8 --strip-query-param utm_*").await;
    missing(&gateway).await;
    for (method, target, header, status, reached) in [
        ("PURGE", "/a?x=1&utm_id=2", ("x-purge-method", "default"), 200, "a"),
        ("PURGE", "/.*", ("x-purge-method", "regex"), 200, "ab"),
        ("PURGE", "/", ("x-magento-tags-pattern", "((^|,)b(,|$))"), 200, "b"),
        ("BAN", "/tags", ("cache-tags", "z|a"), 200, "ao"),
        ("PURGE", "/", ("x-cache-tags-pattern", "z|b"), 200, "b"),
        ("PURGE", "/.*", ("accept", "*/*"), 200, "ab"),
        ("BAN", "/.*", ("accept", "*/*"), 200, "ab"),
        ("BAN", "/", ("accept", "*/*"), 200, "abo"),
        ("PURGE", "/a.*", ("accept", "*/*"), 400, ""),
        ("BAN", "/", ("x-url", "^/a"), 400, ""),
    ] {
        let calls = origin.calls();
        let answer = send(gateway.address, request(method, target, &[header], "")).await;
        assert_eq!((answer.status.as_u16(), origin.calls()), (status, calls), "{}", answer.text);
        assert_eq!(missing(&gateway).await, reached, "{method} {target}");
    }
}

#[tokio::test]
async fn the_real_clients_address_decides() {
    let origin = tagging().await;
    let direct = "--purge-from 10.0.0.7";
    let proxied = "--purge-from 10.0.0.7,127.0.0.1 --trusted-proxy 127.0.0.1";
    for (flags, header, status) in [
        (direct, ("x-forwarded-for", "10.0.0.7"), 405),
        (proxied, ("x-forwarded-for", "10.9.9.9, 10.0.0.7:4000, 127.0.0.1"), 200),
        (proxied, ("x-forwarded-for", "10.0.0.7, 10.9.9.9"), 405),
        (proxied, ("x-forwarded-for", "unknown"), 405),
        (proxied, ("x-real-ip", "10.9.9.9"), 405),
        (proxied, ("forwarded", "for=10.9.9.9"), 405),
    ] {
        let gateway = Gateway::start(&origin.url, flags).await;
        assert_eq!(
            send(gateway.address, request("PURGE", "/a", &[header], "")).await.status,
            status,
            "{header:?}"
        );
    }
    assert_eq!(origin.calls(), 0);
}

#[tokio::test]
async fn a_visitor_cannot_pass_for_the_proxy_by_naming_its_header_in_connection() {
    let origin = tagging().await;
    let gateway = Gateway::start(&origin.url, "--purge-from 127.0.0.1 --trusted-proxy 127.0.0.1").await;
    for (name, value) in
        [("x-forwarded-for", "10.9.9.9"), ("x-real-ip", "10.9.9.9"), ("forwarded", "for=10.9.9.9")]
    {
        let purge = request("PURGE", "/a", &[(name, value), ("connection", name)], "");
        assert_eq!(send(gateway.address, purge).await.status, 405, "{name}");
    }
}

#[tokio::test]
async fn tags_are_read_from_the_same_headers_in_a_page_and_in_a_purge() {
    let origin =
        Origin::start(async |request| ([(request.uri().path()[1..].to_owned(), "node:1")], "page")).await;
    let gateway = Gateway::start(&origin.url, "--purge-from 127.0.0.1 --tag-header X-Cache-Keys").await;
    for (page, order) in [
        ("/purge-cache-tags", "purge-cache-tags"),
        ("/x-drupal-cache-tags", "cache-tags"),
        ("/x-cache-keys", "x-cache-keys"),
    ] {
        gateway.get(page, &[]).await;
        assert!(gateway.get(page, &[]).await.is_hit());
        assert_eq!(send(gateway.address, request("PURGE", "/", &[(order, "node:1")], "")).await.status, 200);
        assert!(!gateway.get(page, &[]).await.is_hit(), "{page}");
    }
}

#[tokio::test]
async fn the_admin_port_takes_lists_urls_and_hosts() {
    let origin = tagging().await;
    let gateway = Gateway::start(&origin.url, "--tag-header X-Magento-Tags").await;
    missing(&gateway).await;
    for (order, status, reached) in [
        (r#"{"tags":["z","b"],"urls":["https://other.test/a?x=1"]}"#, 200, "bo"),
        (r#"{"host":"shop.test"}"#, 200, "ab"),
        (r#"{"paths":["/a","b"]}"#, 400, ""),
        (r#"{"host":"shop.test","path":"/a"}"#, 400, ""),
        (r#"{"tags":[]}"#, 400, ""),
    ] {
        assert_eq!(gateway.admin("/purge", &[], order).await.status, status, "{order}");
        assert_eq!(missing(&gateway).await, reached, "{order}");
    }
}

#[tokio::test]
async fn a_forwarded_purge_needs_a_trusted_proxy() {
    let origin = tagging().await;
    let wary = Gateway::start(&origin.url, "--purge-from 127.0.0.1").await;
    missing(&wary).await;
    for header in [
        ("x-forwarded-for", "127.0.0.1"),
        ("x-forwarded-host", "shop.test"),
        ("x-real-ip", "10.9.9.9"),
        ("forwarded", "for=10.9.9.9"),
        ("via", "1.1 proxy"),
    ] {
        let purge = request("PURGE", "/b", &[header, ("connection", header.0)], "");
        assert_eq!(send(wary.address, purge).await.status, 405, "{header:?}");
        assert_eq!(wary.admin("/purge", &[header], r#"{"all":true}"#).await.status, 403, "{header:?}");
    }
    assert_eq!(missing(&wary).await, "");
    let from_plugin = request("PURGE", "/b", &[("x-forwarded-proto", "https")], "");
    assert_eq!(send(wary.address, from_plugin).await.status, 200);

    for flags in ["--trusted-proxy 127.0.0.1", "--admin-token secret"] {
        let gateway = Gateway::start(&origin.url, flags).await;
        let headers = [("x-forwarded-for", "10.9.9.9"), ("authorization", "Bearer secret")];
        assert_eq!(gateway.admin("/purge", &headers, r#"{"all":true}"#).await.status, 200, "{flags}");
    }
}

#[tokio::test]
async fn a_star_in_a_url_stands_for_itself() {
    let origin = Origin::plain().await;
    let gateway = Gateway::start(&origin.url, "--purge-from 127.0.0.1").await;
    gateway.get("/wiki/Other", &[]).await;
    for (target, status) in [("/wiki/A*", 200), ("/wiki/*/history?q=*", 200), ("/wiki/*", 400)] {
        gateway.get(target, &[]).await;
        assert_eq!(send(gateway.address, request("PURGE", target, &[], "")).await.status, status);
        assert!(!gateway.get(target, &[]).await.is_hit(), "{target}");

        let order = format!(r#"{{"url":"http://shop.test{target}"}}"#);
        assert_eq!(gateway.admin("/purge", &[], &order).await.status, status);
        assert_eq!(gateway.get(target, &[]).await.is_hit(), status == 400, "{target}");
    }
    assert!(gateway.get("/wiki/Other", &[]).await.is_hit());
}

#[tokio::test]
async fn a_tag_with_a_space_reaches_its_pages_and_its_group() {
    let origin = Origin::start(async |request| match request.uri().path() {
        "/tag" => [("x-cache-tags", "cities,new york")],
        "/group" => [("cache-groups", "\"new york\"")],
        _ => [("x-cache-tags", "cities,paris")],
    })
    .await;
    let gateway = Gateway::start(&origin.url, "--purge-from 127.0.0.1").await;
    let pages = ["/tag", "/group", "/other"];
    for page in pages {
        gateway.get(page, &[]).await;
    }
    let ban = request("BAN", "/", &[("x-cache-tags", "(^|,)(new york)(,|$)")], "");
    assert_eq!(send(gateway.address, ban).await.status, 200);
    for page in pages {
        assert_eq!(gateway.get(page, &[]).await.is_hit(), page == "/other", "{page}");
    }
}

#[tokio::test]
async fn the_wordpress_sample_lets_a_password_reset_through() {
    let origin = Origin::plain().await;
    let sample = include_str!("../../deploy/wordpress.toml").lines();
    let config = file(sample.filter(|line| line.contains("-cookie = [\"")).collect::<Vec<_>>().join("\n"));
    let gateway = Gateway::start(&origin.url, &format!("--config {}", config.path().display())).await;
    gateway.get("/my-account/lost-password/", &[]).await;
    gateway.get("/my-account/lost-password/", &[("cookie", "banner=1; wp-resetpass-0a=7")]).await;
    assert_eq!(origin.last().headers["cookie"], "wp-resetpass-0a=7");
}
