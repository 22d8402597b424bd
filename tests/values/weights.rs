//! What a value counts for in the near cache.

use std::convert::{Infallible, identity};
use std::future::{pending, ready};

use tower_stampede::{Cache, ValueCache};

use crate::rig::Shops;
use crate::support::Store;

#[tokio::test]
async fn a_weigher_counts_for_a_value_that_is_loaded_put_or_read_from_redis() {
    let shops = Shops::new(Store::Redis, identity).await;
    let caches = &shops.fleet.caches;
    let [one, other] = [0, 1].map(|node| {
        ValueCache::<u32, usize>::new(&caches[node], "weighed").weigher(|mebibytes| mebibytes << 20)
    });
    let mebibytes = |node: usize| caches[node].stats().near_bytes >> 20;

    one.get_or_load(&1, || ready(Ok::<_, Infallible>(Some(2)))).await.unwrap();
    assert_eq!(mebibytes(0), 2);
    other.get_or_load(&1, pending::<Result<_, Infallible>>).await.unwrap();
    assert_eq!(mebibytes(1), 2);
    one.put(&2, 3).await.unwrap();
    assert_eq!(mebibytes(0), 5);
}

#[tokio::test]
async fn a_value_that_outweighs_the_near_cache_comes_from_the_store() {
    let cache = Cache::in_memory();
    let values = ValueCache::<u32, u32>::new(&cache, "heavy").weigher(|_| usize::MAX);
    for value in [1, 2] {
        let got = values.get_or_load(&1, move || ready(Ok::<_, Infallible>(Some(value)))).await.unwrap();
        assert_eq!(got.as_deref(), Some(&1));
    }
    assert_eq!(cache.stats().near_bytes, 0);
}
