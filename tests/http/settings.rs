//! An entry does not outlive the lax setting that made it.

use http::HeaderName;
use tower::Layer;
use tower_stampede::CacheLayer;

use crate::message::{reply, request};
use crate::site::{Site, outlive_one_second};
use crate::support::{Call, Store, on_both_stores, send};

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
        (|it| it, |it| it.credential_header(HeaderName::from_static("x-user")), "GET /", "x-user: a"),
        (|it| it.ignore_query_params(["id"]), |it| it, "GET /?id=2", ""),
        (|it| it.only_query_params(["page"]), |it| it.only_query_params(["page", "id"]), "GET /?id=2", ""),
    ];
    for (lax, strict, line, lines) in cases {
        let site = store.site_with(lax, |call: &Call| call.versioned("")).await;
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

on_both_stores!(
    a_stricter_layer_refuses_what_a_lax_one_shared,
    a_stricter_layer_keeps_what_it_would_have_shared_itself,
    a_guests_304_does_not_clear_a_members_page,
);
