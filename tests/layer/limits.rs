//! Deadlines, caps and shutdown: an origin that hangs or is saturated costs a bounded amount.

use std::convert::identity;

use http_body::Frame;
use tokio::time::sleep;
use tower::Layer;
use tower::limit::ConcurrencyLimit;
use tower_stampede::{Cache, CacheLayer, Outcome, Purge, Reason, Strategy};

use crate::support::{Fleet, Origin, Reply, Store, get, ms, on_both_stores, secs, send, until};

on_both_stores!(
    fills_past_the_cap_queue_and_past_the_queue_are_refused,
    refreshes_past_the_cap_leave_the_entry_stale,
    a_fill_that_hangs_before_its_headers_ends_in_504,
    shutdown_lets_a_fill_finish,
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
    assert!(futures_util::FutureExt::now_or_never(&mut shutdown).is_none());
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
