//! The layer in process, beside the other Tower caches.

use anyhow::Result;
use tower::{Layer, service_fn};
use tower_stampede::{Cache, CacheLayer};

use crate::lab::{Lab, Redis};
use crate::page::{LARGE, SMALL, handle_and_count};
use crate::peers::{self, hitbox, tower_http_cache};
use crate::process::Cores;
use crate::stopwatch::{CROWD, Site, Work, get, race};

/// More than a thread keeps ready-made answers for, and few enough to fit in the near cache.
const CASES: [(&str, usize, usize); 2] = [("1 KiB", SMALL, 2000), ("100 KiB", LARGE, 200)];

/// The first key that no hit has.
const NEW: usize = 2000;

pub fn site(cache: &Cache) -> impl Site + use<> {
    CacheLayer::new(cache).layer(service_fn(handle_and_count))
}

pub async fn in_memory(lab: &Lab) -> Result<()> {
    let ours = || site(&Cache::in_memory());
    let hitbox = || hitbox!(peers::hitbox_in_memory());
    let http_cache = || tower_http_cache(peers::http_cache_in_memory());
    for (name, size, keys) in CASES {
        let asks = (0..keys).map(|key| get(size, key)).collect::<Result<Vec<_>>>()?;
        let works = [
            Work::hits("the layer", ours(), &asks).await?,
            Work::hits("hitbox", hitbox(), &asks).await?,
            Work::hits("tower-http-cache", http_cache(), &asks).await?,
            Work::misses("the handler alone", service_fn(handle_and_count), |key| {
                Ok(asks[key % keys].clone())
            }),
        ];
        race(&format!("a hit of {name}"), lab.rounds, 1, works).await?;
    }
    let ask = |key| get(SMALL, key);
    let works = [
        Work::misses("the layer", ours(), ask),
        Work::misses("hitbox", hitbox(), ask),
        Work::misses("tower-http-cache", http_cache(), ask),
    ];
    race("a miss of 1 KiB", lab.rounds, 1, works).await
}

pub async fn on_redis(lab: &Lab) -> Result<()> {
    let redis = Redis::start(Cores::Server).await?;
    let near = redis.node(Cache::builder()).await?;
    let far = redis.node(Cache::builder().near_cache(0)).await?;
    let hitbox = hitbox!(peers::hitbox_on_redis(&redis.url())?);
    let http_cache = tower_http_cache(peers::http_cache_on_redis(&redis.url()).await?);
    for (name, size, keys) in CASES {
        let asks = (0..keys).map(|key| get(size, key)).collect::<Result<Vec<_>>>()?;
        for (state, cache) in [("on", &near), ("off", &far)] {
            let works = [
                Work::hits("the layer", site(cache), &asks).await?,
                Work::hits("hitbox", hitbox.clone(), &asks).await?,
                Work::hits("tower-http-cache", http_cache.clone(), &asks).await?,
            ];
            race(&format!("a hit of {name}, with the near cache {state}"), lab.rounds, CROWD, works).await?;
        }
    }
    let ask = |key| get(SMALL, NEW + key);
    let works = [
        Work::misses("the layer", site(&near), ask),
        Work::misses("hitbox", hitbox, ask),
        Work::misses("tower-http-cache", http_cache, ask),
    ];
    race("a miss of 1 KiB", lab.rounds, CROWD, works).await
}
