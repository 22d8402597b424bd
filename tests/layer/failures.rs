//! Failures that may not be shared, and origins that ask for a pause.

use std::convert::identity;

use tokio::time::sleep;
use tower_stampede::{CacheLayer, Outcome, Purge};

use crate::support::{Call, Fleet, Origin, Reply, Store, get, ms, on_both_stores, secs};

on_both_stores!(
    after_an_unshareable_failure_one_retries_and_the_rest_are_refused,
    a_stale_entry_covers_an_unshareable_failure,
    one_callers_failure_fails_nobody_else,
    a_users_slow_page_fails_no_other_user,
    retry_after_from_two_nodes_pauses_the_whole_fleet,
    a_pause_shares_no_unshareable_body,
);

type Failure = fn(&Call) -> Reply;

const NO_STORE: Failure = |call| Reply::version(call).status(503).header("cache-control", "no-store");
const TIMEOUT_LAYER: Failure = |call| Reply::version(call).status(408);

async fn after_an_unshareable_failure_one_retries_and_the_rest_are_refused(store: Store) {
    for failure in [NO_STORE, TIMEOUT_LAYER] {
        let fleet = Fleet::new(store, Origin::new(failure), identity).await;
        let (_leader, herd) = fleet.gather(30).await;
        fleet.until_next_leader(29).await;
        fleet.origin.release();

        let answers = herd.answers().await;
        let own =
            answers.iter().filter(|answer| answer.outcome() == Outcome::Refused && answer.status == 503);
        // A node that hears of the first failure only after the second has one retry of its own.
        assert!(fleet.origin.calls() <= 1 + fleet.caches.len());
        assert_eq!(own.count(), 31 - fleet.origin.calls());
    }
}

async fn a_stale_entry_covers_an_unshareable_failure(store: Store) {
    for failure in [NO_STORE, TIMEOUT_LAYER] {
        let fleet = Fleet::new(store, Origin::versions(), |layer| layer.stale_if_error(secs(600))).await;
        fleet.get(0, "/shops/1").await;
        fleet.purge(Purge::all().soft()).await;
        fleet.origin.set(failure);
        let (leader, herd) = fleet.gather(30).await;
        fleet.origin.release();
        herd.all_get(200, "v1").await;
        assert_eq!(leader.await.unwrap().text(), "v1");
        assert!((2..=1 + fleet.opinions()).contains(&fleet.origin.calls()));
    }
}

/// The leader and the waiter that retries both fail, and still everyone after them is served.
async fn one_callers_failure_fails_nobody_else(store: Store) {
    let over_limit: Failure = |call| NO_STORE(call).status(429).header("retry-after", "60");
    let busy: Failure = |call| Reply::version(call).status(503).header("retry-after", "60");
    for (failure, header) in [(over_limit, "x-caller"), (busy, "authorization"), (|_| Reply::Error, "cookie")]
    {
        let origin =
            Origin::new(move |call| if call.number <= 2 { failure(call) } else { Reply::ok("page") });
        let fleet = Fleet::new(store, origin, identity).await;
        let request = |caller| get("/shops/1").header(header, format!("id={caller}"));
        let (_leader, herd) = fleet.gather_as(request(99), 9, request).await;
        fleet.until_next_leader(8).await;
        fleet.origin.release();
        assert_eq!(
            herd.answers().await.iter().filter(|answer| answer.text() == "page").count(),
            8,
            "{header}"
        );
    }
}

async fn a_users_slow_page_fails_no_other_user(store: Store) {
    let policies: [fn(CacheLayer) -> CacheLayer; 2] =
        [|layer| layer.wait(ms(100)), |layer| layer.fill_timeout(ms(100))];
    for policy in policies {
        let page = tower::service_fn(async |request: http::Request<String>| {
            if request.headers()["authorization"] == "slow" {
                std::future::pending::<()>().await;
            }
            Ok::<_, tower::BoxError>(http::Response::new(String::from("mine")))
        });
        let fleet = Fleet::new(store, Origin::versions(), identity).await;
        let ask = |node: usize, user| {
            let cache = &fleet.caches[node % fleet.caches.len()];
            let service = tower::Layer::layer(&policy(CacheLayer::new(cache)), page);
            crate::support::send(service, get("/me").header("authorization", user))
        };
        tokio::spawn(ask(0, "slow"));
        crate::support::until("the slow page is asked for", || fleet.total(|stats| stats.origin_calls) == 1)
            .await;
        let (here, elsewhere) = tokio::join!(ask(0, "quick"), ask(1, "quick"));
        assert_eq!([here.text(), elsewhere.text()], ["mine"; 2]);
    }
}

fn busy_at_first(status: u16, retry_after: &'static str) -> Origin {
    Origin::new(move |call| match call.number {
        1 => Reply::ok("busy")
            .status(status)
            .header("date", "Mon, 01 Jan 2035 12:00:00 GMT")
            .header("retry-after", retry_after),
        _ => Reply::version(call),
    })
}

async fn retry_after_from_two_nodes_pauses_the_whole_fleet(store: Store) {
    let origin = Origin::new(|_| Reply::ok("busy").status(503).header("retry-after", "600"));
    let fleet = Fleet::new(store, origin, |layer| layer.max_retry_after(secs(600))).await;
    assert_eq!(fleet.everywhere("/shops/1").await, ["busy"; 3]);
    fleet.origin.set(|_| Reply::ok("well"));
    assert_eq!(fleet.everywhere("/shops/1").await, ["busy"; 3]);
    assert_eq!(fleet.origin.calls(), fleet.opinions());
    assert_eq!(fleet.get(0, "/shops/2").await.text(), "well");
}

async fn a_pause_shares_no_unshareable_body(store: Store) {
    let origin = Origin::new(|call| NO_STORE(call).header("retry-after", "600"));
    let fleet = Fleet::new(store, origin, |layer| layer.max_retry_after(secs(600))).await;
    let (_leader, herd) = fleet.gather(9).await;
    fleet.origin.release();
    let mut own_bodies = Vec::new();
    for answer in herd.answers().await {
        assert_eq!(answer.status, 503);
        assert!((500..=600).contains(&answer.header("retry-after").parse().unwrap()), "{answer:?}");
        own_bodies.extend(Some(answer.text()).filter(|text| text != "The origin failed\n"));
    }
    assert_eq!(own_bodies, ["v2"][..fleet.opinions() - 1]);
    assert_eq!(fleet.origin.calls(), fleet.opinions());
}

#[tokio::test(start_paused = true)]
async fn a_pause_lasts_as_long_as_the_origin_asks_and_the_layer_allows() {
    let same: fn(CacheLayer) -> CacheLayer = identity;
    for (status, retry_after, policy, seconds) in [
        (503, "2", same, 2),
        (503, "Mon, 01 Jan 2035 12:00:03 GMT", same, 3),
        (503, "3600", same, 5),
        (503, "soon", same, 0),
        (503, "2", |layer| layer.max_retry_after(secs(0)), 0),
        (500, "2", same, 0),
        (429, "2", same, 0),
        (429, "2", |layer| layer.pause_on_429(true), 2),
    ] {
        let fleet = Fleet::new(Store::Memory, busy_at_first(status, retry_after), policy).await;
        fleet.get(0, "/shops/1").await;
        let mut paused = 0;
        while fleet.get(0, "/shops/1").await.status == status {
            sleep(secs(1)).await;
            paused += 1;
        }
        assert_eq!((paused, fleet.origin.calls()), (seconds, 2), "{status} {retry_after}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_entry_is_served_and_not_refreshed_during_a_pause() {
    let policy = |layer: CacheLayer| layer.strategy(tower_stampede::Strategy::logical_expiry());
    let fleet = Fleet::new(Store::Memory, Origin::versions(), policy).await;
    fleet.get(0, "/shops/1").await;
    fleet.purge(Purge::all().soft()).await;
    fleet.origin.set(|call| NO_STORE(call).header("retry-after", "4"));
    for calls in [2, 2, 2, 2, 3] {
        assert_eq!(fleet.get(0, "/shops/1").await.text(), "v1");
        sleep(ms(1100)).await;
        assert_eq!(fleet.origin.calls(), calls);
    }
}
