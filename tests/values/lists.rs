//! `get_many` gives its loader only the keys that nobody has or is loading.

use std::convert::identity;

use tokio::task::JoinHandle;
use tower_stampede::Strategy;

use crate::rig::{Shops, query, text};
use crate::support::{Fleet, Origin, Reply, Store, ms, on_both_stores, secs};

on_both_stores!(
    the_loader_gets_the_missing_keys_in_one_call,
    lists_that_overlap_load_each_key_once,
    a_list_takes_over_from_one_that_panicked,
    a_long_list_takes_one_place_under_the_limits,
);

/// The database is asked for `/1/2/3`. It has no shop 0.
fn list(shops: &Shops, node: usize, ids: impl IntoIterator<Item = u32>) -> JoinHandle<Vec<String>> {
    let (names, db, ids) = (shops.nodes[node].clone(), shops.db.clone(), Vec::from_iter(ids));
    let load = move |mut ids: Vec<u32>| {
        ids.sort_unstable();
        let asking = query(db.clone(), ids.iter().take(9).map(|id| format!("/{id}")).collect());
        async move {
            let version = asking.await?.unwrap();
            Ok::<_, String>(ids.into_iter().filter(|id| *id != 0).map(move |id| (id, version.clone())))
        }
    };
    tokio::spawn(async move {
        match names.get_many(ids, load).await {
            Ok(values) => values.into_iter().map(Ok).map(text).collect(),
            Err(error) => vec![error.to_string()],
        }
    })
}

async fn the_loader_gets_the_missing_keys_in_one_call(store: Store) {
    let shops = Shops::new(store, identity).await;
    assert_eq!([shops.get(0, 1).await, shops.get(1, 2).await], ["v1", "v2"]);
    assert_eq!(list(&shops, 0, [4, 1, 0, 2, 3, 4]).await.unwrap(), ["v3", "v1", "missing", "v2", "v3", "v3"]);
    assert_eq!(shops.db.called(3).await.head.uri, "/0/3/4");
    assert_eq!(list(&shops, 2, 0..5).await.unwrap(), ["missing", "v1", "v2", "v3", "v3"]);
    assert_eq!((list(&shops, 2, []).await.unwrap().len(), shops.db.calls()), (0, 3));
}

async fn lists_that_overlap_load_each_key_once(store: Store) {
    let shops = Shops::new(store, identity).await;
    shops.db.hold();
    let first = list(&shops, 0, 1..=3);
    shops.db.called(1).await;
    let second = list(&shops, 1, 2..=5);
    assert_eq!(shops.db.called(2).await.head.uri, "/4/5");
    let single = shops.start(2, 3);
    shops.db.release();
    assert_eq!(first.await.unwrap(), ["v1"; 3]);
    assert_eq!(second.await.unwrap(), ["v1", "v1", "v2", "v2"]);
    assert_eq!((text(single.await.unwrap()).as_str(), shops.db.calls()), ("v1", 2));
}

async fn a_list_takes_over_from_one_that_panicked(store: Store) {
    let shops = Shops::new(store, identity).await;
    shops.db.set(|call| if call.number == 1 { Reply::Panic } else { Reply::ok("fine") });
    shops.db.hold();
    let first = list(&shops, 0, 1..=3);
    shops.db.called(1).await;
    let second = list(&shops, 1, 1..=3);
    shops.fleet.until_waiting(1).await;
    shops.db.release();
    assert_eq!(first.await.unwrap(), ["another caller's load failed"]);
    assert_eq!(second.await.unwrap(), ["fine"; 3]);
}

async fn a_long_list_takes_one_place_under_the_limits(store: Store) {
    let fleet =
        Fleet::with(store, Origin::versions(), |cache| cache.max_fills(1).max_waiting(2), identity).await;
    let shops = Shops::over(fleet, identity);
    shops.db.hold();
    let first = list(&shops, 0, 1..=200);
    shops.db.called(1).await;
    let second = list(&shops, 0, 1..=200);
    shops.fleet.until_waiting(1).await;
    shops.db.release();
    assert_eq!([first.await.unwrap(), second.await.unwrap()], [["v1"; 200]; 2]);
}

#[tokio::test(start_paused = true)]
async fn an_error_reaches_the_lists_caller_and_stale_keys_are_refreshed_together() {
    let shops = Shops::new(Store::Memory, |names| names.strategy(Strategy::logical_expiry())).await;
    shops.db.set(|call| if call.number == 1 { Reply::Error } else { Reply::version(call) });
    assert_eq!(list(&shops, 0, 1..=3).await.unwrap(), ["error 599"]);
    assert_eq!(list(&shops, 0, 1..=3).await.unwrap(), ["v2"; 3]);
    tokio::time::sleep(secs(61)).await;
    assert_eq!(list(&shops, 0, 1..=3).await.unwrap(), ["v2"; 3]);
    tokio::time::sleep(ms(10)).await;
    assert_eq!((list(&shops, 0, 1..=3).await.unwrap(), shops.db.calls()), (vec!["v3".to_owned(); 3], 3));
}

#[tokio::test]
async fn a_list_is_read_in_one_round_trip() {
    let shops = Shops::new(Store::Redis, identity).await;
    list(&shops, 0, 1..=100).await.unwrap();
    let redis = shops.fleet.redis.as_ref().unwrap();
    let reads = redis.info("total_reads_processed");
    assert_eq!(list(&shops, 1, 1..=100).await.unwrap(), ["v1"; 100]);
    let reads = redis.info("total_reads_processed") - reads;
    assert!(reads < 20, "Redis read its sockets {reads} times");
}
