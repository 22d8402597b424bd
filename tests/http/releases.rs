//! Two releases of an app in one namespace.

use std::convert::identity;

use http::Request;
use tower::Layer;
use tower_stampede::{CacheLayer, CacheService, EntryState, Outcome, Purge, Strategy, WritePurge, warm};

use crate::support::{Fleet, Origin, Reply, Store, get, on_both_stores, send, until};

on_both_stores!(
    releases_share_purges_and_no_entries,
    no_release_waits_for_the_fill_of_another,
    a_deploy_takes_no_warmed_page_off_sale,
);

struct App {
    layer: CacheLayer,
    origin: Origin,
    service: CacheService<Origin>,
}

impl App {
    /// Its pages say its name and the number of its call.
    fn on(fleet: &Fleet, node: usize, name: &'static str, policy: fn(CacheLayer) -> CacheLayer) -> Self {
        let origin = Origin::new(move |call| {
            Reply::ok(format!("{name}{}", call.number)).header("surrogate-key", "shop")
        });
        let layer = policy(CacheLayer::new(&fleet.caches[node % fleet.caches.len()])).release(name);
        Self { service: layer.layer(origin.clone()), layer, origin }
    }

    async fn page(&self, path: &str) -> String {
        send(self.service.clone(), get(path)).await.text()
    }
}

async fn fleet(store: Store) -> Fleet {
    Fleet::new(store, Origin::versions(), identity).await
}

async fn releases_share_purges_and_no_entries(store: Store) {
    let fleet = fleet(store).await;
    let old = App::on(&fleet, 1, "old", identity);
    let new = App::on(&fleet, 2, "new", identity);
    let pages = async || [fleet.get(0, "/").await.text(), old.page("/").await, new.page("/").await];
    assert_eq!(pages().await, ["v1", "old1", "new1"]);
    let same = App::on(&fleet, 0, " old\n", identity);
    assert_eq!((same.page("/").await.as_str(), same.origin.calls()), ("old1", 0));
    assert_eq!(App::on(&fleet, 0, " ", identity).page("/").await, "v1");

    for (purge, expected) in [
        (Purge::url("http://shop.test/"), ["v2", "old2", "new2"]),
        (Purge::tag("shop"), ["v2", "old3", "new3"]),
        (Purge::tag("release:old"), ["v2", "old4", "new3"]),
    ] {
        fleet.purge(purge).await;
        assert_eq!(pages().await, expected);
    }
    let narrow = App::on(&fleet, 0, "third", |layer| layer.write_purge(WritePurge::Url));
    send(narrow.service, get("/").method("POST")).await;
    fleet.sync().await;
    assert_eq!(pages().await, ["v3", "old5", "new4"]);
}

async fn no_release_waits_for_the_fill_of_another(store: Store) {
    let fleet = fleet(store).await;
    let old = App::on(&fleet, 0, "old", identity);
    let new = App::on(&fleet, 1, "new", identity);
    old.origin.set(|_| Reply::ok("no such script").status(404));
    old.origin.hold();
    let missing = tokio::spawn(send(old.service.clone(), get("/new.js")));
    old.origin.called(1).await;
    assert_eq!(new.page("/new.js").await, "new1");
    old.origin.release();
    assert_eq!(missing.await.unwrap().status, 404);
    assert_eq!(new.page("/new.js").await, "new1");
}

async fn a_deploy_takes_no_warmed_page_off_sale(store: Store) {
    let fleet = fleet(store).await;
    let sale = |layer: CacheLayer| layer.strategy(Strategy::warmed_only());
    let old = App::on(&fleet, 0, "old", sale);
    let urls = ["http://shop.test/a", "http://shop.test/sold-out", "https://shop.test/b"];
    let requests = urls.map(|url| Request::get(url).body(String::new()).unwrap());
    assert!(warm(old.service.clone(), requests, 1).await.iter().all(|outcome| outcome.is_cached()));
    fleet.purge(Purge::path("/sold-out")).await;
    fleet.purge(Purge::tag("release:old")).await;

    let new = App::on(&fleet, 1, "new", sale);
    assert_eq!([new.page("/a").await, new.page("/a").await], ["new1"; 2]);
    assert_eq!(send(new.service.clone(), Request::get(urls[2])).await.text(), "new2");
    for path in ["/sold-out", "/never"] {
        assert_eq!(send(new.service.clone(), get(path)).await.status, 404);
    }
    assert_eq!(new.origin.calls(), 2);
}

#[tokio::test]
async fn an_outer_layers_release_holds_for_an_inner_one() {
    let fleet = fleet(Store::Memory).await;
    let inner = CacheLayer::new(&fleet.caches[0]).release("schema-1").layer(fleet.origin.clone());
    for (release, expected) in [("old", "v1"), ("new", "v2"), ("old", "v1")] {
        let outer = CacheLayer::new(&fleet.caches[0]).release(release);
        assert_eq!(send(outer.layer(inner.clone()), get("/")).await.text(), expected);
    }
}

#[tokio::test]
async fn a_page_that_was_private_in_one_release_is_shared_in_the_next() {
    let fleet = fleet(Store::Memory).await;
    let old = App::on(&fleet, 0, "old", identity);
    old.origin.set(|_| Reply::ok("mine").header("cache-control", "private"));
    for _ in 0..3 {
        old.page("/").await;
    }
    let new = App::on(&fleet, 0, "new", identity);
    assert_eq!(send(new.service, get("/")).await.outcome(), Outcome::Miss);
}

#[tokio::test]
async fn a_lookup_sees_only_its_own_release() {
    let fleet = fleet(Store::Redis).await;
    App::on(&fleet, 0, "old", identity).page("/").await;
    until("the fill is stored", || fleet.total(|stats| stats.filling) == 0).await;
    for (release, state) in [("old", EntryState::Fresh), ("new", EntryState::Absent)] {
        let layer = App::on(&fleet, 1, release, identity).layer;
        assert_eq!(layer.inspect(get("/").body(()).unwrap()).await.unwrap().state, state);
    }
}

#[tokio::test]
async fn the_purge_of_a_release_removes_its_warmed_entries_from_redis() {
    let fleet = fleet(Store::Redis).await;
    let redis = fleet.redis.as_ref().unwrap();
    let records = || redis.keys().iter().filter(|key| key.ends_with(":records")).count();
    let apps =
        ["old", "new"].map(|name| App::on(&fleet, 0, name, |it| it.strategy(Strategy::logical_expiry())));
    for app in &apps {
        warm(app.service.clone(), [get("/").body(String::new()).unwrap()], 1).await;
    }
    assert_eq!(records(), 2);
    fleet.purge(Purge::tag("release:old")).await;
    until("the old entry is swept", || records() == 1).await;
    assert_eq!(send(App::on(&fleet, 1, "new", identity).service, get("/")).await.outcome(), Outcome::Hit);
}
