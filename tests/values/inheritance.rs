//! A page or a value takes on the tags and the staleness of the values that it used.

use std::convert::{Infallible, identity};

use tokio::time::sleep;
use tower::Layer;
use tower_stampede::{CacheLayer, Outcome, Purge, Strategy};

use crate::rig::{Names, Shops, name, text};
use crate::support::{Answer, Store, get, ms, on_both_stores, secs, send};

on_both_stores!(one_purge_reaches_the_value_and_all_made_from_it, a_page_takes_on_the_tags_of_a_whole_list);

/// A page, made from a value, made from shop 1.
async fn page(shops: &Shops, node: usize) -> Answer {
    let cache = &shops.fleet.caches[node % shops.fleet.caches.len()];
    let (titles, names, db) =
        (Names::new(cache, "title").ttl(secs(600)), shops.nodes[node].clone(), shops.db.clone());
    let handler = tower::service_fn(move |_| {
        let (titles, names, db) = (titles.clone(), names.clone(), db.clone());
        async move {
            let load = || async { Ok(Some(format!("shop {}", text(name(names, db, 1).await)))) };
            Ok::<_, Infallible>(http::Response::new(text(titles.get_or_load(&1, load).await)))
        }
    });
    send(CacheLayer::new(cache).ttl(secs(600)).layer(handler), get("/page")).await
}

async fn one_purge_reaches_the_value_and_all_made_from_it(store: Store) {
    let shops = Shops::new(store, identity).await;
    shops.get(1, 1).await;
    assert_eq!(page(&shops, 0).await.text(), "shop v1");
    shops.fleet.purge(Purge::tag("shop-2")).await;
    assert_eq!(page(&shops, 2).await.outcome(), Outcome::Hit);

    shops.fleet.purge(Purge::tag("shop-1")).await;
    assert_eq!(page(&shops, 2).await.text(), "shop v2");
    shops.nodes[1].put(&1, "new".into()).await.unwrap();
    shops.fleet.sync().await;
    assert_eq!(page(&shops, 0).await.text(), "shop new");
    shops.nodes[0].purge(&1).await.unwrap();
    assert_eq!(page(&shops, 0).await.text(), "shop v3");
}

async fn a_page_takes_on_the_tags_of_a_whole_list(store: Store) {
    let shops = Shops::new(store, identity).await;
    let names = shops.nodes[0].clone();
    let handler = tower::service_fn(move |_| {
        let names = names.clone();
        async move {
            let load =
                |ids: Vec<u32>| async { Ok::<_, Infallible>(ids.into_iter().map(|id| (id, String::new()))) };
            Ok::<_, Infallible>(http::Response::new(
                names.get_many(0..500, load).await.unwrap().len().to_string(),
            ))
        }
    });
    let page = async || {
        send(CacheLayer::new(&shops.fleet.caches[0]).layer(handler.clone()), get("/")).await.outcome()
    };
    assert_eq!([page().await, page().await], [Outcome::Miss, Outcome::Hit]);
    shops.fleet.purge(Purge::tag("shop-499")).await;
    assert_eq!(page().await, Outcome::Miss);
}

#[tokio::test(start_paused = true)]
async fn what_is_made_from_a_stale_value_is_not_fresh() {
    let shops = Shops::new(Store::Memory, |names| names.strategy(Strategy::logical_expiry())).await;
    shops.get(0, 1).await;
    sleep(secs(61)).await;
    assert_eq!(page(&shops, 0).await.text(), "shop v1");
    sleep(ms(1)).await;
    assert_eq!(page(&shops, 0).await.text(), "shop v2");
    assert_eq!(page(&shops, 0).await.outcome(), Outcome::Hit);
}

#[tokio::test(start_paused = true)]
async fn a_page_expires_with_the_first_value_in_it() {
    let shops = Shops::new(Store::Memory, |names| names.ttl(secs(10))).await;
    shops.get(0, 1).await;
    sleep(secs(4)).await;
    assert_eq!(page(&shops, 0).await.text(), "shop v1");
    sleep(secs(5)).await;
    assert_eq!(page(&shops, 0).await.outcome(), Outcome::Hit);
    sleep(secs(1)).await;
    assert_eq!(page(&shops, 0).await.text(), "shop v2");
}
