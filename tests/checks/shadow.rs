//! Shadow mode changes no answer, and tells what the cache would have done.

use bytes::Bytes;
use http::Request;
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::{advance, sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_stampede::{CacheLayer, Outcome, Reason, Strategy, Verdict};

use crate::rig::{alarms, as_agent, browse, by_agent, public, until_shadowed, until_verdict};
use crate::support::{Fleet, Origin, Reply, Store, get, on_both_stores, secs, send};

on_both_stores!(
    the_hit_ratio_is_the_one_that_the_whole_fleet_would_have,
    a_herd_is_not_held_up_and_would_have_cost_one_call,
    a_leak_is_named_and_stays_closed_after_the_switch,
);

async fn shadowed(store: Store, origin: Origin) -> Fleet {
    Fleet::new(store, origin, |layer| layer.shadow(true)).await
}

async fn the_hit_ratio_is_the_one_that_the_whole_fleet_would_have(store: Store) {
    let origin = || {
        Origin::new(|call| match call.head.uri.path() {
            "/private" => Reply::ok("mine").header("cache-control", "private"),
            "/tagged" if call.header("if-none-match") == "\"1\"" => public("").status(304),
            "/tagged" => public("tagged").header("etag", "\"1\""),
            _ => Reply::ok("unmarked"),
        })
    };
    let request = |turn: usize| match turn % 8 {
        0 => get("/private"),
        1 => get("/tagged").header("if-none-match", "\"1\""),
        2 => get("/tagged"),
        3 => get("/page").header("cookie", "session=1"),
        4 => get("/page").header("accept-language", ["de", "fr"][turn / 8 % 2]),
        5 if turn == 37 => Request::post("/page").header("host", "shop.test"),
        5 => get(&format!("/page?id={}", turn % 5)),
        _ => get("/page"),
    };
    let (real, shadow) = (Fleet::new(store, origin(), |layer| layer).await, shadowed(store, origin()).await);
    for turn in 0..80 {
        for fleet in [&real, &shadow] {
            fleet.send(turn % 3, request(turn)).await;
            fleet.sync().await;
        }
        let would_hit = until_shadowed(&shadow, turn as u64 + 1).await;
        assert_eq!(would_hit, real.total(|stats| stats.hits), "after request {turn}");
    }
    assert!(real.total(|stats| stats.hits) > 30);
    assert_eq!((shadow.origin.calls(), alarms(&shadow)), (80, 0));
}

async fn a_herd_is_not_held_up_and_would_have_cost_one_call(store: Store) {
    let fleet = shadowed(store, Origin::new(|_| public("page"))).await;
    fleet.origin.hold();
    let herd = fleet.herd(30, |_| get("/"));
    fleet.origin.called(30).await;
    fleet.origin.release();
    herd.all_get(200, "page").await;
    assert_eq!(until_shadowed(&fleet, 30).await, 29);
}

async fn a_leak_is_named_and_stays_closed_after_the_switch(store: Store) {
    let fleet = shadowed(store, Origin::new(|call| by_agent(call).header("x-token", "secret"))).await;
    let answers = browse(&fleet, 20, |turn| as_agent("/me", turn % 3)).await;
    assert!(answers.iter().enumerate().all(|(turn, it)| it.text() == format!("secret of agent{}", turn % 3)));
    until_verdict(&fleet.caches[0], "/me", Verdict::Personal).await;
    if let Some(redis) = &fleet.redis {
        let read =
            |key: String| ["get", "hvals"].map(|command| redis.cli(&["--no-raw", command, &key])).concat();
        let records: String = redis.keys().into_iter().map(read).collect();
        assert!(records.contains("content-length") && !records.contains("secret"), "{records}");
    }
    let switched = CacheLayer::new(&fleet.caches[0]).layer(fleet.origin.clone());
    assert_eq!(send(switched, as_agent("/me", 7)).await.cache.unwrap().reason(), Some(Reason::Personal));
}

#[tokio::test(start_paused = true)]
async fn no_setting_changes_a_request_or_its_answer_and_no_real_entry_is_used_or_left() {
    let origin = Origin::new(|call| {
        let seen = [&call.head.uri.to_string(), call.header("cookie"), call.header("accept-encoding")];
        public(format!("{} {}", call.number, seen.join(" "))).header("x-debug", "1")
    });
    let tidy = |layer: CacheLayer| {
        let layer = layer.strip_cookies(["a"]).strip_query_params(["b"]).encodings(["gzip"]);
        layer.strip_response_header("x-debug".parse().unwrap()).absent_if(|head| head.uri.path() == "/new")
    };
    let fleet = Fleet::new(Store::Memory, origin, |layer| tidy(layer).shadow(true)).await;
    let real = tidy(CacheLayer::new(&fleet.caches[0])).layer(fleet.origin.clone());
    let request = |path| get(path).header("cookie", "a=1").header("accept-encoding", "br, gzip");
    let first = fleet.send(0, request("/?b=2")).await;
    assert_eq!((first.text().as_str(), first.header("x-debug")), ("1 /?b=2 a=1 br, gzip", "1"));
    assert_eq!(first.header("cache-status"), "stampede; fwd=bypass; detail=shadow");
    until_shadowed(&fleet, 1).await;
    assert_eq!(send(real, request("/?b=2")).await.outcome(), Outcome::Miss);
    assert_eq!(fleet.send(0, request("/?b=2")).await.text(), "3 /?b=2 a=1 br, gzip");
    assert_eq!(fleet.get(0, "/new").await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn a_body_streams_through_and_a_missing_purge_is_named() {
    let (reply, feed) = Reply::stream();
    let mut reply = Some(reply.header("cache-control", "max-age=600"));
    let fleet =
        shadowed(Store::Memory, Origin::new(move |_| reply.take().unwrap_or_else(|| public("10")))).await;
    let mut body =
        fleet.nodes[0].clone().oneshot(get("/").body(String::new()).unwrap()).await.unwrap().into_body();
    for digit in ["1", "0"] {
        feed.send(Ok(Frame::data(Bytes::from(digit)))).unwrap();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), digit);
    }
    drop(feed);
    assert!(body.frame().await.is_none());
    browse(&fleet, 2, |_| get("/")).await;
    until_verdict(&fleet.caches[0], "/", Verdict::Same).await;

    advance(secs(30)).await;
    fleet.origin.set(|_| public("12"));
    browse(&fleet, 100, |_| get("/")).await;
    let row = until_verdict(&fleet.caches[0], "/", Verdict::Stale).await;
    assert_eq!((row.age.unwrap().as_secs(), row.checks, fleet.total(|stats| stats.purges)), (31, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn it_tells_whether_a_page_that_cookies_keep_from_the_cache_is_the_same_for_all() {
    let origin = Origin::new(|call| {
        Reply::ok(if call.head.uri == "/cart" { call.header("cookie") } else { "" }.to_owned())
    });
    let fleet = shadowed(Store::Memory, origin).await;
    browse(&fleet, 40, |turn| {
        get(["/cart", "/about"][turn % 2]).header("cookie", format!("id={}", turn % 3))
    })
    .await;
    assert_eq!((until_shadowed(&fleet, 40).await, alarms(&fleet)), (0, 0));
    let checks = fleet.caches[0].checks();
    let found: Vec<_> = checks.unshared.iter().map(|row| (&*row.path, row.verdict)).collect();
    assert_eq!(found, [("/cart", Verdict::Personal), ("/about", Verdict::Same)]);
    assert_eq!(checks.paths, []);
    let costliest = &fleet.caches[0].costliest_paths()[0];
    assert_eq!((costliest.reason, &*costliest.culprits), ("credentials", &["cookie:id".to_owned()][..]));
}

#[tokio::test(start_paused = true)]
async fn no_limit_of_the_cache_holds_up_or_refuses_a_request() {
    let origin = Origin::new(|_| public("page"));
    let fleet = Fleet::with(Store::Memory, origin, |it| it.max_passes(2), |it| it.shadow(true)).await;
    fleet.origin.hold();
    let herd = fleet.herd(10, |_| get("/"));
    fleet.origin.called(10).await;
    fleet.origin.release();
    herd.all_get(200, "page").await;
}

#[tokio::test(start_paused = true)]
async fn a_feed_that_never_ends_would_not_have_hit() {
    let mut feeds = Vec::new();
    let origin = Origin::new(move |_| {
        let (reply, feed) = Reply::stream();
        feed.send(Ok(Frame::data(Bytes::from("tick")))).unwrap();
        feeds.push(feed);
        reply
    });
    let fleet = shadowed(Store::Memory, origin).await;
    for turn in 1..4 {
        let response = fleet.nodes[0].clone().oneshot(get("/").body(String::new()).unwrap()).await.unwrap();
        response.into_body().frame().await;
        assert_eq!(until_shadowed(&fleet, turn).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_nested_layers_only_the_inner_would_have_hit() {
    let fleet = shadowed(Store::Memory, Origin::new(|_| public("page"))).await;
    let outer = CacheLayer::new(&fleet.caches[0]).name("outer").shadow(true).layer(fleet.nodes[0].clone());
    for turn in 1..4 {
        send(outer.clone(), get("/")).await;
        assert_eq!(until_shadowed(&fleet, 2 * turn).await, turn - 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_hit_ratio_follows_the_strategy_as_entries_expire() {
    for strategy in
        [Strategy::single_flight(), Strategy::stale_while_revalidate(secs(3)), Strategy::logical_expiry()]
    {
        let fleet = async |is_shadow| {
            let policy = |it: CacheLayer| it.strategy(strategy).ttl(secs(10)).shadow(is_shadow);
            Fleet::new(Store::Memory, Origin::new(|_| Reply::ok(vec![0; 1 << 20])), policy).await
        };
        let (real, shadow) = (fleet(false).await, fleet(true).await);
        let mut hits = 0;
        for _ in 0..20 {
            hits += u64::from(real.get(0, "/").await.outcome() != Outcome::Miss);
            shadow.get(0, "/").await;
            sleep(secs(7)).await;
        }
        assert_eq!(until_shadowed(&shadow, 20).await, hits, "{strategy:?}");
    }
}

#[tokio::test]
async fn no_answer_waits_for_a_frozen_redis() {
    let fleet = shadowed(Store::Redis, Origin::versions()).await;
    fleet.redis.as_ref().unwrap().freeze();
    for call in 1..20 {
        assert_eq!(timeout(secs(2), fleet.get(0, "/")).await.unwrap().text(), format!("v{call}"));
    }
    fleet.redis.as_ref().unwrap().thaw();
    until_shadowed(&fleet, 19).await;
}
