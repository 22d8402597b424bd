//! Sends a herd at a slow shop lookup, without the cache and then with each strategy. Then it asks
//! for many different shops at once, as after a cold start.
//!
//! `cargo run --release --example stampede` needs no Redis. With `REDIS_URL` set, the herd is spread
//! over three nodes that share nothing but that Redis.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode};
use axum::routing::get;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};
use tower::{BoxError, ServiceExt};
use tower_stampede::{Cache, CacheLayer, Strategy};

const HERD: usize = 300;
const QUERY_TIME: Duration = Duration::from_millis(100);
const CONNECTIONS: usize = 20;
const TTL: Duration = Duration::from_millis(500);

/// A cold start asks for this many shops, at four times the rate that the database can do.
const SHOPS: usize = 1200;
const GAP: Duration = Duration::from_micros(1250);
/// A lookup fails if it gets no connection in this time.
const POOL_TIMEOUT: Duration = Duration::from_secs(2);

struct Database {
    connections: Semaphore,
    queries: AtomicUsize,
}

async fn shop(State(database): State<Arc<Database>>, Path(id): Path<u32>) -> Result<String, StatusCode> {
    let connection = timeout(POOL_TIMEOUT, database.connections.acquire()).await;
    let _connection = connection.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    database.queries.fetch_add(1, SeqCst);
    sleep(QUERY_TIME).await;
    Ok(format!("Shop {id}"))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let database =
        Arc::new(Database { connections: Semaphore::new(CONNECTIONS), queries: AtomicUsize::new(0) });
    let app = Router::new().route("/shops/{id}", get(shop)).with_state(Arc::clone(&database));
    let caches = caches().await?;

    println!(
        "{HERD} requests at once for one shop. A lookup takes {QUERY_TIME:?}, on one of {CONNECTIONS} connections.\n"
    );
    herd("no cache", std::slice::from_ref(&app), 0, &database).await?;

    let strategies = [
        ("single flight", Strategy::single_flight()),
        ("stale-while-revalidate", Strategy::stale_while_revalidate(Duration::from_secs(60))),
        ("logical expiry", Strategy::logical_expiry().drop_when_idle(Some(Duration::from_secs(60)))),
    ];
    for (shop, (name, strategy)) in strategies.into_iter().enumerate() {
        let node = |cache| app.clone().layer(CacheLayer::new(cache).ttl(TTL).strategy(strategy));
        let nodes: Vec<Router> = caches.iter().map(node).collect();
        herd(&format!("{name}, cold"), &nodes, shop, &database).await?;
        sleep(TTL).await;
        herd(&format!("{name}, expired"), &nodes, shop, &database).await?;
    }

    println!(
        "\nA cold start: {SHOPS} different shops in {:?}. A lookup fails if it gets no connection in {POOL_TIMEOUT:?}.\n",
        GAP * SHOPS as u32
    );
    cold_start("no cache", std::slice::from_ref(&app)).await?;
    let nodes: Vec<Router> = caches.iter().map(|cache| app.clone().layer(CacheLayer::new(cache))).collect();
    cold_start("the cache, with no setting", &nodes).await?;

    for cache in caches {
        cache.shutdown().await;
    }
    Ok(())
}

async fn caches() -> Result<Vec<Cache>, BoxError> {
    let Ok(url) = std::env::var("REDIS_URL") else {
        println!("One node, in memory. Set REDIS_URL for a fleet.");
        return Ok(vec![Cache::in_memory()]);
    };
    // A namespace of its own, so that an earlier run's entries do not answer the cold herd.
    let builder = Cache::builder().redis(url).namespace(format!("stampede-example-{}", fastrand::u32(..)));
    let caches = vec![builder.clone().build()?, builder.clone().build()?, builder.build()?];
    for cache in &caches {
        cache.ready().await?;
    }
    println!("Three nodes, on Redis.");
    Ok(caches)
}

async fn herd(label: &str, nodes: &[Router], shop: usize, database: &Database) -> Result<(), BoxError> {
    let start = Instant::now();
    let mut callers = JoinSet::new();
    for node in nodes.iter().cycle().take(HERD) {
        let response = node.clone().oneshot(Request::get(format!("/shops/{shop}")).body(Body::empty())?);
        callers.spawn(async move {
            let page = to_bytes(response.await?.into_body(), 1024).await?;
            if page == format!("Shop {shop}") {
                Ok(start.elapsed())
            } else {
                Err(BoxError::from("a wrong page"))
            }
        });
    }
    let mut latencies = callers.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;
    latencies.sort();

    // A background refresh is an origin call too, so let it finish before counting.
    sleep(QUERY_TIME * 2).await;
    let calls = database.queries.swap(0, SeqCst);
    let calls = format!("{calls} origin {}", if calls == 1 { "call " } else { "calls" });
    let percentile = |share: usize| latencies[(HERD - 1) * share / 100].as_secs_f64() * 1000.0;
    println!("{label:<32}{calls:>17}   p50 {:>6.1} ms   p99 {:>6.1} ms", percentile(50), percentile(99));
    Ok(())
}

/// No two requests are for one shop, so nothing collapses. The cache helps by making the calls take turns.
async fn cold_start(label: &str, nodes: &[Router]) -> Result<(), BoxError> {
    let start = Instant::now();
    let mut ticks = interval(GAP);
    let mut callers = JoinSet::new();
    for (shop, node) in (1000..).zip(nodes.iter().cycle()).take(SHOPS) {
        ticks.tick().await;
        callers.spawn(node.clone().oneshot(Request::get(format!("/shops/{shop}")).body(Body::empty())?));
    }
    let responses = callers.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;
    let failed = responses.iter().filter(|response| response.status() != StatusCode::OK).count();
    let seconds = start.elapsed().as_secs_f64();
    println!("{label:<32}{:>4} served, {failed:>3} failed   in {seconds:.1} s", SHOPS - failed);
    Ok(())
}
