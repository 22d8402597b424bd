//! An entry does not outlive the lax setting that made it.

use http::HeaderName;
use tower::Layer;
use tower_stampede::{CacheLayer, LifetimeHeader, Strategy};

use crate::message::{reply, request};
use crate::site::{Site, outlive_one_second};
use crate::support::{Call, Store, on_both_stores, secs, send};

type Policy = fn(CacheLayer) -> CacheLayer;

/// What a guest gets for `/` on each node, once the fleet has other settings.
async fn after_a_change(site: &Site, policy: Policy) -> Vec<String> {
    let mut pages = Vec::new();
    for cache in site.fleet.caches.iter().cycle().take(3) {
        let node = policy(CacheLayer::new(cache)).layer(site.fleet.origin.clone());
        pages.push(send(node, request("GET /", "")).await.text());
    }
    pages
}

async fn a_stricter_layer_refuses_what_a_lax_one_shared(store: Store) {
    let cases: [(Policy, Policy, &str, &str); 7] = [
        (|it| it.ignore_credentials(true), |it| it, "GET /", "authorization: a"),
        (|it| it.ignore_credentials(true), |it| it, "GET /", "cookie: a"),
        (
            |it| it.identity_cookies(["sesion"]),
            |it| it.identity_cookies(["sess*"]),
            "GET /",
            "cookie: a=1; session=2",
        ),
        (|it| it.identity_cookies(["sesion"]), |it| it, "GET /", "cookie: session=2"),
        (|it| it, |it| it.credential_header(HeaderName::from_static("x-who")), "GET /", "x-who: a"),
        (|it| it.ignore_query_params(["id"]), |it| it, "GET /?id=2", ""),
        (|it| it.only_query_params(["page"]), |it| it.only_query_params(["page", "id"]), "GET /?id=2", ""),
    ];
    for (lax, strict, line, lines) in cases {
        let site = store.site_with(lax, |call: &Call| call.versioned("cache-control: max-age=60")).await;
        site.send(line, lines).await;
        assert_eq!(site.get("").await.page(), "v1", "{line} {lines}");
        assert_eq!(after_a_change(&site, strict).await, ["v2"; 3], "{line} {lines}");
    }
}

async fn a_stricter_layer_keeps_what_it_would_have_shared_itself(store: Store) {
    for (lines, terms) in [("cookie: theme=dark", ""), ("cookie: session=a", "cache-control: public")] {
        let site =
            store.site_with(|it| it.ignore_credentials(true), move |call: &Call| call.versioned(terms)).await;
        site.get(lines).await;
        assert_eq!(after_a_change(&site, |it| it.identity_cookies(["session"])).await, ["v1"; 3], "{lines}");
    }
}

async fn a_guests_304_does_not_clear_a_members_page(store: Store) {
    let script = |call: &Call| match call.header("if-none-match") {
        "" => call.versioned("cache-control: max-age=1\netag: \"a\""),
        _ => reply(304, "cache-control: max-age=600", ""),
    };
    let site = store.site_with(|it| it.ignore_credentials(true), script).await;
    site.get("cookie: session=a").await;
    outlive_one_second().await;
    assert_eq!(site.get("").await.page(), "v1");
    assert_eq!(after_a_change(&site, |it| it).await, ["v3"; 3]);
}

fn name(name: &'static str) -> HeaderName {
    HeaderName::from_static(name)
}

async fn a_change_of_settings_reaches_the_entries_that_it_concerns(store: Store) {
    let public = "cache-control: public, max-age=60\nx-labels: a b\nx-debug: 1\nx-accel-expires: 5";
    let cases: [(Policy, Policy, &str, &str, &str); 11] = [
        (
            |it| it.partition_headers([name("x-shop")]),
            |it| it.partition_headers([name("x-seat")]),
            "",
            public,
            "v2",
        ),
        (
            |it| it.partition_headers([name("x-shop")]),
            |it| it.partition_headers([name("x-shop")]),
            "",
            public,
            "v1",
        ),
        (|it| it, |it| it.tag_header(name("x-labels")), "", public, "v2"),
        (|it| it, |it| it.tag_header(name("x-other")), "", public, "v1"),
        (|it| it, |it| it.strip_response_header(name("x-debug")), "", public, "v2"),
        (|it| it, |it| it.strip_response_header(name("date")), "", public, "v1"),
        (|it| it, |it| it.lifetime_header(LifetimeHeader::XAccelExpires), "", public, "v2"),
        (|it| it.force_stale(true), |it| it, "", public, "v2"),
        (|it| it.ignore_vary(name("x-who")), |it| it, "x-who: ann", "", "v2"),
        (|it| it.ignore_vary(name("accept-language")), |it| it, "accept-language: de", "", "v2"),
        (|it| it, |it| it.ttl(secs(600)), "", "", "v1"),
    ];
    for (number, (before, after, lines, terms, page)) in cases.into_iter().enumerate() {
        let site = store.site_with(before, move |call: &Call| call.versioned(terms)).await;
        site.get(lines).await;
        assert_eq!(after_a_change(&site, after).await, [page; 3], "case {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shorter_ttl_holds_for_what_is_stored() {
    let dated = "last-modified: Sat, 01 Jan 2000 00:00:00 GMT";
    let cases: [(Policy, Policy, u16, &str, [&str; 3]); 6] = [
        (|it| it, |it| it.ttl(secs(10)), 200, "", ["v2"; 3]),
        (|it| it, |it| it.negative_ttl(secs(10)), 404, "", ["v2"; 3]),
        (|it| it.redirect_ttl(secs(60)), |it| it.redirect_ttl(secs(10)), 301, "", ["v2"; 3]),
        (|it| it.heuristic_ttl(secs(60)), |it| it.heuristic_ttl(secs(10)), 200, dated, ["v2"; 3]),
        (|it| it, |it| it.ttl(secs(10)), 200, "cache-control: max-age=60", ["v1"; 3]),
        (|it| it, |it| it.ttl(secs(0)), 200, "", ["v2", "v3", "v4"]),
    ];
    for (number, (before, after, status, terms, pages)) in cases.into_iter().enumerate() {
        let site =
            Store::Memory.site_with(before, move |call: &Call| call.versioned(terms).status(status)).await;
        site.get("").await;
        if pages[2] != "v4" {
            tokio::time::sleep(secs(5)).await;
            assert_eq!(after_a_change(&site, after).await, ["v1"; 3], "case {number}");
        }
        tokio::time::sleep(secs(6)).await;
        assert_eq!(after_a_change(&site, after).await, pages, "case {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn under_logical_expiry_a_shorter_ttl_starts_a_refresh_and_nobody_waits() {
    let site = Store::Memory
        .site_with(|it| it.strategy(Strategy::logical_expiry()), |call: &Call| call.versioned(""))
        .await;
    site.get("").await;
    tokio::time::sleep(secs(11)).await;
    let shorter: Policy = |it| it.strategy(Strategy::logical_expiry()).ttl(secs(10));
    site.fleet.origin.hold();
    assert_eq!(after_a_change(&site, shorter).await, ["v1"; 3]);
    site.fleet.origin.release();
    tokio::time::sleep(secs(1)).await;
    assert_eq!(after_a_change(&site, shorter).await, ["v2"; 3]);
}

on_both_stores!(
    a_change_of_settings_reaches_the_entries_that_it_concerns,
    a_stricter_layer_refuses_what_a_lax_one_shared,
    a_stricter_layer_keeps_what_it_would_have_shared_itself,
    a_guests_304_does_not_clear_a_members_page,
);
