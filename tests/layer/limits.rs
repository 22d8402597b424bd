//! Deadlines, caps and shutdown: an origin that hangs or is saturated costs a bounded amount.

use std::convert::identity;

use futures_util::FutureExt;
use futures_util::future::join_all;
use http_body::Frame;
use tokio::time::sleep;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, ServiceExt};
use tower_stampede::{Cache, CacheLayer, Outcome, Purge, Reason, Strategy};

use crate::support::{Fleet, Origin, Reply, Store, get, ms, on_both_stores, secs, send, until};

on_both_stores!(
    fills_past_the_cap_queue_and_past_the_queue_are_refused,
    refreshes_past_the_cap_leave_the_entry_stale,
    a_fill_that_hangs_before_its_headers_ends_in_504,
    shutdown_lets_a_fill_finish,
    calls_that_go_alone_queue_past_their_cap,
);

async fn fills_past_the_cap_queue_and_past_the_queue_are_refused(store: Store) {
    let fleet =
        Fleet::with(store, Origin::versions(), |cache| cache.max_fills(2).max_waiting(3), identity).await;
    fleet.get(0, "/hot").await;
    fleet.origin.hold();
    let queued: Vec<_> = (0..5).map(|shop| fleet.start(0, get(&format!("/shops/{shop}")))).collect();
    fleet.until_waiting(3).await;
    assert_eq!(fleet.origin.calls(), 1 + 2);

    for target in ["/shops/9", "/shops/0"] {
        let refused = fleet.get(0, target).await;
        assert_eq!((refused.status.as_u16(), refused.header("retry-after")), (503, "1"));
        assert_eq!(refused.cache.unwrap().reason(), Some(Reason::Overloaded));
    }
    assert_eq!(fleet.get(0, "/hot").await.outcome(), Outcome::Hit);

    fleet.origin.release();
    for request in queued {
        assert_eq!(request.await.unwrap().status, 200);
    }
    assert_eq!(fleet.get(1, "/shops/9").await.outcome(), Outcome::Miss);
}

async fn refreshes_past_the_cap_leave_the_entry_stale(store: Store) {
    let logical = |layer: CacheLayer| layer.strategy(Strategy::logical_expiry());
    let fleet = Fleet::with(store, Origin::versions(), |cache| cache.max_refreshes(2), logical).await;
    fleet.herd(5, |shop| get(&format!("/shops/{shop}"))).answers().await;
    fleet.purge(Purge::all().soft()).await;
    fleet.origin.hold();
    for shop in 0..5 {
        assert_eq!(fleet.get(0, &format!("/shops/{shop}")).await.outcome(), Outcome::Stale);
    }
    fleet.origin.release();
    until("the refreshes end", || fleet.total(|stats| stats.filling) == 0).await;
    assert_eq!(fleet.origin.calls(), 5 + 2);
}

async fn a_fill_that_hangs_before_its_headers_ends_in_504(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), |layer| layer.fill_timeout(ms(500))).await;
    fleet.origin.hold();
    let answers = fleet.herd(9, |_| get("/shops/1")).answers().await;
    assert!(answers.iter().all(|answer| answer.status == 504), "{answers:?}");
    fleet.origin.release();
    assert_eq!(fleet.get(1, "/shops/1").await.status, 200);
}

async fn shutdown_lets_a_fill_finish(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    fleet.origin.hold();
    fleet.start(0, get("/shops/1"));
    fleet.origin.called(1).await;
    let mut shutdown = Box::pin(fleet.caches[0].shutdown());
    assert!((&mut shutdown).now_or_never().is_none());
    fleet.origin.release();
    shutdown.await;
    assert_eq!(fleet.get(1, "/shops/1").await.text(), "v1");
}

#[tokio::test(start_paused = true)]
async fn shutdown_releases_a_fill_that_hangs() {
    let fleet =
        Fleet::with(Store::Memory, Origin::versions(), |cache| cache.lease(secs(3600)), identity).await;
    fleet.origin.hold();
    let leader = fleet.start(0, get("/shops/1"));
    fleet.origin.called(1).await;
    fleet.caches[0].shutdown().await;
    assert_eq!(leader.await.unwrap().status, 503);

    fleet.origin.release();
    assert_eq!(fleet.get(0, "/shops/1").await.text(), "v2");
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_hangs_in_its_body_gives_up_and_is_retried() {
    let policy = |layer: CacheLayer| layer.strategy(Strategy::logical_expiry()).fill_timeout(secs(20));
    let fleet = Fleet::new(Store::Memory, Origin::versions(), policy).await;
    fleet.get(0, "/shops/1").await;
    fleet.purge(Purge::all().soft()).await;
    let (hanging, feed) = Reply::stream();
    let mut hanging = Some(hanging);
    fleet.origin.set(move |call| hanging.take().unwrap_or_else(|| Reply::version(call)));

    assert_eq!(fleet.get(0, "/shops/1").await.text(), "v1");
    feed.closed().await;
    sleep(secs(2)).await;
    assert_eq!(fleet.get(0, "/shops/1").await.text(), "v1");
    sleep(ms(1)).await;
    assert_eq!(fleet.get(0, "/shops/1").await.text(), "v3");
}

#[tokio::test(start_paused = true)]
async fn a_body_still_streaming_after_5_s_frees_its_waiters_and_its_permit() {
    let (streaming, feed) = Reply::stream();
    let mut streaming = Some(streaming);
    let origin = Origin::new(move |call| streaming.take().unwrap_or_else(|| Reply::version(call)));
    let fleet = Fleet::with(Store::Memory, origin, |cache| cache.max_fills(1), identity).await;
    feed.send(Ok(Frame::data("slow ".into()))).unwrap();
    let leader = fleet.start(0, get("/feed"));
    fleet.origin.called(1).await;

    let waiter = fleet.get(0, "/feed").await;
    assert_eq!((waiter.text().as_str(), waiter.cache.unwrap().reason()), ("v2", Some(Reason::Stream)));
    assert_eq!(fleet.get(0, "/shops/1").await.outcome(), Outcome::Miss);
    feed.send(Ok(Frame::data("stream".into()))).unwrap();
    drop(feed);
    assert_eq!(leader.await.unwrap().text(), "slow stream");
}

#[tokio::test(start_paused = true)]
async fn hits_flow_and_waiters_hold_no_permit_while_the_inner_service_is_saturated() {
    let (origin, cache) = (Origin::versions(), Cache::in_memory());
    let service = CacheLayer::new(&cache).layer(ConcurrencyLimit::new(origin.clone(), 2));
    send(service.clone(), get("/hot")).await;
    origin.hold();
    let herd: Vec<_> = (0..10).map(|_| tokio::spawn(send(service.clone(), get("/shops/1")))).collect();
    until("nine wait", || cache.stats().waiting == 9).await;
    tokio::spawn(send(service.clone(), get("/shops/2")));
    origin.called(3).await;

    assert_eq!(send(service, get("/hot")).await.outcome(), Outcome::Hit);
    origin.release();
    for request in herd {
        assert_eq!(request.await.unwrap().text(), "v2");
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_cache_leaves_no_task() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let fleet = Fleet::new(Store::Memory, Origin::versions(), identity).await;
    fleet.get(0, "/shops/1").await;
    assert!(tasks() > 0);
    drop(fleet);
    until("no task is left", || tasks() == 0).await;
}

async fn calls_that_go_alone_queue_past_their_cap(store: Store) {
    let origin = Origin::new(|call| Reply::version(call).header("cache-control", "private"));
    let fleet = Fleet::with(store, origin, |cache| cache.max_passes(2).max_waiting(4), identity).await;
    fleet.get(0, "/me").await;
    fleet.get(0, "/me").await;
    fleet.origin.hold();
    let methods = ["GET", "POST", "GET", "OPTIONS", "GET", "POST"];
    let queued = methods.map(|method| fleet.start(0, get("/me").method(method)));
    fleet.until_waiting(4).await;
    assert_eq!(fleet.origin.calls(), 2 + 2);
    for method in ["GET", "POST"] {
        assert_eq!(
            fleet.send(0, get("/me").method(method)).await.cache.unwrap().reason(),
            Some(Reason::Overloaded)
        );
    }

    fleet.origin.release();
    for request in queued {
        assert_eq!(request.await.unwrap().outcome(), Outcome::Bypass);
    }
    assert_eq!([fleet.total(|stats| stats.origin_calls), fleet.total(|stats| stats.purges)], [8, 2]);
}

#[tokio::test]
async fn a_node_that_queues_for_a_permit_leaves_the_lease_to_an_idle_one() {
    let fleet = Fleet::with(Store::Redis, Origin::versions(), |cache| cache.max_fills(1), identity).await;
    let stuck = Origin::versions();
    stuck.hold();
    let layer = CacheLayer::new(&fleet.caches[0]);
    let _busy = tokio::spawn(send(layer.layer(stuck.clone()), get("/slow")));
    stuck.called(1).await;
    let queued = tokio::spawn(send(layer.layer(fleet.origin.clone()), get("/hot")));
    fleet.until_waiting(1).await;

    assert_eq!(fleet.get(1, "/hot").await.outcome(), Outcome::Miss);
    assert_eq!(queued.await.unwrap().outcome(), Outcome::Collapsed);
}

#[tokio::test]
async fn a_node_that_waits_for_anothers_fill_holds_no_permit() {
    let fleet = Fleet::with(Store::Redis, Origin::versions(), |cache| cache.max_fills(1), identity).await;
    let _callers = fleet.gather(3).await;
    let _other = fleet.start(1, get("/shops/2"));
    fleet.origin.called(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_call_within_a_call_takes_no_second_permit() {
    let cache = Cache::builder().max_fills(2).max_passes(2).build().unwrap();
    let layer = CacheLayer::new(&cache);
    // The inner layer runs in a task of its own, as it would behind a `Buffer`.
    let inner = layer.layer(Origin::versions());
    let inner =
        tower::service_fn(move |request| tokio::spawn(inner.clone().oneshot(request)).map(Result::unwrap));
    for method in ["GET", "POST"] {
        let call = |shop| send(layer.layer(inner.clone()), get(&format!("/shops/{shop}")).method(method));
        assert!(join_all((0..9).map(call)).await.iter().all(|answer| answer.status == 200), "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_awaits_a_queued_fill_lends_it_its_permit() {
    let cache = Cache::builder().max_fills(1).build().unwrap();
    let layer = CacheLayer::new(&cache);
    let (gate, client) = (Origin::versions(), layer.layer(Origin::versions()));
    gate.hold();
    let (origin, api) = (gate.clone(), client.clone());
    let handler = tower::service_fn(move |request: http::Request<String>| {
        let (origin, api) = (origin.clone(), api.clone());
        async move {
            assert!(origin.oneshot(request).boxed().await.is_ok());
            Ok::<_, std::convert::Infallible>(http::Response::new(
                send(api, get("/api")).boxed().await.text(),
            ))
        }
    });
    let page = tokio::spawn(send(layer.layer(handler), get("/page")));
    gate.called(1).await;
    let queued = tokio::spawn(send(client, get("/api")));
    until("it queues", || cache.stats().waiting == 1).await;
    gate.release();
    assert_eq!([page.await.unwrap().text(), queued.await.unwrap().text()], ["v1"; 2]);
}
