//! Deadlines, and the statuses that the cache makes itself.

use std::convert::identity;

use tonic::transport::Endpoint;
use tower_stampede::{Cache, CacheLayer};

use crate::rig::{Crowd, GET_ITEM, Setup, Shop, ask, in_every_setup, link_of};
use crate::support::{Fleet, Origin, Reply, Store, ms, redis, until};
use crate::wire::{Wire, message, skip, unary};

in_every_setup!(
    a_short_deadline_fails_only_its_own_caller,
    a_wait_that_runs_out_is_deadline_exceeded,
    a_fill_that_runs_out_is_deadline_exceeded,
    an_absent_call_is_not_found,
);

async fn a_short_deadline_fails_only_its_own_caller(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    shop.origin.hold();
    let mut hasty = ask("kettle");
    hasty.set_timeout(ms(200));
    // tonic's own timers say CANCELLED, and may be first.
    let got = shop.item(0, hasty).await;
    assert!(["DeadlineExceeded", "Cancelled"].contains(&got.text.as_str()), "{got:?}");

    let crowd = shop.crowd(9, |_| ask("kettle"));
    until("the crowd waits", || shop.total(|stats| stats.waiting) >= 8).await;
    assert_eq!(shop.origin.called(1).await.header("grpc-timeout"), "");
    shop.origin.release();
    crowd.all_get("kettle v1").await;
}

async fn a_wait_that_runs_out_is_deadline_exceeded(setup: Setup) {
    let shop = Shop::new(setup, |layer| layer.wait(ms(100))).await;
    shop.origin.hold();
    let leader = shop.crowd(1, |_| ask("kettle"));
    shop.origin.called(1).await;
    shop.crowd(3, |_| ask("kettle")).all_get("DeadlineExceeded").await;
    shop.origin.release();
    leader.all_get("kettle v1").await;
    assert_eq!(shop.total(|stats| stats.refused), 3);
}

async fn a_fill_that_runs_out_is_deadline_exceeded(setup: Setup) {
    let shop = Shop::new(setup, |layer| layer.fill_timeout(ms(100))).await;
    shop.origin.hold();
    let status = shop.item(0, ask("kettle")).await.status.unwrap();
    assert_eq!(status.code(), tonic::Code::DeadlineExceeded);
    assert_eq!(status.message(), "the origin did not answer in time");
}

async fn an_absent_call_is_not_found(setup: Setup) {
    let shop = Shop::new(setup, |layer| layer.absent_if(|_| true)).await;
    assert_eq!(shop.items("kettle").await, ["NotFound"; 3]);
    assert_eq!(shop.origin.calls(), 0);
}

/// With bare HTTP/2 on both sides, the only timer is the cache's.
#[tokio::test]
async fn a_waiter_is_answered_at_its_deadline() {
    let wire = Wire::new(Store::Redis, Origin::new(|_| unary("found", "grpc-status: 0")), identity).await;
    wire.origin.hold();
    let leader = tokio::spawn(wire.call(0, ""));
    wire.origin.called(1).await;
    for node in 0..2 {
        let answer = wire.call(node, "grpc-timeout: 50m").await;
        assert_eq!((answer.status.as_u16(), answer.header("grpc-status")), (200, "4"));
        assert_eq!((answer.header("content-type"), answer.trailers.is_none()), ("application/grpc", true));
    }
    wire.origin.release();
    assert_eq!(leader.await.unwrap().body, message("found"));
    assert_eq!((wire.origin.calls(), wire.total(|stats| stats.refused)), (1, 2));
}

#[tokio::test]
async fn a_call_that_bypasses_the_cache_keeps_its_deadline_for_the_origin() {
    let origin = Origin::new(|_| unary("found", "grpc-status: 0"));
    let wire = Wire::new(Store::Memory, origin, |layer| layer.bypass_if(|_| true)).await;
    wire.origin.hold();
    let call = tokio::spawn(wire.call(0, "grpc-timeout: 1S"));
    assert_eq!(wire.origin.called(1).await.header("grpc-timeout"), "1S");
    skip(ms(1100)).await;
    wire.origin.release();
    assert_eq!(call.await.unwrap().body, message("found"));
    assert_eq!(wire.total(|stats| stats.requests), 1);
}

#[tokio::test]
async fn a_full_queue_is_unavailable() {
    let origin = Origin::new(|_| unary("found", "grpc-status: 0"));
    let fleet = Fleet::with(Store::Memory, origin, |cache| cache.max_waiting(1), identity).await;
    let wire = Wire::over(fleet, identity).await;
    wire.origin.hold();
    let _calls = [tokio::spawn(wire.call(0, "")), tokio::spawn(wire.call(0, ""))];
    wire.until_waiting(1).await;
    let answer = wire.call(0, "").await;
    assert_eq!(answer.header("grpc-status"), "14");
    assert_eq!(answer.header("grpc-message"), "too many calls are waiting for the origin");
}

#[tokio::test]
async fn after_two_cut_responses_the_rest_get_unavailable() {
    let wire = Wire::new(Store::Redis, Origin::new(|_| Reply::cut("\0\0")), identity).await;
    wire.origin.hold();
    let calls = Vec::from_iter((0..6).map(|caller| tokio::spawn(wire.call(caller % 3, ""))));
    wire.until_waiting(5).await;
    wire.origin.release_through(1);
    wire.origin.called(2).await;
    wire.until_waiting(4).await;
    wire.origin.release();
    let answers = futures_util::future::try_join_all(calls).await.unwrap();
    assert_eq!(answers.iter().filter(|answer| answer.error.is_some()).count(), 2);
    assert_eq!(answers.iter().filter(|answer| answer.header("grpc-status") == "14").count(), 4);
}

#[tokio::test]
async fn a_channel_to_a_dead_server_is_unavailable_for_all() {
    let endpoint = Endpoint::from_shared(format!("http://127.0.0.1:{}", redis::free_port())).unwrap();
    let link = link_of(endpoint.connect_lazy(), Some(CacheLayer::new(&Cache::in_memory()).grpc([GET_ITEM])));
    Crowd::start(&[link], 10, |_| ask("kettle")).all_get("Unavailable").await;
}
