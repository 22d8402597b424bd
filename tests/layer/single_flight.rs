//! One fill for a herd, and what its waiters get for each way that the fill can end.

use std::collections::HashSet;
use std::convert::identity;

use tower_stampede::{Outcome, Reason};

use crate::support::{Fleet, Origin, Reply, Store, get, ms, on_both_stores, secs};

on_both_stores!(
    a_herd_makes_one_origin_call,
    a_hit_has_the_status_headers_and_bytes_of_its_fill,
    keys_do_not_wait_on_each_other,
    the_fill_outlives_its_client,
    the_lease_is_renewed_for_a_slow_origin,
    waiters_for_an_unshareable_response_go_all_at_once,
    a_5xx_is_shared_but_not_stored,
    after_an_error_one_waiter_retries,
    after_two_errors_the_rest_get_503,
    a_panic_frees_the_waiters,
    a_cut_body_is_not_given_to_waiters,
    a_wait_that_runs_out_gets_504,
);

async fn a_herd_makes_one_origin_call(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    let (leader, herd) = fleet.gather(299).await;
    fleet.origin.release();

    assert_eq!(leader.await.unwrap().header("cache-status"), "stampede; fwd=uri-miss; stored");
    let answers = herd.all_get(200, "v1").await;
    assert!(answers.iter().all(|answer| answer.outcome() == Outcome::Collapsed));
    assert_eq!(fleet.origin.calls(), 1);
    assert_eq!([fleet.total(|stats| stats.misses), fleet.total(|stats| stats.collapsed)], [1, 299]);
}

async fn a_hit_has_the_status_headers_and_bytes_of_its_fill(store: Store) {
    let origin =
        Origin::new(|_| Reply::ok(&b"\0\xffshop"[..]).status(203).header("link", "a").header("link", "b"));
    let fleet = Fleet::new(store, origin, identity).await;
    fleet.get(0, "/shops/1").await;

    for node in 0..3 {
        let hit = fleet.get(node, "/shops/1").await;
        assert_eq!(
            (hit.outcome(), hit.status.as_u16(), &hit.body[..]),
            (Outcome::Hit, 203, &b"\0\xffshop"[..])
        );
        assert_eq!(hit.headers.get_all("link").iter().collect::<Vec<_>>(), ["a", "b"]);
        assert!(hit.header("cache-status").starts_with("stampede; hit; ttl="));
    }
    assert_eq!(fleet.origin.calls(), 1);
}

async fn keys_do_not_wait_on_each_other(store: Store) {
    let fleet = Fleet::new(store, Origin::new(|call| Reply::ok(call.head.uri.to_string())), identity).await;
    fleet.origin.hold();
    let herd = fleet.herd(30, |caller| get(&format!("/shops/{}", caller % 10)));
    fleet.origin.called(10).await;
    fleet.origin.release();

    for (caller, answer) in herd.answers().await.iter().enumerate() {
        assert_eq!(answer.text(), format!("/shops/{}", caller % 10));
    }
    assert_eq!(fleet.origin.calls(), 10);
}

async fn the_fill_outlives_its_client(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    let (leader, herd) = fleet.gather(9).await;
    leader.abort();
    assert!(leader.await.unwrap_err().is_cancelled());
    fleet.origin.release();

    herd.all_get(200, "v1").await;
    assert_eq!(fleet.origin.calls(), 1);
}

async fn the_lease_is_renewed_for_a_slow_origin(store: Store) {
    let fleet = Fleet::with(store, Origin::versions(), |cache| cache.lease(secs(1)), identity).await;
    let (_leader, herd) = fleet.gather(9).await;
    tokio::time::sleep(ms(2500)).await;
    fleet.origin.release();

    herd.all_get(200, "v1").await;
    assert_eq!(fleet.everywhere("/shops/1").await, ["v1"; 3]);
}

async fn waiters_for_an_unshareable_response_go_all_at_once(store: Store) {
    let origin = Origin::new(|call| Reply::version(call).header("cache-control", "private"));
    let fleet = Fleet::new(store, origin, identity).await;
    let (leader, herd) = fleet.gather(9).await;
    fleet.origin.release_through(1);
    assert_eq!(leader.await.unwrap().cache.unwrap().reason(), Some(Reason::Private));
    fleet.origin.called(10).await;

    // The key is remembered, so later requests do not queue either.
    let later = fleet.herd(9, |_| get("/shops/1"));
    fleet.origin.called(19).await;
    fleet.origin.release();
    let answers = herd.answers().await.into_iter().chain(later.answers().await);
    assert_eq!(answers.map(|answer| answer.text()).collect::<HashSet<_>>().len(), 18);
}

async fn a_5xx_is_shared_but_not_stored(store: Store) {
    for status in [500, 429] {
        let fleet = Fleet::new(store, Origin::new(move |_| Reply::ok("down").status(status)), identity).await;
        let (leader, herd) = fleet.gather(30).await;
        fleet.origin.release();
        herd.all_get(status, "down").await;
        assert_eq!(leader.await.unwrap().status, status);
        let calls = fleet.opinions();
        assert_eq!((fleet.origin.calls(), fleet.total(|stats| stats.origin_errors)), (calls, calls as u64));

        fleet.origin.set(|_| Reply::ok("well"));
        assert_eq!(fleet.everywhere("/shops/1").await, ["well"; 3]);
    }
}

async fn after_an_error_one_waiter_retries(store: Store) {
    let origin = Origin::new(|call| if call.number == 1 { Reply::Error } else { Reply::version(call) });
    let fleet = Fleet::new(store, origin, identity).await;
    let (leader, herd) = fleet.gather(30).await;
    fleet.origin.release();

    assert_eq!(leader.await.unwrap().error.unwrap().to_string(), "the origin failed");
    herd.all_get(200, "v2").await;
    assert_eq!(fleet.origin.calls(), 2);
}

async fn after_two_errors_the_rest_get_503(store: Store) {
    let fleet = Fleet::new(store, Origin::new(|_| Reply::Error), identity).await;
    let (_leader, herd) = fleet.gather(30).await;
    fleet.origin.release_through(1);
    fleet.origin.called(2).await;
    fleet.until_waiting(29).await;
    fleet.origin.release();

    let answers = herd.answers().await;
    let refused = answers.iter().filter(|answer| answer.status == 503 && answer.header("retry-after") == "1");
    assert!(refused.count() >= 27, "{answers:?}");
    // A node that hears of the first failure only after the second has one retry of its own.
    assert!(fleet.origin.calls() <= 1 + fleet.caches.len(), "{} calls", fleet.origin.calls());
}

async fn a_panic_frees_the_waiters(store: Store) {
    let origin = Origin::new(|call| if call.number == 1 { Reply::Panic } else { Reply::version(call) });
    let fleet = Fleet::with(store, origin, |cache| cache.lease(secs(3600)), identity).await;
    let (leader, herd) = fleet.gather(9).await;
    fleet.origin.release();

    assert!(leader.await.unwrap_err().is_panic());
    herd.all_get(200, "v2").await;
}

async fn a_cut_body_is_not_given_to_waiters(store: Store) {
    let origin = Origin::new(|call| if call.number == 1 { Reply::cut("half") } else { Reply::version(call) });
    let fleet = Fleet::new(store, origin, identity).await;
    let (leader, herd) = fleet.gather(9).await;
    fleet.origin.release();

    assert!(leader.await.unwrap().error.is_some());
    herd.all_get(200, "v2").await;
}

async fn a_wait_that_runs_out_gets_504(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), |layer| layer.wait(ms(100))).await;
    fleet.origin.hold();
    let leader = fleet.start(0, get("/shops/1"));
    fleet.origin.called(1).await;

    let answers = fleet.herd(9, |_| get("/shops/1")).answers().await;
    assert!(answers.iter().all(|answer| answer.status == 504), "{answers:?}");
    fleet.origin.release();
    assert_eq!((leader.await.unwrap().text(), fleet.origin.calls()), ("v1".into(), 1));
}
