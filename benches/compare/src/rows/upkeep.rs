//! Purges of lists and warm-ups, beside the plain commands that a cache with no guarantees would send.

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use redis::AsyncCommands;
use tower::{Layer, service_fn};
use tower_stampede::{Cache, CacheLayer, Purge, WarmOutcome};

use crate::lab::{Lab, Redis};
use crate::page::{LARGE, SMALL, handle_and_count};
use crate::peers::TTL;
use crate::process::Cores;
use crate::report::grouped;
use crate::stopwatch::{Ask, CROWD, Work, get, race};

pub async fn purge_many(lab: &Lab) -> Result<()> {
    for length in [10, 10_000] {
        let redis = Redis::start(Cores::Server).await?;
        let cache = redis.node(Cache::builder()).await?;
        let connection = redis.connect().await?;
        let tags = |number: usize| (number * length..(number + 1) * length).map(|tag| format!("item-{tag}"));
        let delete = async |number| Ok(connection.clone().del(tags(number).collect::<Vec<_>>()).await?);
        let works = [
            Work::new("purge_many", 0, async |number| {
                Ok(cache.purge_many(tags(number).map(Purge::tag)).await?)
            }),
            Work::new("a DEL of absent keys", 0, delete),
        ];
        race(&format!("{} tags", grouped(length)), lab.rounds, 1, works).await?;
    }
    Ok(())
}

pub async fn warm(lab: &Lab) -> Result<()> {
    for (name, size, pages) in [("1,000 pages of 1 KiB", SMALL, 1000), ("100 pages of 100 KiB", LARGE, 100)] {
        let redis = Redis::start(Cores::Server).await?;
        let site = CacheLayer::new(&redis.node(Cache::builder()).await?).layer(service_fn(handle_and_count));
        let connection = redis.connect().await?;
        let requests = |number: usize| -> Result<Vec<_>> {
            (number * pages..(number + 1) * pages).map(|key| Ok(get(size, key)?.0)).collect()
        };
        let warm = async |number| {
            let outcomes = tower_stampede::warm(site.clone(), requests(number)?, CROWD).await;
            let failure = outcomes.iter().find(|outcome| **outcome != WarmOutcome::Stored);
            ensure!(failure.is_none(), "a page was {failure:?}");
            Ok(())
        };
        let set = async |request: Ask| -> Result<()> {
            let name = request.uri().to_string();
            let body = handle_and_count(request).await?.into_body().collect().await?.to_bytes();
            Ok(connection.clone().set_ex(name, &*body, TTL.as_secs()).await?)
        };
        let set_each = async |number| {
            stream::iter(requests(number)?).map(&set).buffer_unordered(CROWD).try_collect().await
        };
        let works = [Work::new("warm", pages, warm), Work::new("a SET for each", pages, set_each)];
        race(name, lab.rounds, 1, works).await?;
    }
    Ok(())
}
