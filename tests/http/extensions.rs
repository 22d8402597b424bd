//! What handlers and middleware tell the layer without a header, and what it tells them.

use std::time::Duration;

use tokio::time::advance;
use tower_stampede::{FullUri, Lifetime, Outcome, Purge, Reason, Tags};

use crate::message::{request, texts};
use crate::site::Site;
use crate::support::{Reply, Store, on_both_stores, secs};

on_both_stores!(
    a_lifetime_outranks_the_layer_and_the_headers_and_sends_none,
    a_lifetime_lifts_no_ban,
    no_store_keeps_a_response_from_the_store_and_from_its_waiters,
    a_lifetime_may_be_as_long_as_a_duration,
    tags_add_up,
    a_full_uri_is_in_the_key_and_is_what_purges_go_by,
);

impl Reply {
    fn lasting(self, lifetime: Lifetime) -> Self {
        self.edit(|response| lifetime.add_to(response.extensions_mut()))
    }

    fn tagged(self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.edit(|response| Tags::new(tags).add_to(response.extensions_mut()))
    }
}

async fn site_of(store: Store, lines: &'static str, lifetime: Lifetime) -> Site {
    store.site(move |call| call.versioned(lines).lasting(lifetime)).await
}

async fn a_lifetime_outranks_the_layer_and_the_headers_and_sends_none(store: Store) {
    for lines in [
        "",
        "cache-control: max-age=5",
        "cache-control: s-maxage=5000",
        "cache-control: no-cache",
        "cdn-cache-control: max-age=5",
        "expires: 0",
        "age: 900",
    ] {
        let site = site_of(store, lines, Lifetime::new(secs(1000))).await;
        let (miss, hit) = (site.get("").await, site.get("").await);
        assert!(matches!(hit.cache.unwrap().ttl(), Some(970..=1000)), "{lines}: {hit:?}");
        for answer in [miss, hit] {
            assert_eq!(answer.header("cache-control"), lines.strip_prefix("cache-control: ").unwrap_or(""));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_is_not_jittered_and_holds_for_any_status() {
    for status in [200, 302, 404, 500] {
        let reply = move |call: &_| Reply::version(call).status(status).lasting(Lifetime::new(secs(1000)));
        let site = Store::Memory.site_with(|layer| layer.ttl(Duration::ZERO).jitter(1.0), reply).await;
        site.get("").await;
        advance(secs(999)).await;
        assert_eq!(site.get("").await.gist(), (status, "v1"));
        advance(secs(2)).await;
        assert_eq!(site.get("").await.gist(), (status, "v2"));
    }
}

async fn a_lifetime_lifts_no_ban(store: Store) {
    for (asked, lines, reason) in [
        ("", "cache-control: private", Reason::Private),
        ("", "cache-control: no-store", Reason::NoStore),
        ("", "set-cookie: session=a", Reason::SetCookie),
        ("cookie: session=a", "", Reason::Credentials),
        ("cookie: session=a", "cache-control: public, max-age=0", Reason::Credentials),
    ] {
        let site = site_of(store, lines, Lifetime::new(secs(1000))).await;
        assert_eq!(site.get(asked).await.why(), Some(reason));
        assert_eq!(site.get(asked).await.page(), "v2");
    }
}

async fn no_store_keeps_a_response_from_the_store_and_from_its_waiters(store: Store) {
    for (lifetime, reason) in
        [(Lifetime::no_store(), Reason::NoStore), (Lifetime::new(Duration::ZERO), Reason::NoLifetime)]
    {
        let site = site_of(store, "cache-control: public, max-age=60", lifetime).await;
        let answers = site.herd([""; 3]).await;
        assert_eq!(
            (answers[0].why(), answers[0].header("cache-control")),
            (Some(reason), "public, max-age=60")
        );
        let mut pages = texts(&answers);
        pages.sort_unstable();
        assert_eq!((pages, site.get("").await.page()), (vec!["v1", "v2", "v3"], "v4"));
    }
}

async fn a_lifetime_may_be_as_long_as_a_duration(store: Store) {
    let site = site_of(store, "", Lifetime::new(Duration::MAX)).await;
    assert_eq!(site.fleet.everywhere("/").await, ["v1"; 3]);
    assert_eq!(site.fleet.total(|stats| stats.redis.errors), 0);
}

#[test]
fn of_two_lifetimes_the_shorter_holds_in_either_order() {
    let (short, long, none) = (Lifetime::new(secs(1)), Lifetime::new(secs(9)), Lifetime::no_store());
    for (first, second, kept) in
        [(short, long, short), (long, short, short), (none, long, none), (long, none, none)]
    {
        let mut extensions = http::Extensions::new();
        first.add_to(&mut extensions);
        second.add_to(&mut extensions);
        assert_eq!(extensions.get(), Some(&kept));
    }
}

async fn tags_add_up(store: Store) {
    let site = store.site(|call| call.versioned("surrogate-key: a").tagged(["b"]).tagged(["c", "d"])).await;
    site.get("").await;
    for (tag, page) in [("other", "v1"), ("a", "v2"), ("b", "v3"), ("c", "v4"), ("d", "v5")] {
        site.fleet.purge(Purge::tag(tag)).await;
        let answer = site.get("").await;
        assert_eq!((answer.page(), answer.header("surrogate-key")), (page, "a"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_on_tags_is_on_their_sum() {
    for (total, reason) in [(8192, None), (8193, Some(Reason::TooManyTags))] {
        let tags = |numbers: std::ops::Range<u32>| numbers.map(|number| number.to_string());
        let reply = move |call: &_| Reply::version(call).tagged(tags(0..200)).tagged(tags(200..total));
        assert_eq!(Store::Memory.site(reply).await.get("").await.why(), reason);
    }
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn as_axum_response_parts_a_handlers_and_a_middlewares_combine() {
    use axum::middleware::map_response;
    use axum::response::Response;
    use tower_stampede::{Cache, CacheLayer};

    let cache = Cache::in_memory();
    let shop = async || (Tags::new(["shop"]), Lifetime::new(secs(100)), "Corner shop");
    let app = axum::Router::new()
        .route("/", axum::routing::get(shop))
        .layer(map_response(async |response: Response| (Tags::new(["tenant"]), response)))
        .layer(map_response(async |response: Response| {
            (Tags::new(["site"]), Lifetime::new(secs(900)), response)
        }))
        .layer(CacheLayer::new(&cache));
    let status = async || crate::support::send(app.clone(), request("GET /", "")).await.cache.unwrap();

    for tag in ["shop", "tenant", "site", "shop"] {
        assert_eq!(status().await.outcome(), Outcome::Miss);
        assert_eq!(status().await.ttl(), Some(100));
        cache.purge(Purge::tag(tag)).await.unwrap();
    }
}

async fn a_full_uri_is_in_the_key_and_is_what_purges_go_by(store: Store) {
    let site = store.site(Reply::version).await;
    let stripped = async |method: &str, full: &'static str| {
        let request = request(&format!("{method} /x"), "").extension(FullUri(full.parse().unwrap()));
        site.fleet.send(0, request).await.text()
    };
    let both = async || [stripped("GET", "/a/x").await, stripped("GET", "/b/x").await];
    assert_eq!(both().await, ["v1", "v2"]);
    assert_eq!(site.fleet.origin.called(1).await.head.uri, "/x");

    site.fleet.purge(Purge::path("/x")).await;
    assert_eq!(both().await, ["v1", "v2"]);
    site.fleet.purge(Purge::prefix("/a/")).await;
    assert_eq!(both().await, ["v3", "v2"]);
    stripped("PUT", "/b/x").await;
    assert_eq!(both().await, ["v3", "v5"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_uri_outranks_axums_own() {
    let site = Store::Memory.site(Reply::version).await;
    for (full, page) in [("/a/x", "v1"), ("/b/x", "v2"), ("/a/x", "v1")] {
        let request = request("GET /x", "")
            .extension(axum::extract::OriginalUri("/x".parse().unwrap()))
            .extension(FullUri(full.parse().unwrap()));
        assert_eq!(site.fleet.send(0, request).await.page(), page);
    }
}

#[test]
fn each_outcome_has_a_stable_label() {
    use Outcome::{Absent, Bypass, Collapsed, Hit, Miss, Refused, Stale};
    assert_eq!(
        [Hit, Stale, Miss, Collapsed, Bypass, Absent, Refused].map(Outcome::as_str),
        ["hit", "stale", "miss", "collapsed", "bypass", "absent", "refused"]
    );
}
