//! A cached axum route. Run it, then ask twice: `curl -i http://127.0.0.1:3000/shops/1`.

use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use tokio::net::TcpListener;
use tower::BoxError;
use tower_stampede::{Cache, CacheLayer, Strategy};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With `REDIS_URL` set, every process that you start shares one cache.
    let cache = match std::env::var("REDIS_URL") {
        Ok(url) => Cache::builder().redis(url).namespace("shop").build()?,
        Err(_) => Cache::in_memory(),
    };
    let cached = CacheLayer::new(&cache)
        .ttl(Duration::from_secs(10))
        .strategy(Strategy::stale_while_revalidate(Duration::from_secs(300)));
    let app = Router::new().route("/shops/{id}", get(shop).put(update_shop)).layer(cached);

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}/shops/1", listener.local_addr()?);
    axum::serve(listener, app).with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await }).await?;
    cache.shutdown().await;
    Ok(())
}

async fn shop(Path(id): Path<u32>) -> String {
    println!("looking up shop {id}");
    tokio::time::sleep(Duration::from_millis(500)).await;
    format!("Shop {id}\n")
}

/// The layer purges the path when this succeeds.
async fn update_shop() {}
