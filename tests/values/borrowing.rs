//! Loads that run in their caller, reads that load nothing, and loaders that ask for themselves.

use std::convert::identity;
use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio::time::sleep;
use tower_stampede::{Cache, LoadError, Purge, Strategy};

use crate::rig::{Loaded, Names, Shops, query, text, texts};
use crate::support::{Reply, Store, ms, on_both_stores, secs};

on_both_stores!(
    callers_that_borrow_share_one_load,
    a_waiter_takes_over_from_a_caller_that_is_dropped,
    the_caller_that_starts_a_refresh_runs_it_while_others_get_the_stale_value,
    a_read_finds_another_nodes_value_and_loads_nothing,
    a_value_made_in_a_caller_is_purged_with_its_parts,
);

fn run(shops: &Shops, node: usize) -> JoinHandle<Loaded> {
    let (names, db) = (shops.nodes[node].clone(), shops.db.clone());
    tokio::spawn(async move {
        let borrowed = &db;
        names.get_or_run(&1, async { query(borrowed.clone(), "/1".into()).await }).await
    })
}

async fn gather(shops: &Shops) -> (JoinHandle<Loaded>, Vec<JoinHandle<Loaded>>) {
    shops.db.hold();
    let leader = run(shops, 0);
    shops.db.called(1).await;
    let herd = (0..6).map(|caller| run(shops, caller % 3)).collect();
    shops.fleet.until_waiting(6).await;
    (leader, herd)
}

async fn callers_that_borrow_share_one_load(store: Store) {
    let shops = Shops::new(store, identity).await;
    let (leader, mut herd) = gather(&shops).await;
    shops.db.release();
    herd.push(leader);
    assert_eq!((texts(herd).await, shops.db.calls()), (vec!["v1".to_owned(); 7], 1));
}

async fn a_waiter_takes_over_from_a_caller_that_is_dropped(store: Store) {
    let shops = Shops::new(store, identity).await;
    let (leader, herd) = gather(&shops).await;
    leader.abort();
    shops.db.called(2).await;
    shops.db.release();
    assert_eq!((texts(herd).await, shops.db.calls()), (vec!["v2".to_owned(); 6], 2));
    assert_eq!(shops.fleet.total(|stats| stats.origin_errors), 0);
}

async fn the_caller_that_starts_a_refresh_runs_it_while_others_get_the_stale_value(store: Store) {
    let shops = Shops::new(store, |names| names.strategy(Strategy::logical_expiry())).await;
    shops.get(0, 1).await;
    shops.fleet.purge(Purge::tag("shop-1").soft()).await;
    shops.db.hold();
    let refresher = run(&shops, 0);
    shops.db.called(2).await;
    assert_eq!(texts(vec![run(&shops, 0), run(&shops, 1)]).await, ["v1", "v1"]);
    shops.db.release();
    assert_eq!((texts(vec![refresher]).await, shops.db.calls()), (vec!["v2".to_owned()], 2));
}

async fn a_read_finds_another_nodes_value_and_loads_nothing(store: Store) {
    let shops = Shops::new(store, identity).await;
    assert_eq!(shops.nodes[1].get(&1).await, None);
    shops.get(0, 1).await;
    assert_eq!(shops.nodes[1].get(&1).await, Some(Arc::new("v1".into())));
    shops.fleet.purge(Purge::tag("shop-1")).await;
    assert_eq!((shops.nodes[1].get(&1).await, shops.db.calls()), (None, 1));
}

async fn a_value_made_in_a_caller_is_purged_with_its_parts(store: Store) {
    let shops = Shops::new(store, identity).await;
    let signs = Names::new(&shops.fleet.caches[0], "sign");
    let sign = async || text(signs.get_or_run(&9, async { Ok(Some(shops.get(0, 1).await)) }).await);
    assert_eq!([sign().await, sign().await], ["v1", "v1"]);
    shops.fleet.purge(Purge::tag("shop-1")).await;
    assert_eq!(sign().await, "v2");
}

#[tokio::test(start_paused = true)]
async fn a_load_in_its_caller_is_dropped_at_the_fill_timeout_and_finished_past_the_soft_one() {
    let slow = |time| async move {
        sleep(time).await;
        Ok::<_, String>(Some("slow".to_owned()))
    };
    let names = Names::new(&Cache::in_memory(), "name").ttl(secs(1)).fill_timeout(secs(5));
    let names = names.stale_if_error(secs(60)).soft_timeout(ms(100));
    assert!(matches!(names.get_or_run(&1, slow(secs(600))).await, Err(LoadError::TimedOut)));
    names.put(&2, "old".into()).await.unwrap();
    sleep(secs(2)).await;
    assert_eq!(text(names.get_or_run(&2, slow(secs(3))).await), "slow");
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_asks_for_its_own_key_gets_an_error_at_once() {
    let names = Names::new(&Cache::in_memory(), "name");
    let asking = |id: u32| {
        let names = names.clone();
        async move {
            let asked = names.get_or_load(&id, || async { Ok::<_, String>(Some("inner".into())) }).await;
            Ok::<_, String>(Some(if matches!(asked, Err(LoadError::Cycle)) {
                "cycle".into()
            } else {
                text(asked)
            }))
        }
    };
    let started = tokio::time::Instant::now();
    let direct = asking(1);
    assert_eq!(text(names.get_or_load(&1, || direct).await), "cycle");
    assert_eq!(text(names.get_or_run(&2, asking(2)).await), "cycle");
    let through_another = async { Ok(Some(text(names.get_or_run(&4, asking(3)).await))) };
    assert_eq!(text(names.get_or_run(&3, through_another).await), "cycle");
    assert_eq!(text(names.get_or_run(&5, asking(6)).await), "inner");
    let inner = names.clone();
    let list = names.get_many([7], async move |_| {
        let asked = inner.get_or_run(&7, async { Ok::<_, String>(None) }).await;
        Ok::<_, String>([(7, text(asked))])
    });
    assert!(list.await.unwrap()[0].as_ref().unwrap().contains("the key that it is loading"));
    assert!(started.elapsed() < secs(1));
}

#[tokio::test]
async fn an_apps_own_error_comes_back() {
    let shops = Shops::new(Store::Memory, identity).await;
    shops.db.set(|_| Reply::ok("").status(500));
    let error = run(&shops, 0).await.unwrap().unwrap_err();
    assert_eq!(error.into_inner_or(|_| "the cache's".into()), "error 500");
    assert_eq!(LoadError::TimedOut.into_inner_or(|error| error.status().to_string()), "504 Gateway Timeout");
}
