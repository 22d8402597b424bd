//! No single answer turns single flight off, and pages that really are private do not queue.

use std::convert::identity;

use tokio::time::sleep;
use tower_stampede::{CacheLayer, Outcome, Purge, Reason, Strategy};

use crate::support::{Call, Fleet, Origin, Reply, Store, get, on_both_stores, secs, until};

on_both_stores!(
    one_answer_does_not_mark_a_key,
    refusals_in_a_row_do_not_mark_a_key,
    a_stray_answer_chooses_a_new_leader,
    after_two_refusals_the_rest_go_side_by_side,
    a_mark_hides_no_entry_in_the_store,
    a_mark_keeps_to_its_variant,
    waiters_of_another_variant_form_a_flight_of_their_own,
    private_variants_do_not_queue_behind_each_other,
    a_shareable_answer_to_a_lone_request_is_stored,
    a_page_that_was_shared_until_now_gets_a_second_fill,
    responses_without_a_lifetime_go_to_their_waiters,
    a_redirect_does_not_go_to_a_waiter_that_came_after_its_purge,
);

type Stray = fn(Reply) -> Reply;

const REFUSAL: Stray = |reply| reply.status(403).header("cache-control", "private");
const COOKIE: Stray = |reply| reply.header("set-cookie", "a=1").header("vary", "cookie");
const PRIVATE: Stray = |reply| reply.header("cache-control", "private");

/// The first `count` answers may not be shared.
fn at_first(count: usize, stray: Stray) -> Origin {
    Origin::new(
        move |call| if call.number <= count { stray(Reply::version(call)) } else { Reply::version(call) },
    )
}

async fn expect_one_call_for_a_herd(fleet: &Fleet) {
    let calls = fleet.origin.calls() + 1;
    let (_leader, herd) = fleet.gather(30).await;
    fleet.origin.release();
    herd.all_get(200, &format!("v{calls}")).await;
    assert_eq!(fleet.origin.calls(), calls);
}

async fn one_answer_does_not_mark_a_key(store: Store) {
    for stray in [REFUSAL, COOKIE, PRIVATE] {
        let fleet = Fleet::new(store, at_first(1, stray), identity).await;
        fleet.get(0, "/shops/1").await;
        expect_one_call_for_a_herd(&fleet).await;
    }
}

async fn refusals_in_a_row_do_not_mark_a_key(store: Store) {
    let fleet = Fleet::new(store, at_first(6, REFUSAL), identity).await;
    fleet.everywhere("/shops/1").await;
    fleet.everywhere("/shops/1").await;
    expect_one_call_for_a_herd(&fleet).await;
}

async fn a_stray_answer_chooses_a_new_leader(store: Store) {
    for stray in [REFUSAL, COOKIE, |reply: Reply| reply.status(302)] {
        let fleet = Fleet::new(store, at_first(1, stray), |layer| layer.identity_cookies(["sid"])).await;
        let waiter = |caller| get("/shops/1").header("cookie", format!("ga={caller}"));
        let (leader, herd) = fleet.gather_as(get("/shops/1"), 30, waiter).await;
        fleet.origin.release();
        herd.all_get(200, "v2").await;
        assert_eq!((leader.await.unwrap().text().as_str(), fleet.origin.calls()), ("v1", 2));
    }
}

async fn after_two_refusals_the_rest_go_side_by_side(store: Store) {
    let fleet = Fleet::new(store, at_first(usize::MAX, REFUSAL), identity).await;
    let _callers = fleet.gather(9).await;
    fleet.until_next_leader(8).await;
    fleet.origin.release_through(2);
    fleet.origin.called(10).await;
}

async fn a_mark_hides_no_entry_in_the_store(store: Store) {
    let fleet = Fleet::with(store, at_first(2, COOKIE), |cache| cache.near_cache(0), identity).await;
    assert_eq!([fleet.get(0, "/shops/1").await.text(), fleet.get(0, "/shops/1").await.text()], ["v1", "v2"]);
    assert_eq!(fleet.get(1, "/shops/1").await.text(), "v3");
    assert_eq!(fleet.get(0, "/shops/1").await.outcome(), Outcome::Hit);
}

/// JSON is for all, and anything else is private.
fn by_type() -> Origin {
    Origin::new(|call: &Call| {
        let reply = Reply::version(call).header("vary", "accept");
        if call.header("accept") == "json" { reply } else { PRIVATE(reply) }
    })
}

fn accepting(kind: impl ToString) -> http::request::Builder {
    get("/shops/1").header("accept", kind.to_string())
}

async fn a_mark_keeps_to_its_variant(store: Store) {
    let fleet = Fleet::new(store, by_type(), identity).await;
    fleet.send(0, accepting("html")).await;
    fleet.send(0, accepting("html")).await;
    let (_leader, herd) = fleet.gather_as(accepting("json"), 30, |_| accepting("json")).await;
    let private = [fleet.start(0, accepting("html")), fleet.start(0, accepting("html"))];
    fleet.origin.called(5).await;
    fleet.origin.release();

    herd.all_get(200, "v3").await;
    for answer in private {
        assert_eq!(answer.await.unwrap().outcome(), Outcome::Bypass);
    }
    assert_eq!(fleet.origin.calls(), 5);
}

async fn waiters_of_another_variant_form_a_flight_of_their_own(store: Store) {
    let fleet = Fleet::new(store, by_type(), identity).await;
    let (_leader, herd) = fleet.gather_as(accepting("html"), 30, |_| accepting("json")).await;
    fleet.origin.release();
    herd.all_get(200, "v2").await;
    assert_eq!(fleet.origin.calls(), 2);
}

async fn private_variants_do_not_queue_behind_each_other(store: Store) {
    let fleet = Fleet::new(store, by_type(), identity).await;
    fleet.send(0, accepting("a")).await;
    fleet.send(0, accepting("b")).await;
    fleet.origin.hold();
    let _callers: Vec<_> = (0..9).map(|kind| fleet.start(0, accepting(kind))).collect();
    fleet.origin.called(2 + 9).await;
}

async fn a_shareable_answer_to_a_lone_request_is_stored(store: Store) {
    let fleet = Fleet::new(store, at_first(2, PRIVATE), identity).await;
    fleet.get(0, "/shops/1").await;
    fleet.get(0, "/shops/1").await;
    let alone = fleet.get(0, "/shops/1").await;
    assert_eq!(alone.header("cache-status"), "stampede; fwd=bypass; stored; detail=private");
    assert_eq!(fleet.everywhere("/shops/1").await, ["v3"; 3]);
    assert_eq!([fleet.total(|stats| stats.requests), fleet.total(|stats| stats.origin_calls)], [6, 3]);

    fleet.purge(Purge::all()).await;
    expect_one_call_for_a_herd(&fleet).await;
}

#[tokio::test(start_paused = true)]
async fn a_purge_beats_a_lone_request_that_is_under_way() {
    let fleet = Fleet::new(Store::Memory, at_first(2, PRIVATE), identity).await;
    fleet.get(0, "/shops/1").await;
    fleet.get(0, "/shops/1").await;
    let (alone, _) = fleet.gather(0).await;
    fleet.purge(Purge::path("/shops/1")).await;
    fleet.origin.release();
    assert_eq!([alone.await.unwrap().text(), fleet.get(0, "/shops/1").await.text()], ["v3", "v4"]);
}

async fn a_page_that_was_shared_until_now_gets_a_second_fill(store: Store) {
    let origin =
        Origin::new(
            |call| if call.number == 2 { PRIVATE(Reply::version(call)) } else { Reply::version(call) },
        );
    let fleet = Fleet::new(store, origin, identity).await;
    fleet.get(0, "/shops/1").await;
    fleet.purge(Purge::all().soft()).await;
    let (_leader, herd) = fleet.gather(30).await;
    fleet.origin.release();
    herd.all_get(200, "v3").await;
}

#[tokio::test(start_paused = true)]
async fn one_refresh_that_sets_a_cookie_keeps_the_stale_entry_and_a_second_drops_it() {
    let origin =
        Origin::new(
            |call| if call.number == 1 { Reply::version(call) } else { COOKIE(Reply::version(call)) },
        );
    let fleet = Fleet::new(Store::Memory, origin, |layer| layer.strategy(Strategy::logical_expiry())).await;
    fleet.get(0, "/shops/1").await;
    fleet.purge(Purge::all().soft()).await;
    for refresh in [2, 3] {
        assert_eq!(fleet.get(0, "/shops/1").await.text(), "v1");
        fleet.origin.called(refresh).await;
        sleep(secs(2)).await;
    }
    assert_eq!(fleet.get(0, "/shops/1").await.cache.unwrap().reason(), Some(Reason::SetCookie));
}

async fn responses_without_a_lifetime_go_to_their_waiters(store: Store) {
    let slow_clock: Stray = |reply| {
        let date = httpdate::fmt_http_date(std::time::SystemTime::now() - secs(90));
        reply.header("cache-control", "max-age=60").header("date", date)
    };
    let with_validator: Stray =
        |reply| reply.header("cache-control", "max-age=60").header("age", "90").header("etag", "\"a\"");
    for (status, terms) in
        [(301, identity as Stray), (308, identity), (200, slow_clock), (200, with_validator)]
    {
        let origin = Origin::new(move |call| terms(Reply::version(call).status(status)));
        let fleet = Fleet::new(store, origin, identity).await;
        let (_leader, herd) = fleet.gather(30).await;
        fleet.origin.release();
        herd.all_get(status, "v1").await;
        sleep(crate::support::ms(20)).await;
        assert_eq!(fleet.get(1, "/shops/1").await.text(), "v2", "{status}");
    }
}

async fn a_redirect_does_not_go_to_a_waiter_that_came_after_its_purge(store: Store) {
    let fleet = Fleet::new(store, Origin::new(|call| Reply::version(call).status(301)), identity).await;
    let (_leader, before) = fleet.gather(3).await;
    fleet.purge(Purge::path("/shops/1")).await;
    let after = fleet.herd(3, |_| get("/shops/1"));
    fleet.until_waiting(6).await;
    fleet.origin.release();
    before.all_get(301, "v1").await;
    assert!(after.answers().await.iter().all(|answer| answer.text() != "v1"));
}

#[tokio::test(start_paused = true)]
async fn a_redirect_is_not_shared_where_only_marked_responses_are() {
    let origin = Origin::new(|call| Reply::version(call).status(301));
    let fleet = Fleet::new(Store::Memory, origin, |layer: CacheLayer| layer.ttl(secs(0))).await;
    let _callers = fleet.gather(3).await;
    fleet.origin.release();
    until("each has called", || fleet.origin.calls() == 4).await;
}
