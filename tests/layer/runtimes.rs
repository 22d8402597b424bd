//! One cache that several runtimes use, as a `static` that tests share is.

use tokio::runtime::{Builder, Runtime};
use tower::Layer;
use tower_stampede::{Cache, CacheLayer, Outcome, Purge};

use crate::support::{Origin, Redis, get, secs, send};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn a_cache_works_after_its_first_runtime_has_ended_or_gone_idle() {
    let redis = Redis::start();
    for (on_redis, is_idle) in [(false, false), (false, true), (true, false), (true, true)] {
        let builder = Cache::builder().near_cache(0).namespace(format!("{is_idle}")).redis_timeout(secs(5));
        let cache = if on_redis { builder.redis(redis.url()) } else { builder }.build().unwrap();
        let service = CacheLayer::new(&cache).layer(Origin::versions());
        let use_on = |runtime: &Runtime, outcome, page| {
            let steps = async {
                assert_eq!(send(service.clone(), get("/")).await.outcome(), outcome);
                cache.purge(Purge::path("/")).await.unwrap();
                assert_eq!(send(service.clone(), get("/")).await.text(), page);
            };
            runtime.block_on(async { tokio::time::timeout(secs(30), steps).await }).unwrap();
        };

        let first = runtime();
        use_on(&first, Outcome::Miss, "v2");
        let _idle = is_idle.then_some(first);
        use_on(&runtime(), Outcome::Hit, "v3");
        use_on(&runtime(), Outcome::Hit, "v4");
        runtime().block_on(cache.shutdown());
        assert!(runtime().block_on(cache.purge(Purge::all())).is_err());
    }
}
