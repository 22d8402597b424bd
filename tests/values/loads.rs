//! One load for the fleet, whatever becomes of it.

use std::collections::HashMap;
use std::convert::{Infallible, identity};
use std::sync::Arc;

use tokio::time::{Instant, sleep};
use tower_stampede::{Cache, LoadError, Strategy, ValueCache, WarmOutcome};

use crate::rig::{Shops, query, text, texts};
use crate::support::{Fleet, Origin, Reply, Store, ms, on_both_stores, secs, until};

on_both_stores!(
    a_herd_makes_one_load,
    a_missing_item_is_remembered,
    callers_on_the_leaders_node_get_its_error,
    a_panic_reaches_its_caller_and_another_takes_over,
    a_cancelled_leader_strands_nobody,
    a_value_of_another_type_is_a_miss,
    an_oversize_value_costs_one_load_on_each_node,
    only_warmed_keys_are_loaded_under_warmed_only,
    without_a_ttl_callers_only_share_a_load,
);

async fn a_herd_makes_one_load(store: Store) {
    let shops = Shops::new(store, identity).await;
    let (_leader, herd) = shops.gather(150).await;
    shops.db.release();
    assert_eq!(texts(herd).await, ["v1"; 150]);
    let (first, second) = (shops.start(1, 1).await.unwrap(), shops.start(1, 1).await.unwrap());
    assert!(Arc::ptr_eq(&first.unwrap().unwrap(), &second.unwrap().unwrap()), "a near hit decodes nothing");
    assert_eq!([shops.fleet.total(|it| it.requests), shops.fleet.total(|it| it.origin_calls)], [153, 1]);
}

async fn a_missing_item_is_remembered(store: Store) {
    for (negative_ttl, loads) in [(secs(30), 1), (secs(0), 3)] {
        let shops = Shops::new(store, |names| names.negative_ttl(negative_ttl)).await;
        shops.db.set(|_| Reply::ok("").status(404));
        assert_eq!((shops.everywhere(1).await, shops.db.calls()), (["missing"; 3].map(String::from), loads));
    }
}

async fn callers_on_the_leaders_node_get_its_error(store: Store) {
    let shops = Shops::new(store, identity).await;
    shops.db.set(|call| Reply::ok("").status(500 + call.number as u16));
    let (leader, herd) = shops.gather(30).await;
    shops.db.release();
    assert!(matches!(leader.await.unwrap(), Err(LoadError::Load(error)) if *error == "error 501"));
    let texts = texts(herd).await;
    assert!(texts.iter().step_by(3).all(|text| text == "error 501"), "{texts:?}");
    assert!(texts.iter().all(|text| text.contains("error") || text.contains("failed")));
    assert!(shops.db.calls() <= shops.fleet.caches.len());
}

async fn a_panic_reaches_its_caller_and_another_takes_over(store: Store) {
    let shops = Shops::new(store, identity).await;
    shops.db.set(|call| if call.number == 1 { Reply::Panic } else { Reply::version(call) });
    let (leader, herd) = shops.gather(30).await;
    shops.db.release();
    assert!(leader.await.unwrap_err().is_panic());
    assert_eq!(texts(herd).await, ["v2"; 30]);
}

async fn a_cancelled_leader_strands_nobody(store: Store) {
    let shops = Shops::new(store, identity).await;
    let (leader, herd) = shops.gather(30).await;
    leader.abort();
    assert!(leader.await.unwrap_err().is_cancelled());
    shops.db.release();
    assert_eq!(texts(herd).await, ["v1"; 30]);
}

async fn a_value_of_another_type_is_a_miss(store: Store) {
    let shops = Shops::new(store, identity).await;
    shops.get(0, 1).await;
    for cache in &shops.fleet.caches {
        let numbers = ValueCache::<u32, u64>::new(cache, "shop");
        let number = numbers.get_or_load(&1, || async { Ok::<_, Infallible>(Some(7)) }).await;
        assert_eq!(number.unwrap().as_deref(), Some(&7));
    }
    assert_eq!(shops.fleet.total(|stats| stats.origin_calls), 2);
}

async fn an_oversize_value_costs_one_load_on_each_node(store: Store) {
    let shops = Shops::new(store, |names| names.max_size(2)).await;
    let (_leader, herd) = shops.gather(30).await;
    shops.db.release();
    assert!(texts(herd).await.iter().all(|text| text.starts_with('v')));
    assert_eq!(shops.db.calls(), shops.fleet.caches.len());
}

async fn only_warmed_keys_are_loaded_under_warmed_only(store: Store) {
    let shops = Shops::new(store, |names| names.strategy(Strategy::warmed_only())).await;
    shops.db.set(|call| match call.head.uri.path() {
        "/2" => Reply::ok("").status(404),
        "/3" => Reply::Error,
        _ => Reply::ok("kettle"),
    });
    let (names, db) = (shops.nodes[0].clone(), shops.db.clone());
    let warming =
        tokio::spawn(async move { names.warm([1, 2, 3, 1], 1, |id| query(db, format!("/{id}"))).await });
    let outcomes: Vec<_> = warming.await.unwrap().iter().map(WarmOutcome::to_string).collect();
    assert_eq!(outcomes, ["stored", "not stored: 404 Not Found", "failed: error 599", "already cached"]);

    shops.nodes[0].put(&5, "toaster".into()).await.unwrap();
    assert_eq!(
        [shops.get(1, 1).await, shops.get(1, 4).await, shops.get(1, 5).await],
        ["kettle", "missing", "toaster"]
    );
    shops.nodes[1].purge(&1).await.unwrap();
    assert_eq!((shops.get(1, 1).await.as_str(), shops.db.calls()), ("missing", 3));
}

async fn without_a_ttl_callers_only_share_a_load(store: Store) {
    let shops = Shops::new(store, |names| names.ttl(secs(0))).await;
    let (_leader, herd) = shops.gather(30).await;
    shops.db.release();
    assert_eq!(texts(herd).await, ["v1"; 30]);
    assert_eq!(shops.get(0, 1).await, "v2");
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_is_served_while_one_load_runs_behind() {
    let shops = Shops::new(Store::Memory, |it| it.strategy(Strategy::stale_while_revalidate(secs(60)))).await;
    shops.get(0, 1).await;
    sleep(secs(61)).await;
    shops.db.hold();
    assert_eq!(shops.everywhere(1).await, ["v1"; 3]);
    shops.db.release();
    sleep(ms(1)).await;
    assert_eq!((shops.get(0, 1).await.as_str(), shops.db.calls()), ("v2", 2));
}

#[tokio::test(start_paused = true)]
async fn a_stale_value_covers_an_error_and_a_slow_load() {
    let shops =
        Shops::new(Store::Memory, |names| names.stale_if_error(secs(600)).soft_timeout(ms(100))).await;
    shops.get(0, 1).await;
    sleep(secs(61)).await;
    shops.db.set(|_| Reply::Error);
    assert_eq!((shops.everywhere(1).await, shops.db.calls()), (["v1"; 3].map(String::from), 2));

    sleep(secs(2)).await;
    shops.db.set(Reply::version);
    let (start, (leader, herd)) = (Instant::now(), shops.gather(3).await);
    assert_eq!((text(leader.await.unwrap()).as_str(), texts(herd).await), ("v1", vec!["v1".to_owned(); 3]));
    assert!(start.elapsed() < ms(110));
    shops.db.release();
    sleep(ms(1)).await;
    assert_eq!(shops.get(0, 1).await, "v3");
}

#[tokio::test(start_paused = true)]
async fn a_load_that_hangs_times_out_and_too_many_waiters_are_refused() {
    let fleet = Fleet::with(Store::Memory, Origin::versions(), |cache| cache.max_waiting(1), identity).await;
    let shops = Shops::over(fleet, identity);
    let (leader, mut herd) = shops.gather(1).await;
    assert!(matches!(shops.start(0, 1).await.unwrap(), Err(LoadError::Overloaded)));
    assert!(matches!(herd.remove(0).await.unwrap(), Err(LoadError::TimedOut)));
    assert!(matches!(leader.await.unwrap(), Err(LoadError::TimedOut)));
}

#[tokio::test]
async fn without_redis_each_node_makes_one_load() {
    let mut shops = Shops::new(Store::Redis, identity).await;
    shops.fleet.redis.as_mut().unwrap().kill();
    shops.db.hold();
    let herd: Vec<_> = (0..30).map(|caller| shops.start(caller % 3, 1)).collect();
    until("each node has a leader", || shops.db.calls() == 3 && shops.fleet.total(|it| it.waiting) == 27)
        .await;
    shops.db.release();
    assert!(texts(herd).await.iter().all(|text| text.starts_with('v')));
    assert_eq!(shops.db.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn keys_of_any_text_do_not_collide() {
    let (cache, long) = (Cache::in_memory(), "k".repeat(100_000));
    let keys = [
        ("a", "b:c", ""),
        ("a:b", "c", ""),
        ("a", "b", ":c"),
        ("", "", ""),
        ("a", "{x}\0\n", ""),
        ("a", &long, ""),
        ("a", &long, "1"),
    ];
    for _ in 0..2 {
        for (number, (name, first, second)) in keys.into_iter().enumerate() {
            let values = ValueCache::<(String, String), usize>::new(&cache, name);
            let key = (first.to_owned(), second.to_owned());
            let value =
                values.get_or_load(&key, move || async move { Ok::<_, Infallible>(Some(number)) }).await;
            assert_eq!(value.unwrap().as_deref(), Some(&number));
        }
    }
    assert_eq!(cache.stats().origin_calls, keys.len() as u64);
}

#[tokio::test]
async fn a_map_comes_back_from_redis_whatever_its_order() {
    let fleet = Fleet::new(Store::Redis, Origin::versions(), identity).await;
    let stock: HashMap<_, _> = (0..100).map(|id| (id, (f64::from(id) / 3.0, Some(vec![id as u8])))).collect();
    for cache in &fleet.caches {
        let loaded = stock.clone();
        let value = ValueCache::new(cache, "stock")
            .get_or_load(&(), || async { Ok::<_, Infallible>(Some(loaded)) })
            .await;
        assert_eq!(value.unwrap().as_deref(), Some(&stock));
    }
    assert_eq!(fleet.total(|stats| stats.origin_calls), 1);
}

#[tokio::test(start_paused = true)]
async fn a_shorter_ttl_holds_for_a_value_that_is_stored_already() {
    let mut shops = Shops::new(Store::Memory, std::convert::identity).await;
    shops.get(0, 1).await;
    shops.nodes[0] = shops.nodes[0].clone().ttl(secs(5));
    sleep(secs(4)).await;
    assert_eq!(shops.get(0, 1).await, "v1");
    sleep(secs(1)).await;
    assert_eq!(shops.get(0, 1).await, "v2");
}
