//! The memory that a full near cache of values takes, beside its limit.

use std::convert::Infallible;
use std::future::ready;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tower_stampede::{Cache, ValueCache};

/// An unoptimised build would take minutes to fill the default of 64 MiB.
const LIMIT: u64 = if cfg!(debug_assertions) { 2 << 20 } else { 64 << 20 };

/// The allocator's header and rounding, on average.
const ALLOCATION_OVERHEAD: i64 = 16;

#[derive(Serialize, Deserialize)]
struct Product {
    id: u64,
    name: String,
    tags: Vec<String>,
    note: Option<String>,
}

pub(super) fn measure_all() {
    let product = |id| Product { id, name: format!("Product {id}"), tags: vec!["new".into(); 3], note: None };
    let row = |id| json!({"id": id, "name": format!("Product {id}"), "price": {"cents": 5}});
    measure("integers", 500, |id| id);
    measure("structs", 5_000, |id| (id..id + 20).map(product).collect::<Vec<_>>());
    measure("JSON", 25_000, |id| (id..id + 20).map(row).collect::<Value>());
}

/// Loads twice what fits, if an entry takes `least_bytes`. A cache with no near cache shows what the rest takes.
fn measure<V>(kind: &str, least_bytes: u64, value: impl Fn(u64) -> V)
where
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let held = |near_bytes| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut kept = None;
        let allocated = allocation_counter::measure(|| {
            runtime.block_on(async {
                let cache = Cache::builder().memory_store(1 << 20).near_cache(near_bytes).build().unwrap();
                let values = ValueCache::new(&cache, "products");
                for id in 0..2 * LIMIT / least_bytes {
                    let loaded = ready(Ok::<_, Infallible>(Some(value(id))));
                    values.get_or_load(&id, || loaded).await.unwrap();
                }
                kept = Some(cache);
            });
        });
        allocated.bytes_current + ALLOCATION_OVERHEAD * allocated.count_current
    };
    let share = (held(LIMIT) - held(0)) as f64 / LIMIT as f64;
    println!("{:<28}{share:>6.2} times its limit of {} MiB", format!("near cache of {kind}"), LIMIT >> 20);
    assert!((0.6..1.5).contains(&share), "a near cache of {kind} is far from its limit");
}
