//! `store_private`: a user's own pages, in that user's partition.

use tower::Layer;
use tower_stampede::{Cache, CacheLayer, Outcome, Reason};

use crate::message::{request, texts};
use crate::support::{Origin, Store, on_both_stores, send};

on_both_stores!(
    each_user_gets_their_own_private_page_and_it_leaves_as_private,
    a_users_herd_makes_one_call,
    without_the_setting_or_a_named_user_nothing_private_is_stored,
    the_other_bans_still_hold,
);

const ANN: &str = "x-user: ann\ncookie: session=a";
const BOB: &str = "x-user: bob\ncookie: session=b";
const PRIVATE: &str = "cache-control: private, max-age=100";

fn by_user(layer: CacheLayer) -> CacheLayer {
    layer.partition_by_user(|request| request.headers.get("x-user").cloned())
}

fn storing(layer: CacheLayer) -> CacheLayer {
    by_user(layer).store_private(true)
}

async fn each_user_gets_their_own_private_page_and_it_leaves_as_private(store: Store) {
    let site = store.site_with(storing, |call| call.versioned(PRIVATE)).await;
    for (caller, page) in [(ANN, "v1"), (BOB, "v2"), ("", "v3"), (BOB, "v2"), (ANN, "v1"), ("", "v4")] {
        let answer = site.get(caller).await;
        assert_eq!((answer.page(), answer.header("cache-control")), (page, "private, max-age=100"));
    }
    assert!(site.get(ANN).await.cache.unwrap().ttl() > Some(60));

    site.send("PUT /", ANN).await;
    site.fleet.sync().await;
    assert_eq!(site.get(ANN).await.page(), "v6");
}

async fn a_users_herd_makes_one_call(store: Store) {
    let site = store.site_with(storing, |call| call.versioned("cache-control: private")).await;
    assert_eq!(texts(&site.herd([ANN, BOB, ANN, ANN, BOB, BOB]).await), ["v1", "v2", "v1", "v1", "v2", "v2"]);
}

async fn without_the_setting_or_a_named_user_nothing_private_is_stored(store: Store) {
    type Policy = fn(CacheLayer) -> CacheLayer;
    let cases: [(Policy, &str); 5] = [
        (by_user, ANN),
        (|layer| storing(layer).store_private(false), ANN),
        (storing, "cookie: session=a"),
        (|layer| layer.store_private(true).ignore_credentials(true), ANN),
        (
            |layer| layer.store_private(true).partition_by(|head| head.headers.get("x-user").cloned()),
            "x-user: a",
        ),
    ];
    for (policy, caller) in cases {
        let site = store.site_with(policy, |call| call.versioned(PRIVATE)).await;
        assert_eq!(site.get(caller).await.why(), Some(Reason::Private));
        assert_eq!(site.get(caller).await.page(), "v2");
    }
}

async fn the_other_bans_still_hold(store: Store) {
    for (lines, reason) in [
        ("cache-control: private, no-store", Reason::NoStore),
        ("cache-control: private\nset-cookie: session=new", Reason::SetCookie),
        ("cache-control: private, max-age=0", Reason::NoLifetime),
    ] {
        let site = store.site_with(storing, move |call| call.versioned(lines)).await;
        assert_eq!(site.get(ANN).await.why(), Some(reason));
        assert_eq!(site.get(ANN).await.page(), "v2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_private_page_that_must_be_validated_is_renewed_by_a_304() {
    let site = Store::Memory
        .site_with(storing, |call| {
            let status = if call.header("if-none-match").is_empty() { 200 } else { 304 };
            call.versioned("cache-control: private, no-cache\netag: \"a\"").status(status)
        })
        .await;
    assert_eq!([site.get(ANN).await.gist(), site.get(ANN).await.gist()], [(200, "v1"); 2]);
    assert_eq!((site.get(BOB).await.gist(), site.calls()), ((200, "v3"), 3));
}

#[tokio::test(start_paused = true)]
async fn an_outer_layer_may_name_the_user() {
    let layer = CacheLayer::new(&Cache::in_memory());
    let inner = layer.clone().store_private(true).layer(Origin::new(|call| call.versioned(PRIVATE)));
    let site = by_user(layer).layer(inner);
    for (caller, page, outcome) in
        [(ANN, "v1", Outcome::Miss), (BOB, "v2", Outcome::Miss), (ANN, "v1", Outcome::Hit)]
    {
        let answer = send(site.clone(), request("GET /", caller)).await;
        assert_eq!((answer.page(), answer.outcome()), (page, outcome));
    }
}
