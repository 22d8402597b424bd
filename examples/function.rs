//! 150 callers of one function, on three nodes that share nothing but Redis, make one query.
//!
//! `cargo run --features values --example function` starts a `redis-server` of its own, unless `REDIS_URL` is set.

#[path = "../tests/support/redis.rs"]
mod redis;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{env, io};

use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tower::BoxError;
use tower_stampede::{Cache, LoadError, ValueCache};

const CALLERS: usize = 150;

static QUERIES: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, Serialize, Deserialize)]
struct Shop {
    name: String,
}

/// Stands for the database.
async fn query_shop(id: u32) -> io::Result<Option<Shop>> {
    QUERIES.fetch_add(1, SeqCst);
    tokio::time::sleep(Duration::from_millis(100)).await;
    Ok((id == 1).then(|| Shop { name: "Corner shop".into() }))
}

/// What one process of the fleet would hold.
#[derive(Clone)]
struct Node {
    cache: Cache,
    shops: ValueCache<u32, Shop>,
}

impl Node {
    async fn connect(url: &str, namespace: &str) -> Result<Self, BoxError> {
        // A node that gives up on Redis queries alone, so a busy machine gets more than the usual 250 ms.
        let patience = Duration::from_secs(5);
        let cache = Cache::builder().redis(url).namespace(namespace).redis_timeout(patience).build()?;
        cache.ready().await?;
        let shops = ValueCache::new(&cache, "shop").ttl(Duration::from_secs(60));
        Ok(Self { cache, shops })
    }

    async fn shop_by_id(&self, id: u32) -> Result<Option<Arc<Shop>>, LoadError<io::Error>> {
        self.shops.get_or_load(&id, move || query_shop(id)).await
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let own_redis;
    let url = match env::var("REDIS_URL") {
        Ok(url) => url,
        Err(_) => {
            own_redis = redis::Redis::start();
            own_redis.url()
        }
    };
    // A namespace of its own, so that an earlier run's values do not answer the cold herd.
    let namespace = format!("function-example-{}", fastrand::u32(..));
    let connect = || Node::connect(&url, &namespace);
    let nodes = [connect().await?, connect().await?, connect().await?];

    println!("{CALLERS} callers at once, on three nodes. Queries:");
    assert_eq!(herd("a cold key", &nodes, 1, Some("Corner shop")).await?, 1);
    assert_eq!(herd("the same key again", &nodes, 1, Some("Corner shop")).await?, 0);
    assert_eq!(herd("a shop that does not exist", &nodes, 2, None).await?, 1);

    nodes[0].shops.put(&1, Shop { name: "Market hall".into() }).await?;
    for node in &nodes {
        // The others hear of it by a push. A round trip to Redis makes sure that they have.
        node.cache.ready().await?;
    }
    assert_eq!(herd("after a put", &nodes, 1, Some("Market hall")).await?, 0);

    for node in nodes {
        node.cache.shutdown().await;
    }
    Ok(())
}

/// Checks each caller's answer, and returns the number of queries.
async fn herd(label: &str, nodes: &[Node], id: u32, name: Option<&str>) -> Result<usize, BoxError> {
    let mut callers = JoinSet::new();
    for node in nodes.iter().cycle().take(CALLERS) {
        let node = node.clone();
        callers.spawn(async move { node.shop_by_id(id).await });
    }
    for shop in callers.join_all().await {
        assert_eq!(shop?.as_ref().map(|shop| shop.name.as_str()), name);
    }
    let queries = QUERIES.swap(0, SeqCst);
    println!("{label:<28}{queries:>3}");
    Ok(queries)
}
