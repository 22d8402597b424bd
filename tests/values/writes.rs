//! `put` and `purge` hold on every node, and beat a load that is under way.

use std::convert::identity;

use tokio::time::sleep;
use tower_stampede::{Purge, PutError, Strategy};

use crate::rig::{Shops, texts};
use crate::support::{Store, ms, on_both_stores, secs};

on_both_stores!(
    a_put_replaces_every_nodes_copy,
    a_put_beats_a_load_under_way,
    a_purge_beats_a_load_under_way,
    a_purge_keeps_to_its_key_or_tag,
    a_put_that_is_too_large_still_purges,
    puts_at_once_leave_all_nodes_agreed,
    puts_that_are_too_close_to_order_heal_and_a_lone_one_stays,
);

async fn a_put_replaces_every_nodes_copy(store: Store) {
    let shops = Shops::new(store, identity).await;
    shops.everywhere(1).await;
    shops.nodes[1].put(&1, "new".into()).await.unwrap();
    shops.fleet.sync().await;
    assert_eq!((shops.everywhere(1).await, shops.db.calls()), (["new"; 3].map(String::from), 1));
}

async fn a_put_beats_a_load_under_way(store: Store) {
    for writer in [0, 1] {
        let shops = Shops::new(store, identity).await;
        let (leader, herd) = shops.gather(6).await;
        shops.nodes[writer].put(&1, "new".into()).await.unwrap();
        shops.fleet.sync().await;
        assert_eq!(shops.everywhere(1).await, ["new"; 3], "while the load is held");
        shops.db.release();
        leader.await.unwrap().unwrap();
        texts(herd).await;
        assert_eq!((shops.everywhere(1).await, shops.db.calls()), (["new"; 3].map(String::from), 1));
    }
}

async fn a_purge_beats_a_load_under_way(store: Store) {
    let shops = Shops::new(store, identity).await;
    let (_leader, before) = shops.gather(3).await;
    shops.nodes[1].purge(&1).await.unwrap();
    shops.fleet.sync().await;
    let after = (0..3).map(|node| shops.start(node, 1)).collect();
    shops.fleet.until_waiting(6).await;
    shops.db.release();
    texts(before).await;
    assert_eq!(texts(after).await, ["v2"; 3]);
}

async fn a_purge_keeps_to_its_key_or_tag(store: Store) {
    let shops = Shops::new(store, identity).await;
    for id in 1..=3 {
        shops.everywhere(id).await;
    }
    shops.nodes[0].purge(&1).await.unwrap();
    shops.fleet.purge(Purge::tag("shop-2")).await;
    shops.fleet.purge(Purge::prefix("/")).await;
    assert_eq!([shops.get(1, 1).await, shops.get(1, 2).await, shops.get(1, 3).await], ["v4", "v5", "v3"]);
    shops.fleet.purge(Purge::all()).await;
    assert_eq!(shops.get(2, 3).await, "v6");
}

async fn a_put_that_is_too_large_still_purges(store: Store) {
    let shops = Shops::new(store, |names| names.max_size(8)).await;
    shops.get(0, 1).await;
    let error = shops.nodes[0].put(&1, "a long name".into()).await.unwrap_err();
    assert_eq!(error.to_string(), "the value takes 12 bytes, and max_size is 8");
    assert_eq!(shops.get(0, 1).await, "v2");
}

async fn puts_at_once_leave_all_nodes_agreed(store: Store) {
    let shops = Shops::new(store, identity).await;
    for _ in 0..20 {
        let put = |node: usize| shops.nodes[node].put(&1, format!("from {node}"));
        futures_util::future::try_join_all([put(0), put(1), put(2)]).await.unwrap();
        shops.fleet.sync().await;
        let [first, second, third] = shops.everywhere(1).await;
        assert!(first == second && second == third, "{first}, {second}, {third}");
    }
}

async fn puts_that_are_too_close_to_order_heal_and_a_lone_one_stays(store: Store) {
    let strategy = Strategy::stale_while_revalidate(secs(60));
    let shops = Shops::new(store, |names| names.strategy(strategy)).await;
    let put = async |node: usize, id| shops.nodes[node].put(&id, "put".into()).await.unwrap();
    put(0, 0).await;
    for id in 1..=3 {
        match id {
            1 => _ = tokio::join!(put(0, id), put(1, id)),
            2 => _ = (put(0, id).await, put(0, id).await),
            _ => _ = (shops.nodes[0].purge(&id).await, put(1, id).await),
        }
    }
    shops.fleet.sync().await;
    sleep(ms(1_100)).await;
    for (id, expected) in ["put", "v1", "v2", "v3"].into_iter().enumerate() {
        assert_eq!(shops.everywhere(id as u32).await, [expected; 3], "key {id}");
    }
}

#[tokio::test]
async fn without_redis_a_put_holds_on_its_node_and_says_so() {
    let mut shops = Shops::new(Store::Redis, identity).await;
    let (leader, _) = shops.gather(0).await;
    shops.fleet.redis.as_mut().unwrap().kill();
    assert!(matches!(shops.nodes[0].put(&1, "new".into()).await, Err(PutError::Unconfirmed(_))));
    shops.db.release();
    leader.await.unwrap().unwrap();
    assert_eq!(shops.get(0, 1).await, "new");
}
