//! Purges of one URL, one host, a list, and a page with thousands of tags.

use std::convert::identity;

use http::request::Builder;
use http::{HeaderName, Request};
use tower_stampede::{CacheLayer, Outcome, Purge, PurgeError, Strategy, WritePurge};

use crate::support::{Fleet, Origin, Reply, Store, on_both_stores, secs};

on_both_stores!(
    a_url_or_a_host_is_purged_alone,
    a_list_is_purged_whole_or_not_at_all,
    each_of_many_tags_reaches_its_page
);

const URLS: [&str; 5] = [
    "http://a.test/x?p=1&q=2",
    "https://A.test:8443/x?q=2&p=%31",
    "http://a.test/x",
    "http://a.test/y",
    "http://b.test/x?p=1&q=2",
];

/// Which of the requests are no longer hits, as digits. It leaves them all cached.
pub async fn missing(fleet: &Fleet, requests: impl IntoIterator<Item = Builder>) -> String {
    fleet.sync().await;
    let mut missing = String::new();
    for (index, request) in requests.into_iter().enumerate() {
        if fleet.send(1, request).await.outcome() != Outcome::Hit {
            missing += &index.to_string();
        }
    }
    missing
}

async fn a_url_or_a_host_is_purged_alone(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    assert_eq!(missing(&fleet, URLS.map(Request::get)).await, "01234");
    for (purge, reached) in [
        (Purge::url(" HTTP://a.test/x?p=1&q=2#top"), "01"),
        (Purge::url("https://a.test/x"), "2"),
        (Purge::host("A.test."), "0123"),
        (Purge::host("c.test"), ""),
    ] {
        fleet.purge(purge).await;
        assert_eq!(missing(&fleet, URLS.map(Request::get)).await, reached);
    }
}

#[tokio::test]
async fn a_url_purge_follows_a_layers_key() {
    let policy = |layer: CacheLayer| layer.ignore_host(true).ignore_query_params(["utm_*"]);
    let fleet = Fleet::new(Store::Memory, Origin::versions(), policy).await;
    let requests = || ["http://a.test/x?p=1&utm_id=1", "http://a.test/x?p=2"].map(Request::get);
    missing(&fleet, requests()).await;
    fleet
        .purge(policy(CacheLayer::new(&fleet.caches[0])).purge_for_url("http://b.test/x?utm_id=2&p=1"))
        .await;
    assert_eq!(missing(&fleet, requests()).await, "0");
}

async fn a_list_is_purged_whole_or_not_at_all(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    missing(&fleet, URLS.map(Request::get)).await;
    let list = || (0..5000).map(|number| Purge::tag(number.to_string())).chain([Purge::path("/y")]);
    let refused = fleet.caches[0].purge_many(list().chain([Purge::path("x")])).await;
    assert!(matches!(refused, Err(PurgeError::Invalid(_))));
    assert_eq!(missing(&fleet, URLS.map(Request::get)).await, "");
    fleet.caches[0].purge_many(list()).await.unwrap();
    assert_eq!(missing(&fleet, URLS.map(Request::get)).await, "3");
}

async fn each_of_many_tags_reaches_its_page(store: Store) {
    let (name, tags) =
        (HeaderName::from_static("xkey"), (0..4096).map(|number| format!("t{number} ")).collect::<String>());
    let origin = Origin::new(move |call| Reply::version(call).header("xkey", &tags));
    let fleet =
        Fleet::new(store, origin, |layer| layer.tag_header(name.clone()).hide_header(name.clone())).await;
    let page = || [Request::get("/")];
    missing(&fleet, page()).await;
    let others = |count: usize| (0..count).map(|number| Purge::tag(format!("other{number}")));
    for (purge, more) in [
        (Purge::tag("t0"), 0),
        (Purge::tag("t4095"), 9),
        (Purge::tag("t7"), 1500),
        (Purge::all(), 1),
        (Purge::path("/"), 1),
    ] {
        fleet.caches[0].purge_many(others(more)).await.unwrap();
        assert_eq!(missing(&fleet, page()).await, "");
        fleet.caches[0].purge_many([purge].into_iter().chain(others(more))).await.unwrap();
        assert_eq!(missing(&fleet, page()).await, "0");
    }
}

#[tokio::test]
async fn a_write_can_purge_only_its_own_url_and_partition() {
    let origin = Origin::new(|call| Reply::version(call).header("location", call.header("x-next")));
    let policy = |layer: CacheLayer| {
        layer.write_purge(WritePurge::Url).partition_by(|request| request.headers.get("x-user").cloned())
    };
    let fleet = Fleet::new(Store::Memory, origin, policy).await;
    let of = |user: &str, url: &str| Request::builder().uri(url).header("x-user", user);
    let requests = || {
        [
            of("ann", "http://a.test/"),
            of("bob", "http://a.test/"),
            of("ann", "http://b.test/"),
            of("ann", "http://a.test/?page=2"),
        ]
    };
    missing(&fleet, requests()).await;
    for (write, reached) in [
        (of("ann", "http://a.test/?ajax=1"), ""),
        (of("ann", "http://a.test/"), "0"),
        (of("ann", "http://a.test/add").header("x-next", "/?page=2"), "3"),
    ] {
        fleet.send(0, write.method("POST")).await;
        assert_eq!(missing(&fleet, requests()).await, reached);
    }
}

#[tokio::test]
async fn a_write_can_purge_softly() {
    let policy = |layer: CacheLayer| {
        layer.write_purge(WritePurge::SoftPath).strategy(Strategy::stale_while_revalidate(secs(60)))
    };
    let fleet = Fleet::new(Store::Memory, Origin::versions(), policy).await;
    fleet.get(0, "/").await;
    fleet.send(0, Request::post("/?ajax=1")).await;
    assert_eq!(fleet.get(0, "/").await.outcome(), Outcome::Stale);
}
