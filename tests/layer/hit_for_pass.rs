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
    a_stray_answer_and_another_variant_cost_one_wait_each,
    one_private_answer_after_a_purge_gets_a_second_fill,
    an_answer_to_a_range_is_not_kept_for_others,
    a_variant_with_cookies_does_not_mark_the_page_without,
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
    // A second fill's note would replace the first one's.
    fleet.origin.release_through(1);
    before.all_get(301, "v1").await;
    fleet.origin.release();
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

async fn a_stray_answer_and_another_variant_cost_one_wait_each(store: Store) {
    let failure: Stray = |reply| reply.status(503).header("cache-control", "no-store");
    for (stray, stray_at) in [(REFUSAL, 1), (REFUSAL, 2), (COOKIE, 1), (failure, 1), (failure, 2)] {
        let origin = Origin::new(move |call| {
            let reply = Reply::ok(call.header("accept").to_owned());
            if call.number == stray_at { stray(reply) } else { reply.header("vary", "accept") }
        });
        let fleet = Fleet::new(store, origin, identity).await;
        let (_leader, herd) = fleet.gather_as(accepting("other"), 27, |caller| accepting(caller / 9)).await;
        fleet.origin.release();
        let served = herd.answers().await.iter().filter(|answer| answer.status == 200).count();
        assert!(
            served >= 26 && fleet.origin.calls() <= 5,
            "{served} served by {} calls",
            fleet.origin.calls()
        );
    }
}

async fn one_private_answer_after_a_purge_gets_a_second_fill(store: Store) {
    let fleet = Fleet::new(store, Origin::versions(), identity).await;
    fleet.get(0, "/shops/1").await;
    fleet.purge(Purge::all()).await;
    fleet
        .origin
        .set(|call| if call.number == 2 { PRIVATE(Reply::version(call)) } else { Reply::version(call) });
    let (_leader, herd) = fleet.gather(30).await;
    fleet.origin.release();
    herd.all_get(200, "v3").await;
}

async fn an_answer_to_a_range_is_not_kept_for_others(store: Store) {
    let answers: [Stray; 3] = [
        |reply| reply.status(400).header("cache-control", "max-age=60"),
        |reply| reply.status(404),
        |reply| reply.header("content-range", "bytes 0-1/10"),
    ];
    for to_range in answers {
        let origin = Origin::new(move |call| match call.header("range") {
            "" if call.number <= 2 => PRIVATE(Reply::ok("whole")),
            "" => Reply::ok("whole"),
            _ => to_range(Reply::ok("wh")),
        });
        let fleet = Fleet::new(store, origin, identity).await;
        fleet.get(0, "/shops/1").await;
        fleet.get(0, "/shops/1").await;
        assert_eq!(fleet.send(0, get("/shops/1").header("range", "bytes=0-1")).await.text(), "wh");
        assert_eq!(fleet.get(1, "/shops/1").await.text(), "whole");
    }
}

async fn a_variant_with_cookies_does_not_mark_the_page_without(store: Store) {
    let origin = Origin::new(|call| {
        let reply = Reply::version(call).header("vary", "cookie");
        if call.header("cookie").is_empty() { reply } else { PRIVATE(reply) }
    });
    let fleet = Fleet::new(store, origin, |layer| layer.identity_cookies(["sid"])).await;
    for cart in ["cart=1", "cart=2"] {
        fleet.send(0, get("/shops/1").header("cookie", cart)).await;
    }
    expect_one_call_for_a_herd(&fleet).await;
}

#[tokio::test(start_paused = true)]
async fn a_mark_from_one_clients_refusals_goes_when_they_stop() {
    let fleet = Fleet::new(Store::Memory, at_first(3, REFUSAL), identity).await;
    let (_leader, blocked) = fleet.gather(2).await;
    fleet.origin.release();
    blocked.answers().await;
    sleep(secs(1)).await;
    expect_one_call_for_a_herd(&fleet).await;
}

#[tokio::test(start_paused = true)]
async fn a_marked_key_keeps_its_stale_entry_and_spares_a_failing_origin() {
    let fleet = Fleet::new(Store::Memory, Origin::versions(), |layer| layer.stale_if_error(secs(600))).await;
    fleet.get(0, "/shops/1").await;
    sleep(secs(61)).await;
    fleet.origin.set(|call| REFUSAL(Reply::version(call)));
    let (_leader, blocked) = fleet.gather(2).await;
    fleet.origin.release();
    blocked.answers().await;

    fleet.origin.set(|call| Reply::version(call).status(503));
    for _ in 0..5 {
        assert_eq!(fleet.get(0, "/shops/1").await.text(), "v1");
    }
    assert_eq!(fleet.origin.calls(), 5);
}

#[tokio::test(start_paused = true)]
async fn callers_in_the_queue_for_max_passes_take_what_has_been_stored() {
    let fleet = Fleet::with(Store::Memory, at_first(2, PRIVATE), |cache| cache.max_passes(1), identity).await;
    fleet.get(0, "/shops/1").await;
    fleet.get(0, "/shops/1").await;
    let (_first, queued) = fleet.gather(30).await;
    fleet.until_next_leader(29).await;
    until("the first has stored its page", || fleet.total(|stats| stats.filling) == 0).await;
    fleet.origin.release();
    queued.answers().await;
    assert_eq!(fleet.origin.calls(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_stray_answer_never_brings_two_users_stale_entries_together() {
    let page = |call: &Call| {
        let terms = Reply::ok(call.header("cookie").to_owned()).header("vary", "cookie, accept");
        terms.header("cache-control", "public, max-age=1, stale-if-error=600")
    };
    let user = |name| accepting("html").header("cookie", name);
    let fleet = Fleet::new(Store::Memory, Origin::new(page), identity).await;
    for sets_cookie in [false, true, true, false] {
        fleet
            .origin
            .set(move |call| if sets_cookie { page(call).header("set-cookie", "a=1") } else { page(call) });
        fleet.send(0, user("alice")).await;
        fleet.send(0, user("bob")).await;
        sleep(secs(2)).await;
    }
    fleet.origin.set(|_| Reply::Error);
    let (alice, _) = fleet.gather_as(user("alice"), 0, |_| user("")).await;
    let bob = fleet.start(0, user("bob"));
    sleep(secs(1)).await;
    fleet.origin.release();
    assert_eq!([alice.await.unwrap().text(), bob.await.unwrap().text()], ["alice", "bob"]);
}

#[tokio::test(start_paused = true)]
async fn signed_in_waiters_that_give_up_stay_under_max_fills() {
    let (cache, layer) =
        (|cache: tower_stampede::CacheBuilder| cache.max_fills(3), |it: CacheLayer| it.wait(secs(5)));
    let fleet = Fleet::with(Store::Memory, Origin::versions(), cache, layer).await;
    let user = |caller| get("/shops/1").header("cookie", format!("ga={caller}"));
    let _callers = fleet.gather_as(user(99), 30, user).await;
    sleep(secs(6)).await;
    assert_eq!(fleet.origin.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_sets_a_cookie_reaches_each_caller_with_its_own() {
    let origin = Origin::new(|call| Reply::version(call).status(500).header("set-cookie", "a=1"));
    let fleet = Fleet::new(Store::Memory, origin, identity).await;
    let (_leader, herd) = fleet.gather(9).await;
    fleet.origin.release();
    assert!(herd.answers().await.iter().all(|answer| answer.status == 500));
    assert_eq!(fleet.origin.calls(), 10);
}
