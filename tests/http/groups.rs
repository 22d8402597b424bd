//! A write's answer names what it has changed: `Cache-Group-Invalidation` (RFC 9875), and `Purges`.

use std::convert::identity;

use http::Request;
use http::request::Builder;
use tower::Layer;
use tower_stampede::{CacheLayer, Outcome, Purge, Purges, Strategy, Tags};

use crate::purge_targets::missing;
use crate::support::{Call, Fleet, Origin, Reply, Store, on_both_stores, secs, send};

on_both_stores!(a_write_purges_its_groups_within_its_host, a_handler_names_purges_in_an_extension);

const PAGES: [&str; 6] = [
    "http://a.test/group",
    "http://a.test/key",
    "http://a.test/tags",
    "http://a.test/city",
    "http://a.test/plain",
    "http://b.test/group",
];

/// A request says in `x-changed` and `x-status` how it is to be answered.
fn app(call: &Call) -> Reply {
    let reply = Reply::version(call).header("cache-control", "max-age=60");
    let mut reply = match call.head.uri.path() {
        "/group" => reply.header("cache-groups", r#""all", "list""#),
        "/key" => reply.header("surrogate-key", "list"),
        "/tags" => reply.edit(|response| Tags::new(["list"]).add_to(response.extensions_mut())),
        "/city" => reply.header("cache-groups", r#""new york""#),
        _ => reply,
    };
    for line in call.head.headers.get_all("x-changed") {
        reply = reply.header("cache-group-invalidation", line);
    }
    if let Some(purges) = call.head.extensions.get::<Purges>() {
        reply = reply.edit(|response| purges.clone().add_to(response.extensions_mut()));
    }
    reply.status(call.header("x-status").parse().unwrap_or(200))
}

fn write(changed: &str) -> Builder {
    Request::post("http://A.test:8080/items").header("x-changed", changed)
}

async fn missing_after(fleet: &Fleet, write: Builder) -> String {
    missing(fleet, PAGES.map(Request::get)).await;
    fleet.send(0, write).await;
    missing(fleet, PAGES.map(Request::get)).await
}

async fn a_write_purges_its_groups_within_its_host(store: Store) {
    let fleet = Fleet::new(store, Origin::new(app), identity).await;
    let too_many: String = (0..=8192).map(|number| format!("g{number},")).collect();
    for (write, reached) in [
        (write(r#""list", "none""#), "012"),
        (write("all"), "0"),
        (write(r#""List""#), ""),
        (write(r#""all""#).header("x-changed", r#""new york""#), "03"),
        (write(r#""new", "york""#), ""),
        (write(r#""all, "new york"#), "03"),
        (write("all").header("x-status", "409"), "0"),
        (write("all").header("x-status", "500"), "0"),
        (write("all").method("GET"), ""),
        (write("all").method("OPTIONS"), ""),
        (write("all").header("content-type", "application/grpc"), "0"),
        (write(&too_many), "01234"),
    ] {
        let described = format!("{write:.300?}");
        assert_eq!(missing_after(&fleet, write).await, reached, "{described}");
    }
}

#[tokio::test]
async fn a_group_is_a_tag_on_every_host() {
    let fleet = Fleet::new(Store::Memory, Origin::new(app), identity).await;
    missing(&fleet, PAGES.map(Request::get)).await;
    for (tag, reached) in [("all", "05"), ("new%20york", "3")] {
        fleet.purge(Purge::tag(tag)).await;
        assert_eq!(missing(&fleet, PAGES.map(Request::get)).await, reached);
    }
}

#[tokio::test]
async fn tenants_behind_a_proxy_are_apart_though_it_sends_one_host() {
    let fleet = Fleet::new(Store::Memory, Origin::new(app), identity).await;
    let via_proxy =
        |request: Builder, host: &str| request.header("x-forwarded-host", format!("{host}, edge"));
    let pages = || ["a.test", "b.test"].map(|host| via_proxy(Request::get("http://app/group"), host));
    missing(&fleet, pages()).await;
    for (write, reached) in
        [(via_proxy(write("all").uri("http://app/items"), "b.test"), "1"), (write("all"), "0")]
    {
        fleet.send(0, write).await;
        assert_eq!(missing(&fleet, pages()).await, reached);
    }
}

#[tokio::test]
async fn an_entry_that_all_hosts_share_is_in_the_groups_of_each() {
    let fleet = Fleet::new(Store::Memory, Origin::new(app), |layer| layer.ignore_host(true)).await;
    assert_eq!(missing_after(&fleet, write("all").uri("http://c.test/items")).await, "0");
}

#[tokio::test]
async fn the_header_is_obeyed_where_writes_purge_no_path() {
    let fleet = Fleet::new(Store::Memory, Origin::new(app), |layer| layer.purge_on_write(false)).await;
    assert_eq!(missing_after(&fleet, write("all").uri("http://a.test/plain")).await, "0");
    assert_eq!(fleet.total(|stats| stats.purges), 1);
}

#[tokio::test]
async fn a_page_whose_groups_may_be_misread_is_not_stored() {
    let origin = Origin::new(|call| Reply::version(call).header("cache-groups", r#""all", "list"#));
    let fleet = Fleet::new(Store::Memory, origin, identity).await;
    assert_eq!(fleet.everywhere("/").await, ["v1", "v2", "v3"]);
}

#[tokio::test]
async fn a_304_adds_groups_and_drops_none() {
    for group in ["old", "new"] {
        let origin = Origin::new(|call| match call.header("if-none-match") {
            "" => app(call).header("etag", "\"1\"").header("cache-groups", "\"old\""),
            _ => Reply::ok("").status(304).header("cache-groups", "\"new\""),
        });
        let fleet = Fleet::new(Store::Memory, origin, identity).await;
        let page = || Request::get("http://a.test/");
        fleet.send(0, page()).await;
        fleet.purge(Purge::path("/").soft()).await;
        assert_eq!(fleet.send(0, page()).await.header("cache-groups"), "\"new\"");
        fleet.send(0, write(group)).await;
        assert_eq!(fleet.send(0, page()).await.text(), "v4", "{group}");
    }
}

#[tokio::test]
async fn a_warmed_only_page_stays_on_sale_while_it_is_refreshed() {
    let strategy = |layer: CacheLayer| layer.strategy(Strategy::warmed_only());
    let fleet = Fleet::new(Store::Memory, Origin::new(app), strategy).await;
    let page = || Request::get(PAGES[0]);
    tower_stampede::warm(fleet.nodes[0].clone(), [page().body(String::new()).unwrap()], 1).await;
    let other_route = CacheLayer::new(&fleet.caches[0]).ttl(secs(1)).layer(fleet.origin.clone());
    send(other_route, write("all")).await;
    let answer = fleet.send(0, page()).await;
    assert_eq!((answer.outcome(), answer.text().as_str()), (Outcome::Stale, "v1"));
}

async fn a_handler_names_purges_in_an_extension(store: Store) {
    let fleet = Fleet::new(store, Origin::new(app), identity).await;
    for (purges, reached) in [
        (Purges::groups(["all", "new york"]), "03"),
        (Purges::tags(["none, all"]), "05"),
        (Purges::new([Purge::path("malformed"), Purge::path("/plain")]), "4"),
    ] {
        assert_eq!(missing_after(&fleet, write("").method("GET").extension(purges.clone())).await, "");
        assert_eq!(missing_after(&fleet, write("").extension(purges)).await, reached);
    }
}
