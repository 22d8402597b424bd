//! What sampled checks cost the origin.

use http::Request;
use tokio::time::sleep;
use tower::Layer;
use tower_stampede::{CacheLayer, Outcome, Verdict};

use crate::rig::{browse, public, verdict};
use crate::support::{Fleet, Origin, Store, get, ms, secs, send_body, until};

async fn checked(share: f64) -> Fleet {
    Fleet::new(Store::Memory, Origin::new(|_| public("page")), |layer| layer.verify(share)).await
}

#[tokio::test(start_paused = true)]
async fn they_keep_to_their_share_and_reach_rare_paths_beside_a_hot_one() {
    let fleet = checked(0.02).await;
    let path = |turn: usize| if turn % 100 < 2 { format!("/rare/{}", turn / 100) } else { "/hot".into() };
    browse(&fleet, 3000, |turn| get(&path(turn + 2))).await;
    let stats = fleet.caches[0].stats();
    let checks = stats.origin_calls - stats.misses;
    assert_eq!(stats.origin_calls, fleet.origin.calls() as u64);
    assert!((50..=stats.hits / 50).contains(&checks), "{checks} checks");
    let rare = (1..30).filter(|id| verdict(&fleet.caches[0], &format!("/rare/{id}")) == Some(Verdict::Same));
    assert!(rare.count() >= 25);
}

#[tokio::test(start_paused = true)]
async fn none_is_made_by_default() {
    let fleet = Fleet::new(Store::Memory, Origin::versions(), |layer| layer).await;
    browse(&fleet, 50, |_| get("/")).await;
    assert_eq!((fleet.origin.calls(), fleet.caches[0].checks().paths.len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_hit_does_not_wait_for_its_check_and_checks_leave_room_for_fills() {
    let fleet = checked(1.0).await;
    fleet.get(0, "/").await;
    fleet.origin.hold();
    let hits = browse(&fleet, 50, |_| get("/")).await;
    assert!(hits.iter().all(|hit| hit.outcome() == Outcome::Hit));
    let limit = fleet.caches[0].stats().routes[0].fill_limit as usize;
    assert_eq!(fleet.origin.calls() - 1, limit / 2);
    let _misses = fleet.herd(limit / 2, |id| get(&format!("/{id}")));
    sleep(ms(1)).await;
    assert_eq!(fleet.origin.calls() - 1, limit);
}

#[tokio::test(start_paused = true)]
async fn none_is_made_while_fills_queue() {
    let fleet = Fleet::new(Store::Memory, Origin::versions(), |layer| layer.verify(1.0).max_fills(1)).await;
    fleet.get(0, "/").await;
    fleet.origin.hold();
    let misses = fleet.herd(2, |id| get(&format!("/{id}")));
    until("one queues", || fleet.caches[0].stats().routes[0].queued == 1).await;
    browse(&fleet, 10, |_| get("/")).await;
    fleet.origin.release();
    misses.answers().await;
    sleep(secs(5)).await;
    assert_eq!(fleet.origin.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_signed_request_and_a_post_reach_the_origin_once_at_most() {
    let fleet = checked(1.0).await;
    fleet.origin.set(|call| public(call.number.to_string()));
    let by_body =
        CacheLayer::new(&fleet.caches[0]).verify(1.0).by_body(99, |_, _| true).layer(fleet.origin.clone());
    for turn in 0..6 {
        fleet.send(0, get("/signed").header("authorization", format!("Hawk nonce={turn}"))).await;
        send_body(by_body.clone(), Request::post("/search"), "tea".to_owned()).await;
        fleet.send(0, Request::post("/order")).await;
        sleep(secs(2)).await;
    }
    assert_eq!(fleet.origin.calls(), 18);
}
