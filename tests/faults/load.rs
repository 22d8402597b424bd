//! Redis is well, and a node's commands queue on the way to it.

use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_stampede::{Cache, CacheLayer, RedisState};

use crate::fleet::{builder, until};
use crate::support::{Origin, Redis, Reply, get, secs, send};

const PAGE: usize = 100_000;
/// The narrow link takes at least 2 s for them, which is four timeouts.
const PAGES: usize = 100;
const TIMEOUT: Duration = Duration::from_millis(500);

/// Carries at most 5 MB a second.
async fn trickle(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = vec![0; 50_000];
    while let length @ 1.. = from.read(&mut buffer).await? {
        to.write_all(&buffer[..length]).await?;
        sleep(Duration::from_micros(length as u64 / 5)).await;
    }
    Ok(())
}

async fn node_on_narrow_link(redis: &Redis, redis_timeout: Duration) -> Cache {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let port = redis.port();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
                client.set_nodelay(true).and(server.set_nodelay(true))?;
                let (from_client, to_client) = client.split();
                let (from_server, to_server) = server.split();
                tokio::try_join!(trickle(from_client, to_server), trickle(from_server, to_client))
            });
        }
    });
    node(&url, redis_timeout).await
}

async fn node(url: &str, redis_timeout: Duration) -> Cache {
    let node = builder(url).redis_timeout(redis_timeout).build().unwrap();
    until("Redis answers", async || node.ready().await.is_ok()).await;
    node
}

async fn read(node: &Cache, origin: &Origin, pages: std::ops::Range<usize>) {
    let service = CacheLayer::new(node).ttl(secs(600)).layer(origin.clone());
    for answer in join_all(pages.map(|page| send(service.clone(), get(&format!("/{page}"))))).await {
        assert_eq!(answer.text().len(), PAGE);
    }
}

async fn store(redis: &Redis, node: &Cache, pages: usize) -> Origin {
    let origin = Origin::new(|_| Reply::ok("x".repeat(PAGE)));
    read(node, &origin, 0..pages).await;
    let stored = || redis.keys().iter().filter(|key| key.ends_with(":records")).count();
    until("every page is stored", async || stored() == pages).await;
    origin
}

fn assert_no_fault(node: &Cache) {
    let health = node.stats().redis;
    assert_eq!((health.state, health.errors), (RedisState::Healthy, 0), "{:?}", health.problem);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_hits_that_outlasts_the_timeout_stays_hits() {
    let redis = Redis::start();
    let origin = store(&redis, &node(&redis.url(), secs(5)).await, PAGES).await;
    let reader = node_on_narrow_link(&redis, TIMEOUT).await;
    read(&reader, &origin, 0..PAGES).await;
    assert_eq!(origin.calls(), PAGES);
    assert_no_fault(&reader);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hit_behind_those_of_clients_that_have_left_stays_a_hit() {
    let redis = Redis::start();
    let origin = store(&redis, &node(&redis.url(), secs(5)).await, PAGES).await;
    let reader = node_on_narrow_link(&redis, TIMEOUT).await;
    // After a hit, a lookup is a plain read in its caller's task.
    read(&reader, &origin, 0..1).await;
    assert!(timeout(TIMEOUT / 5, read(&reader, &origin, 2..PAGES)).await.is_err());
    read(&reader, &origin, 1..2).await;
    assert_eq!(origin.calls(), PAGES);
    assert_no_fault(&reader);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_writes_that_outlasts_the_timeout_is_stored() {
    let redis = Redis::start();
    let writer = node_on_narrow_link(&redis, TIMEOUT).await;
    store(&redis, &writer, PAGES).await;
    assert_no_fault(&writer);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_command_waits_for_more_than_twenty_timeouts() {
    let redis = Redis::start();
    let origin = store(&redis, &node(&redis.url(), secs(5)).await, 4 * PAGES).await;
    // Twenty of these are half of what the link needs.
    let reader = node_on_narrow_link(&redis, Duration::from_millis(200)).await;
    read(&reader, &origin, 0..4 * PAGES).await;
    assert!(origin.calls() > 4 * PAGES);
}
