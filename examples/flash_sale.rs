//! A flash sale on axum and SQLite: warm up, sell under load, change a price, purge, and count the
//! database's queries at each step.
//!
//! `cargo run --release --example flash_sale`. Set `REDIS_URL` to use Redis.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode, request::Parts};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Router};
use fastbloom::BloomFilter;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};
use tower::{BoxError, ServiceExt};
use tower_stampede::{Cache, CacheLayer, Purge, Strategy, Tags, warm};

const ITEMS: u32 = 50;
const STOCK: u32 = 100;
const SHOPPERS: usize = 64;

#[derive(Clone)]
struct Database {
    connection: Arc<Mutex<Connection>>,
    queries: Arc<AtomicUsize>,
}

impl Database {
    fn open() -> rusqlite::Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection
            .execute("CREATE TABLE items (id INTEGER PRIMARY KEY, price INTEGER, stock INTEGER)", [])?;
        for id in 1..=ITEMS {
            connection.execute("INSERT INTO items VALUES (?1, 40, ?2)", [id, STOCK])?;
        }
        Ok(Self { connection: Arc::new(Mutex::new(connection)), queries: Arc::default() })
    }

    /// Runs a statement that returns at most one number.
    async fn query(&self, sql: &'static str, id: u32) -> Result<Option<u32>, BoxError> {
        self.queries.fetch_add(1, SeqCst);
        let connection = Arc::clone(&self.connection);
        let query = move || connection.lock().query_row(sql, [id], |row| row.get(0)).optional();
        Ok(tokio::task::spawn_blocking(query).await??)
    }

    fn report(&self, step: &str) {
        println!("{step:<72} database queries: {}", self.queries.swap(0, SeqCst));
    }
}

async fn item(
    State(database): State<Database>,
    Path(id): Path<u32>,
) -> Result<impl IntoResponse, StatusCode> {
    match database.query("SELECT price FROM items WHERE id = ?1", id).await {
        Ok(Some(price)) => {
            Ok((Extension(Tags::new(["sale".into(), format!("item-{id}")])), format!("${price}")))
        }
        Ok(None) => Err(StatusCode::NOT_FOUND),
        Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
    }
}

/// Orders are never cached: the database alone decides who gets the last one.
async fn order(State(database): State<Database>, Path(id): Path<u32>) -> (StatusCode, &'static str) {
    match database
        .query("UPDATE items SET stock = stock - 1 WHERE id = ?1 AND stock > 0 RETURNING stock", id)
        .await
    {
        Ok(Some(_)) => (StatusCode::CREATED, "sold"),
        Ok(None) => (StatusCode::CONFLICT, "sold out"),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "failed"),
    }
}

fn shop(cache: &Cache, database: &Database) -> Router {
    // A Bloom filter never denies a real id. The few made-up ones that it lets by meet `warmed_only`.
    let mut real_ids = BloomFilter::with_false_pos(0.01).expected_items(ITEMS as usize);
    (1..=ITEMS).for_each(|id| _ = real_ids.insert(&id));
    let cannot_exist = move |request: &Parts| {
        let id = request.uri.path().strip_prefix("/items/").and_then(|id| id.parse::<u32>().ok());
        !id.is_some_and(|id| real_ids.contains(&id))
    };
    let cached = CacheLayer::new(cache)
        .ttl(Duration::from_secs(600))
        .strategy(Strategy::warmed_only())
        .absent_if(cannot_exist);
    Router::new()
        .route("/items/{id}", get(item).layer(cached))
        .route("/items/{id}/orders", post(order))
        .with_state(database.clone())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cache = match std::env::var("REDIS_URL") {
        Ok(url) => Cache::builder().redis(url).namespace("flash-sale-example").build()?,
        Err(_) => Cache::in_memory(),
    };
    cache.ready().await?;
    let database = Database::open()?;
    let app = shop(&cache, &database);
    let view = |id: u32| request("GET", format!("/items/{id}"));

    let outcomes = warm(app.clone(), (1..=ITEMS).map(view).collect::<Result<Vec<_>, _>>()?, 8).await;
    database.report(&format!(
        "Warm up: {} items cached",
        outcomes.iter().filter(|outcome| outcome.is_cached()).count()
    ));

    database.report(&format!("Browse: {}", crowd(&app, (0..100_000).map(|n| view(n % ITEMS + 1))).await?));
    database.report(&format!("Made-up ids: {}", crowd(&app, (1000..21_000).map(view)).await?));
    database.report(&format!(
        "Buy item 1: {}",
        crowd(&app, (0..150).map(|_| request("POST", "/items/1/orders".into()))).await?
    ));

    // A soft purge keeps the item on sale: shoppers see the old price while one query fetches the new.
    database.query("UPDATE items SET price = 25 WHERE id = ?1 RETURNING price", 2).await?;
    cache.purge(Purge::tag("item-2").soft()).await?;
    database
        .report(&format!("Reprice item 2, browse it: {}", crowd(&app, (0..50_000).map(|_| view(2))).await?));

    cache.purge(Purge::tag("sale")).await?;
    database.report(&format!(
        "End the sale, browse: {}",
        crowd(&app, (0..10_000).map(|n| view(n % ITEMS + 1))).await?
    ));

    cache.shutdown().await;
    Ok(())
}

type Built = Result<Request<Body>, axum::http::Error>;

fn request(method: &str, path: String) -> Built {
    Request::builder().method(method).uri(path).header("host", "shop.test").body(Body::empty())
}

/// Sends the requests from many shoppers at once, and tallies what they saw.
async fn crowd(app: &Router, requests: impl Iterator<Item = Built>) -> Result<String, BoxError> {
    let visit = async |request: Built| -> Result<String, BoxError> {
        let response = tokio::spawn(app.clone().oneshot(request?)).await??;
        Ok(String::from_utf8_lossy(&to_bytes(response.into_body(), 1024).await?).trim().to_owned())
    };
    let mut pages = stream::iter(requests).map(visit).buffer_unordered(SHOPPERS);
    let mut tally = BTreeMap::<String, usize>::new();
    while let Some(page) = pages.try_next().await? {
        *tally.entry(page).or_default() += 1;
    }
    Ok(tally.iter().map(|(page, count)| format!("{count} x {page:?}")).collect::<Vec<_>>().join(", "))
}
