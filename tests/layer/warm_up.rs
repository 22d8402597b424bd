//! Warm-up, `warmed_only`, and ids that cannot exist.

use std::convert::identity;

use tower::Layer;
use tower_stampede::{CacheLayer, Outcome, Purge, Reason, Strategy, WarmOutcome, warm};

use crate::support::{Fleet, Origin, Reply, Store, get, on_both_stores, secs, send, until};

on_both_stores!(
    each_request_of_a_warm_up_has_its_outcome,
    a_warm_up_keeps_to_its_concurrency,
    warmed_only_answers_404_until_warmed_and_after_a_hard_purge,
    under_warmed_only_a_write_purges_softly,
    a_write_is_soft_or_hard_by_the_entry_and_not_by_its_own_layer,
    under_warmed_only_a_signed_in_user_goes_to_the_origin,
    an_id_that_cannot_exist_never_reaches_the_origin,
    a_warmed_entry_is_for_all_and_its_refresh_carries_nobodys_headers,
    a_warm_up_that_asks_for_a_language_loads_that_language,
    a_warm_up_replaces_a_visitors_entry_with_one_for_all,
);

async fn load(fleet: &Fleet, paths: &[&str], concurrency: usize) -> Vec<WarmOutcome> {
    warm(fleet.nodes[0].clone(), paths.iter().map(|path| get(path).body(String::new()).unwrap()), concurrency)
        .await
}

async fn on_sale(store: Store) -> Fleet {
    let fleet = Fleet::new(store, Origin::versions(), |layer| layer.strategy(Strategy::warmed_only())).await;
    assert_eq!(load(&fleet, &["/items/1"], 1).await, [WarmOutcome::Stored]);
    fleet
}

async fn each_request_of_a_warm_up_has_its_outcome(store: Store) {
    let origin = Origin::new(|call| match call.head.uri.path() {
        "/private" => Reply::ok("").header("cache-control", "private"),
        "/missing" => Reply::ok("").status(404),
        "/cut" => Reply::cut("half"),
        "/error" => Reply::Error,
        _ => Reply::version(call),
    });
    let fleet = Fleet::new(store, origin, identity).await;
    let not_stored =
        |status: u16, reason| WarmOutcome::NotStored { status: status.try_into().unwrap(), reason };
    assert_eq!(
        load(&fleet, &["/a", "/a", "/private", "/missing", "/cut", "/error"], 1).await,
        [
            WarmOutcome::Stored,
            WarmOutcome::AlreadyCached,
            not_stored(200, Some(Reason::Private)),
            not_stored(404, None),
            not_stored(200, Some(Reason::OriginFailed)),
            WarmOutcome::Failed("the origin failed".into()),
        ]
    );
    assert_eq!(fleet.everywhere("/a").await, ["v1"; 3]);
}

async fn a_warm_up_keeps_to_its_concurrency(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    fleet.origin.hold();
    let watch = async {
        for released in 0..4 {
            fleet.origin.release_through(released);
            fleet.origin.called(released + 2).await;
            fleet.sync().await;
            assert_eq!(fleet.origin.calls(), released + 2);
        }
        fleet.origin.release();
    };
    let (outcomes, ()) = tokio::join!(load(&fleet, &["/1", "/2", "/3", "/4", "/5", "/6"], 2), watch);
    assert_eq!(outcomes, vec![WarmOutcome::Stored; 6]);
}

async fn warmed_only_answers_404_until_warmed_and_after_a_hard_purge(store: Store) {
    let fleet = on_sale(store).await;
    fleet.herd(9, |_| get("/items/2")).all_get(404, "Not found\n").await;
    assert_eq!(fleet.everywhere("/items/1").await, ["v1"; 3]);

    fleet.purge(Purge::prefix("/items/")).await;
    fleet.herd(9, |_| get("/items/1")).all_get(404, "Not found\n").await;
    assert_eq!(load(&fleet, &["/items/1"], 1).await, [WarmOutcome::Stored]);
    assert_eq!(fleet.everywhere("/items/1").await, ["v2"; 3]);
}

async fn under_warmed_only_a_write_purges_softly(store: Store) {
    let fleet = on_sale(store).await;
    fleet.send(0, get("/items/1").method("PUT")).await;
    assert_eq!(fleet.get(0, "/items/1").await.outcome(), Outcome::Stale);
    until("the refresh ends", || fleet.total(|stats| stats.filling) == 0).await;
    assert_eq!(fleet.everywhere("/items/1").await, ["v3"; 3]);
}

async fn a_write_is_soft_or_hard_by_the_entry_and_not_by_its_own_layer(store: Store) {
    let fleet = on_sale(store).await;
    let layer = CacheLayer::new(&fleet.caches[0]).strategy(Strategy::logical_expiry());
    let shop = layer.layer(fleet.origin.clone());
    assert_eq!(send(shop.clone(), get("/cart")).await.text(), "v2");

    fleet.send(0, get("/cart").method("PUT")).await;
    assert_eq!(send(shop.clone(), get("/cart")).await.text(), "v4");

    send(shop, get("/items/1").method("PUT")).await;
    assert_eq!(fleet.get(0, "/items/1").await.outcome(), Outcome::Stale);
}

async fn under_warmed_only_a_signed_in_user_goes_to_the_origin(store: Store) {
    let fleet = on_sale(store).await;
    assert_eq!(fleet.send(1, get("/items/1").header("cookie", "user=1")).await.text(), "v2");
    assert_eq!(fleet.send(1, get("/items/2").header("cookie", "user=1")).await.status, 404);
    assert_eq!(fleet.everywhere("/items/1").await, ["v1"; 3]);
    assert_eq!(fleet.send(1, get("/items/1").header("cookie", "user=2")).await.text(), "v3");

    fleet.purge(Purge::path("/items/1")).await;
    assert_eq!(fleet.send(1, get("/items/1").header("cookie", "user=1")).await.status, 404);
}

async fn an_id_that_cannot_exist_never_reaches_the_origin(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), |layer| {
        layer.absent_if(|request| request.uri.path() != "/items/1")
    })
    .await;
    let answers = fleet.herd(30, |id| get(&format!("/items/x{id}"))).all_get(404, "Not found\n").await;
    assert_eq!(answers[0].header("cache-status"), "stampede; detail=absent");
    assert_eq!(fleet.get(0, "/items/1").await.text(), "v1");
}

fn records(fleet: &Fleet) -> Vec<String> {
    fleet.redis.as_ref().unwrap().keys().into_iter().filter(|key| key.ends_with(":records")).collect()
}

#[tokio::test]
async fn a_warmed_entry_has_no_ttl_and_is_swept_once_purged() {
    let fleet = on_sale(Store::Redis).await;
    assert_eq!(fleet.redis.as_ref().unwrap().cli(&["ttl", &records(&fleet)[0]]).trim(), "-1");
    fleet.purge(Purge::all()).await;
    until("the entry is swept", || records(&fleet).is_empty()).await;
    assert_eq!(fleet.get(1, "/items/1").await.status, 404);
}

#[tokio::test]
async fn a_warmed_entry_that_redis_lost_is_filled_as_usual() {
    for loses_everything in [false, true] {
        let fleet = on_sale(Store::Redis).await;
        fleet.sync().await;
        let key = records(&fleet).remove(0);
        fleet.redis.as_ref().unwrap().cli(&if loses_everything {
            vec!["flushall"]
        } else {
            vec!["del", &key]
        });
        assert_eq!(fleet.get(1, "/items/1").await.text(), "v2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_warmed_entry_outlives_the_idle_limit() {
    let strategy = Strategy::logical_expiry().drop_when_idle(Some(secs(60)));
    let fleet = Fleet::new(Store::Memory, Origin::versions(), |layer| layer.strategy(strategy)).await;
    fleet.get(0, "/items/1").await;
    assert_eq!(load(&fleet, &["/items/1"], 1).await, [WarmOutcome::Stored]);
    tokio::time::sleep(secs(600)).await;
    assert_eq!(fleet.get(0, "/items/1").await.text(), "v2");
}

#[tokio::test]
async fn an_https_url_is_warmed_for_visitors_with_and_without_a_tls_proxy() {
    let origin =
        Origin::new(|call| Reply::ok(call.header("x-forwarded-proto").to_owned()).header("vary", "accept"));
    let fleet = Fleet::new(Store::Redis, origin, |layer| layer.strategy(Strategy::warmed_only())).await;
    let direct = || http::Request::get("https://shop.test/items/1");
    let outcomes = warm(fleet.nodes[0].clone(), [direct().body(String::new()).unwrap()], 1).await;
    assert_eq!(outcomes, [WarmOutcome::Stored]);

    for request in [direct(), get("/items/1").header("x-forwarded-proto", "https")] {
        assert_eq!(fleet.send(1, request).await.text(), "https");
    }
    assert_eq!((fleet.get(1, "/items/1").await.status.as_u16(), fleet.origin.calls()), (404, 1));
}

async fn a_warmed_entry_is_for_all_and_its_refresh_carries_nobodys_headers(store: Store) {
    let origin = Origin::new(|call| {
        let sent = ["x-who", "accept-language", "cookie", "referer"].map(|name| call.header(name));
        Reply::ok(format!("v{}{}", call.number, sent.concat()))
    });
    let fleet = Fleet::new(store, origin, |layer| layer.strategy(Strategy::logical_expiry())).await;
    let visitor = |name| {
        get("/")
            .header("x-who", name)
            .header("accept-language", name)
            .header("cookie", "_ga=1")
            .header("referer", name)
    };
    assert_eq!(fleet.send(0, visitor("ann")).await.text(), "v1annann_ga=1ann");
    until("the fill has ended", || fleet.total(|stats| stats.filling) == 0).await;
    assert_eq!(load(&fleet, &["/"], 1).await, [WarmOutcome::Stored]);

    for (stale, fresh) in [("v2", "v3"), ("v3", "v4")] {
        fleet.purge(Purge::path("/").soft()).await;
        assert_eq!(fleet.send(0, visitor("bob")).await.text(), stale);
        fleet.origin.called(fresh[1..].parse().unwrap()).await;
        until("the refresh has ended", || fleet.total(|stats| stats.filling) == 0).await;
        assert_eq!(fleet.send(1, visitor("eve")).await.text(), fresh);
    }
}

async fn a_warm_up_that_asks_for_a_language_loads_that_language(store: Store) {
    let origin = Origin::new(|call| Reply::ok(call.header("accept-language").to_owned()));
    let fleet = Fleet::new(store, origin, |layer| layer.strategy(Strategy::warmed_only())).await;
    let asking = |language| get("/").header("accept-language", language);
    let requests = ["de", "fr"].map(|language| asking(language).body(String::new()).unwrap());
    assert_eq!(warm(fleet.nodes[0].clone(), requests, 1).await, [const { WarmOutcome::Stored }; 2]);
    for (languages, page) in [("de,en;q=0.5", "de"), ("fr", "fr")] {
        assert_eq!(fleet.send(1, asking(languages).header("x-who", "ann")).await.text(), page);
    }
    assert_eq!(fleet.origin.calls(), 2);
}

async fn a_warm_up_replaces_a_visitors_entry_with_one_for_all(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    fleet.get(0, "/").await;
    until("the fill has ended", || fleet.total(|stats| stats.filling) == 0).await;
    assert_eq!(load(&fleet, &["/", "/"], 1).await, [WarmOutcome::Stored, WarmOutcome::AlreadyCached]);
    assert_eq!(fleet.send(1, get("/").header("accept-language", "fr")).await.text(), "v2");
}
