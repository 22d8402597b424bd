//! The same for functions.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tokio::time::sleep;
use tower::{Layer, service_fn};
use tower_stampede::{Cache, CacheLayer, ValueCache, Verdict};

use crate::rig::{until_verdict, verdict};
use crate::support::{get, ms, send, until};

type Prices = ValueCache<u32, u32>;

#[derive(Clone, Default)]
struct Database {
    price: Arc<AtomicU32>,
    loads: Arc<AtomicU32>,
}

impl Database {
    fn read(&self) -> u32 {
        self.loads.fetch_add(1, SeqCst);
        self.price.load(SeqCst)
    }

    /// Each way to read takes its turn.
    async fn price(&self, prices: &Prices, turn: usize) -> u32 {
        let own = self.clone();
        let price = match turn % 3 {
            0 => prices.get_or_load(&1, move || ready(Ok::<_, Infallible>(Some(own.read())))).await,
            1 => prices.get_or_run(&1, async { Ok(Some(self.read())) }).await,
            _ => prices.get_each([1], move |_| ready(Ok([(1, own.read())]))).await.remove(0),
        };
        sleep(ms(100)).await;
        *price.unwrap().unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_changed_with_no_purge_is_named_and_replaced() {
    for way in 0..3 {
        let (cache, db) = (Cache::in_memory(), Database::default());
        let prices = Prices::new(&cache, "price").verify(1.0);
        db.price(&prices, way).await;
        db.price(&prices, way).await;
        assert_eq!(verdict(&cache, "price"), Some(Verdict::Same));
        db.price.store(12, SeqCst);
        for _ in 0..15 {
            db.price(&prices, way).await;
        }
        assert_eq!(verdict(&cache, "price"), Some(Verdict::Stale));
        assert_eq!((prices.get(&1).await.as_deref(), db.loads.load(SeqCst)), (Some(&12), 17));
    }
}

#[tokio::test(start_paused = true)]
async fn in_shadow_mode_each_call_loads_once_and_a_purge_is_no_alarm() {
    let (cache, db) = (Cache::in_memory(), Database::default());
    let prices = Prices::new(&cache, "price").shadow(true);
    cache.ready().await.unwrap();
    for turn in 0..60 {
        if turn == 20 {
            db.price.store(12, SeqCst);
            prices.purge(&1).await.unwrap();
        }
        assert_eq!(db.price(&prices, turn).await, db.price.load(SeqCst));
    }
    let checks = cache.checks();
    assert_eq!((checks.requests, checks.would_hit, db.loads.load(SeqCst)), (60, 58, 60));
    assert_eq!(verdict(&cache, "price"), Some(Verdict::Same));
    assert_eq!(Prices::new(&cache, "price").get(&1).await, None);

    db.price.store(13, SeqCst);
    for turn in 0..15 {
        assert_eq!(db.price(&prices, turn).await, 13);
    }
    until_verdict(&cache, "price", Verdict::Stale).await;
}

#[tokio::test(start_paused = true)]
async fn the_order_of_a_hash_map_is_no_difference() {
    let cache = Cache::in_memory();
    let maps = ValueCache::<u32, HashMap<u32, u32>>::new(&cache, "map").verify(1.0);
    for _ in 0..20 {
        let load = || ready(Ok::<_, Infallible>(Some((0..9).zip(0..).collect())));
        maps.get_or_load(&1, load).await.unwrap();
        sleep(ms(100)).await;
    }
    until("all are judged", || cache.checks().paths.first().is_some_and(|row| row.checks == 19)).await;
    assert_eq!(verdict(&cache, "map"), Some(Verdict::Same));
}

#[tokio::test(start_paused = true)]
async fn a_cached_page_is_purged_with_a_value_that_is_in_shadow_mode() {
    let (cache, db) = (Cache::in_memory(), Database::default());
    let prices = Prices::new(&cache, "price").shadow(true);
    let page = CacheLayer::new(&cache).layer(service_fn({
        let (prices, db) = (prices.clone(), db.clone());
        move |_: http::Request<String>| {
            let (prices, db) = (prices.clone(), db.clone());
            async move { Ok::<_, Infallible>(http::Response::new(db.price(&prices, 0).await.to_string())) }
        }
    }));
    send(page.clone(), get("/")).await;
    db.price.store(12, SeqCst);
    assert_eq!(send(page.clone(), get("/")).await.text(), "0");
    prices.purge(&1).await.unwrap();
    assert_eq!(send(page, get("/")).await.text(), "12");
}
