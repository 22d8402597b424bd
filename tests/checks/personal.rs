//! A page that goes by its caller in a way that no rule can see.

use std::net::SocketAddr;

use tower::Layer;
use tower_stampede::{Cache, CacheLayer, Outcome, Purge, Reason, Verdict};

use crate::rig::{as_agent, browse, by_agent, public, until_verdict, verdict};
use crate::support::{Fleet, Origin, Store, get, ms, on_both_stores, send, until};

on_both_stores!(
    it_is_named_though_no_caller_comes_twice_and_then_no_node_shares_it,
    it_is_shared_again_only_when_an_operator_says_so,
    a_status_that_goes_by_the_caller_counts_although_the_body_has_a_nonce,
);

async fn leaking(store: Store) -> Fleet {
    let fleet = Fleet::new(store, Origin::new(by_agent), |layer| layer.verify(1.0)).await;
    browse(&fleet, 10, |turn| as_agent("/me", turn)).await;
    for cache in &fleet.caches {
        until_verdict(cache, "/me", Verdict::Personal).await;
    }
    fleet
}

async fn it_is_named_though_no_caller_comes_twice_and_then_no_node_shares_it(store: Store) {
    let fleet = leaking(store).await;
    fleet.purge(Purge::all()).await;
    for (agent, answer) in
        fleet.herd(9, |agent| as_agent("/%6De?a", agent)).answers().await.iter().enumerate()
    {
        assert_eq!(answer.text(), format!("secret of agent{agent}"));
        assert_eq!(answer.cache.unwrap().reason(), Some(Reason::Personal));
    }
    for cache in &fleet.caches {
        let report = cache.checks();
        assert_eq!(report.paths[0].headers, ["user-agent"]);
        assert!(!format!("{report:?}").contains("agent1") && !format!("{report:?}").contains("secret"));
    }
}

async fn it_is_shared_again_only_when_an_operator_says_so(store: Store) {
    let fleet = leaking(store).await;
    fleet.origin.set(|_| public("mended"));
    let last = fleet.caches.last().unwrap();
    assert!(!last.share_again("/other").await.unwrap());
    assert!(last.share_again(" /me ").await.unwrap());
    until("every node has heard", || fleet.caches.iter().all(|cache| verdict(cache, "/me").is_none())).await;
    assert_eq!(fleet.everywhere("/me").await, ["mended"; 3]);
    assert_eq!(fleet.get(0, "/me").await.outcome(), Outcome::Hit);
}

async fn a_status_that_goes_by_the_caller_counts_although_the_body_has_a_nonce(store: Store) {
    let origin = Origin::new(|call| {
        public(format!("nonce {}", call.number)).status(if call.header("user-agent") == "agent0" {
            200
        } else {
            403
        })
    });
    let fleet = Fleet::new(store, origin, |layer| layer.verify(1.0)).await;
    browse(&fleet, 40, |turn| as_agent("/admin", turn % 2)).await;
    until_verdict(&fleet.caches[0], "/admin", Verdict::Personal).await;
    assert_eq!(fleet.send(0, as_agent("/admin", 1)).await.status, 403);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_goes_by_the_clients_address_is_found_in_both_modes() {
    for is_shadow in [false, true] {
        let origin =
            Origin::new(|call| public(call.head.extensions.get::<SocketAddr>().unwrap().ip().to_string()));
        let fleet = Fleet::new(Store::Memory, origin, |layer| layer.shadow(is_shadow).verify(1.0)).await;
        let from = |turn: usize| SocketAddr::from(([10, 0, 0, turn as u8 % 5], 1000 + turn as u16));
        browse(&fleet, 30, |turn| get("/ip").extension(from(turn))).await;
        assert_eq!(
            until_verdict(&fleet.caches[0], "/ip", Verdict::Personal).await.headers,
            ["client-address"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_share_still_finds_it() {
    let fleet = Fleet::new(Store::Memory, Origin::new(by_agent), |layer| layer.verify(0.01)).await;
    browse(&fleet, 120, |turn| as_agent("/me", turn)).await;
    assert_eq!(verdict(&fleet.caches[0], "/me"), Some(Verdict::Personal));
}

#[tokio::test]
async fn a_new_node_without_checks_learns_of_it_and_a_flush_does_not_lose_it() {
    let fleet = leaking(Store::Redis).await;
    let redis = fleet.redis.as_ref().unwrap();
    redis.cli(&["flushall"]);
    until("the list is restored", || redis.keys().iter().any(|key| key.ends_with(":{log}:personal"))).await;

    let cache = Cache::builder().redis(redis.url()).build().unwrap();
    let node = CacheLayer::new(&cache).layer(fleet.origin.clone());
    let herd = (0..20).map(|agent| send(node.clone(), as_agent("/me", agent)));
    for (agent, answer) in futures_util::future::join_all(herd).await.iter().enumerate() {
        assert_eq!(answer.text(), format!("secret of agent{agent}"));
    }
}

#[tokio::test(start_paused = true)]
async fn no_entry_from_before_the_cure_is_shared_afterwards() {
    let fleet = Fleet::new(Store::Memory, Origin::new(by_agent), |layer| layer.verify(1.0)).await;
    let elsewhere =
        |agent| http::Request::get("/me?tab=2").header("host", "other.test").header("user-agent", agent);
    fleet.send(0, elsewhere("first")).await;
    browse(&fleet, 10, |turn| as_agent("/me", turn)).await;
    until_verdict(&fleet.caches[0], "/me", Verdict::Personal).await;
    fleet.origin.set(|_| public("mended"));
    assert!(fleet.caches[0].share_again("/me").await.unwrap());
    assert_eq!(fleet.send(0, elsewhere("second")).await.text(), "mended");
}

#[tokio::test]
async fn it_is_found_with_no_near_cache_and_amid_purges_of_other_pages() {
    let origin = Origin::new(by_agent);
    let fleet = Fleet::with(Store::Redis, origin, |it| it.near_cache(0), |it| it.verify(1.0)).await;
    for turn in 0..20 {
        fleet.send(turn % 2, as_agent("/me", turn)).await;
        fleet.purge(Purge::path("/other")).await;
    }
    until_verdict(&fleet.caches[2], "/me", Verdict::Personal).await;
}

#[tokio::test(start_paused = true)]
async fn it_is_found_within_100_hits_that_come_three_times_as_fast_as_the_origin_works() {
    let cache = Cache::in_memory();
    let worker = std::sync::Arc::new(tokio::sync::Mutex::new(()));
    let origin = tower::service_fn(move |request: http::Request<String>| {
        let worker = worker.clone();
        async move {
            let _busy = worker.lock().await;
            tokio::time::sleep(ms(60)).await;
            tower::ServiceExt::oneshot(Origin::new(by_agent), request).await
        }
    });
    let node = CacheLayer::new(&cache).verify(1.0).layer(origin);
    for turn in 0..100 {
        send(node.clone(), as_agent("/me", turn % 5)).await;
        tokio::time::sleep(ms(20)).await;
    }
    assert_eq!(verdict(&cache, "/me"), Some(Verdict::Personal));
    let counts = cache.stats().routes.remove(0).checks_by_verdict;
    assert_eq!(counts[1..], [(Verdict::Volatile, 0), (Verdict::Stale, 0), (Verdict::Personal, 1)]);
}
