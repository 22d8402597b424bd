//! A function's values, beside the cache that one would write by hand: CBOR in Redis, with no lease and no purge log.

use std::convert::Infallible;
use std::ops::Range;

use anyhow::{Result, ensure};
use redis::AsyncCommands;
use redis::aio::ConnectionManager;
use serde::{Deserialize, Serialize};
use tower_stampede::{Cache, ValueCache};

use crate::lab::{Lab, Redis};
use crate::page;
use crate::peers::TTL;
use crate::process::Cores;
use crate::report::grouped;
use crate::stopwatch::{CROWD, Work, race};

/// About 100 bytes of CBOR.
#[derive(Serialize, Deserialize)]
struct Record {
    id: usize,
    name: String,
    price: u32,
    in_stock: bool,
    tags: Vec<String>,
}

type Value = Vec<Record>;

/// How many values are stored for the hits. The misses have the keys after them.
const STORED: usize = 1000;

pub async fn single(lab: &Lab) -> Result<()> {
    for (name, records, keys) in [("100 B", 1, STORED), ("100 KB", 1000, 2 * CROWD)] {
        let caches = Caches::start(records).await?;
        let Caches { near, far, by_hand, .. } = &caches;
        for key in 0..keys {
            caches.get(far, key).await?;
            by_hand.get_many(key..key + 1).await?;
        }
        let works = [
            Work::new("get_or_load", 0, async |number| caches.get(far, number % keys).await),
            Work::new("a GET", 0, async |number| by_hand.get_many(list(number, 1, keys)).await),
        ];
        race(&format!("{name} from Redis"), lab.rounds, CROWD, works).await?;
        let works = [
            Work::new("get_or_load", 1, async |number| caches.get(near, STORED + number).await),
            Work::new("a GET and a SET", 1, async |number| by_hand.get_many(new_list(number, 1)).await),
        ];
        race(&format!("{name}, cold"), lab.rounds, CROWD, works).await?;
    }
    Ok(())
}

pub async fn lists(lab: &Lab) -> Result<()> {
    for length in [10, 1000] {
        let caches = Caches::start(1).await?;
        let Caches { near, far, by_hand, .. } = &caches;
        caches.get_many(near, 0..STORED).await?;
        by_hand.get_many(0..STORED).await?;
        let stored = |number| list(number, length, STORED);
        let title = |state| format!("{} keys, {state}", grouped(length));

        let one_by_one = async |number| {
            for key in stored(number) {
                caches.get(near, key).await?;
            }
            Ok(())
        };
        let works = [
            Work::new("get_many", 0, async |number| caches.get_many(near, stored(number)).await),
            Work::new("get_or_load for each", 0, one_by_one),
        ];
        race(&title("near"), lab.rounds, 1, works).await?;
        let works = [
            Work::new("get_many", 0, async |number| caches.get_many(far, stored(number)).await),
            Work::new("an MGET", 0, async |number| by_hand.get_many(stored(number)).await),
        ];
        race(&title("from Redis"), lab.rounds, 1, works).await?;
        let works = [
            Work::new("get_many", length, async |number| {
                caches.get_many(near, new_list(number, length)).await
            }),
            Work::new("an MGET and SETs", length, async |number| {
                by_hand.get_many(new_list(number, length)).await
            }),
        ];
        race(&title("cold"), lab.rounds, 1, works).await?;
    }
    Ok(())
}

fn list(number: usize, length: usize, keys: usize) -> Range<usize> {
    let start = number * length % keys;
    start..start + length
}

fn new_list(number: usize, length: usize) -> Range<usize> {
    let start = STORED + number * length;
    start..start + length
}

fn load(key: usize, records: usize) -> Value {
    page::count_call();
    let record = |index| Record {
        id: key,
        name: format!("A kettle of stainless steel, number {index}"),
        price: 2499,
        in_stock: true,
        tags: vec!["kitchen".into(), "steel".into()],
    };
    (0..records).map(record).collect()
}

fn check(key: usize, value: Option<&Value>) -> Result<()> {
    ensure!(value.and_then(|value| value.last()).is_some_and(|it| it.id == key), "{key} has the wrong value");
    Ok(())
}

struct Caches {
    near: ValueCache<usize, Value>,
    /// It has no near cache.
    far: ValueCache<usize, Value>,
    by_hand: ByHand,
    records: usize,
    _redis: Redis,
}

impl Caches {
    async fn start(records: usize) -> Result<Self> {
        let redis = Redis::start(Cores::Server).await?;
        Ok(Self {
            near: ValueCache::new(&redis.node(Cache::builder()).await?, "items").ttl(TTL),
            far: ValueCache::new(&redis.node(Cache::builder().near_cache(0)).await?, "items").ttl(TTL),
            by_hand: ByHand { redis: redis.connect().await?, records },
            records,
            _redis: redis,
        })
    }

    async fn get(&self, cache: &ValueCache<usize, Value>, key: usize) -> Result<()> {
        let records = self.records;
        let value =
            cache.get_or_load(&key, move || async move { Ok::<_, Infallible>(Some(load(key, records))) });
        check(key, value.await?.as_deref())
    }

    async fn get_many(&self, cache: &ValueCache<usize, Value>, keys: Range<usize>) -> Result<()> {
        let records = self.records;
        let load_many = move |keys: Vec<usize>| async move {
            Ok::<_, Infallible>(keys.into_iter().map(move |key| (key, load(key, records))))
        };
        let values = cache.get_many(keys.clone(), load_many).await?;
        keys.zip(values).try_for_each(|(key, value)| check(key, value.as_deref()))
    }
}

struct ByHand {
    redis: ConnectionManager,
    records: usize,
}

impl ByHand {
    /// One round trip to read, and one more if any value is missing.
    async fn get_many(&self, keys: Range<usize>) -> Result<()> {
        let mut redis = self.redis.clone();
        let names: Vec<_> = keys.clone().map(|key| format!("items:{key}")).collect();
        let found: Vec<Option<Vec<u8>>> = redis.mget(&names).await?;
        let mut writes = redis::pipe();
        for ((key, name), bytes) in keys.zip(&names).zip(found) {
            let value = match bytes {
                Some(bytes) => ciborium::from_reader(&*bytes)?,
                None => {
                    let value = load(key, self.records);
                    let mut bytes = Vec::new();
                    ciborium::into_writer(&value, &mut bytes)?;
                    writes.set_ex(name, bytes, TTL.as_secs());
                    value
                }
            };
            check(key, Some(&value))?;
        }
        if !writes.is_empty() {
            writes.exec_async(&mut redis).await?;
        }
        Ok(())
    }
}
