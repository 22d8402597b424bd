//! Equal keys reach one entry.

use std::collections::HashSet;
use std::convert::{Infallible, identity};
use std::future::ready;

use tower_stampede::ValueCache;

use crate::rig::Shops;
use crate::support::Store;

#[tokio::test]
async fn a_set_finds_its_value_on_another_node_and_its_purge_reaches_it() {
    let shops = Shops::new(Store::Redis, identity).await;
    let [one, other] = [0, 1].map(|node| ValueCache::new(&shops.fleet.caches[node], "basket"));
    let basket = || (0..30).collect::<HashSet<u32>>();
    let total = |total: u32| move || ready(Ok::<_, Infallible>(Some(total)));

    one.get_or_load(&basket(), total(1)).await.unwrap();
    assert_eq!(other.get_or_load(&basket(), total(2)).await.unwrap().as_deref(), Some(&1));
    other.purge(&basket()).await.unwrap();
    assert_eq!(other.get_or_load(&basket(), total(3)).await.unwrap().as_deref(), Some(&3));
}
