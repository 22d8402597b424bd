//! Two releases of one cached function.

use tower::Layer;
use tower_stampede::{CacheLayer, Purge, Purges, Strategy};

use crate::rig::{Names, Shops, name, query, text};
use crate::support::{Origin, Reply, Store, get, on_both_stores, send};

on_both_stores!(releases_share_purges_and_no_values, a_deploy_leaves_no_warmed_value_missing);

/// Node 0 has no release, and the others have one each.
async fn mixed(store: Store, settings: fn(Names) -> Names) -> Shops {
    let mut shops = Shops::new(store, settings).await;
    for (node, release) in [(1, "old"), (2, "new")] {
        shops.nodes[node] = shops.nodes[node].clone().release(release);
    }
    shops
}

async fn releases_share_purges_and_no_values(store: Store) {
    let shops = mixed(store, |names| names).await;
    assert_eq!(shops.everywhere(1).await, ["v1", "v2", "v3"]);
    shops.nodes[1].put(&1, "put".into()).await.unwrap();
    shops.fleet.sync().await;
    assert_eq!(shops.everywhere(1).await, ["v4", "put", "v5"]);
    shops.nodes[2].purge(&1).await.unwrap();
    shops.fleet.sync().await;
    assert_eq!(shops.everywhere(1).await, ["v6", "v7", "v8"]);
    shops.fleet.purge(Purge::tag("shop-1")).await;
    assert_eq!(shops.everywhere(1).await, ["v9", "v10", "v11"]);
}

async fn a_deploy_leaves_no_warmed_value_missing(store: Store) {
    let shops = mixed(store, |names| names.strategy(Strategy::warmed_only())).await;
    let db = shops.db.clone();
    shops.nodes[1].warm([1], 1, move |id| query(db, format!("/{id}"))).await;
    assert_eq!(shops.everywhere(1).await, ["v2", "v1", "v3"]);
    assert_eq!(shops.everywhere(2).await, ["missing"; 3]);
    shops.nodes[1].put(&1, "put".into()).await.unwrap();
    shops.fleet.sync().await;
    assert_eq!(shops.everywhere(1).await, ["v4", "put", "v5"]);
}

#[tokio::test]
async fn a_write_in_one_release_purges_a_page_made_from_the_value_of_another() {
    let shops = mixed(Store::Memory, |names| names).await;
    let names = shops.nodes[1].clone();
    let db = shops.db.clone();
    let handler = tower::service_fn(move |_: http::Request<String>| {
        let loading = name(names.clone(), db.clone(), 1);
        async { Ok::<_, std::convert::Infallible>(http::Response::new(text(loading.await))) }
    });
    let layer = CacheLayer::new(&shops.fleet.caches[0]);
    let page = layer.clone().release("old").layer(handler);
    assert_eq!(send(page.clone(), get("/")).await.text(), "v1");
    shops.nodes[2].purge(&1).await.unwrap();
    assert_eq!(send(page.clone(), get("/")).await.text(), "v2");

    let writer = Origin::new(|_| {
        Reply::ok("").edit(|response| Purges::tags(["shop-1"]).add_to(response.extensions_mut()))
    });
    send(layer.release("new").layer(writer), get("/edit").method("POST")).await;
    assert_eq!(send(page, get("/")).await.text(), "v3");
}
