//! A shop on PostgreSQL, which docs/library.md explains. Every process with the same `REDIS_URL` shares one cache.
//!
//! ```sh
//! scripts/with-postgres cargo run --features values --example postgres_shop
//! curl -i http://127.0.0.1:3000/products/1
//! curl -i http://127.0.0.1:3000/categories/aisle-1
//! curl -i -H 'Authorization: Bearer ann-token' -X POST http://127.0.0.1:3000/purchases/1
//! curl -i -H 'Authorization: Bearer ann-token' http://127.0.0.1:3000/account
//! ```
//!
//! It reads `DATABASE_URL`, and if they are set `REDIS_URL`, `ADDRESS` and `RELEASE`.

mod listener;
mod routes;
mod shop;

use std::env;
use std::time::Duration;

use deadpool_postgres::{Manager, Pool, Runtime};
use tokio::net::TcpListener;
use tokio_postgres::{Config, NoTls};
use tower::BoxError;
use tower_stampede::Cache;

use crate::shop::Shop;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let mut database: Config = env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")?.parse()?;
    // The trigger knows the shop's own writes by this name.
    database.application_name("shop");
    let pool = Pool::builder(Manager::new(database.clone(), NoTls))
        .max_size(10)
        .wait_timeout(Some(Duration::from_secs(2)))
        .runtime(Runtime::Tokio1)
        .build()?;
    create_tables(&pool).await?;

    let cache = match env::var("REDIS_URL") {
        Ok(url) => Cache::builder().redis(url).namespace("shop").build()?,
        Err(_) => Cache::in_memory(),
    };
    tokio::spawn(listener::purge_outside_writes(database, cache.clone()));

    let release = env::var("RELEASE").unwrap_or_else(|_| "dev".to_owned());
    let app = routes::router(Shop::new(pool, &cache), &cache, &release);
    let socket = TcpListener::bind(env::var("ADDRESS").as_deref().unwrap_or("127.0.0.1:3000")).await?;
    println!("listening on http://{}", socket.local_addr()?);
    axum::serve(socket, app).with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await }).await?;
    cache.shutdown().await;
    Ok(())
}

/// The lock lets several processes start at once on an empty database.
async fn create_tables(pool: &Pool) -> Result<(), BoxError> {
    let mut connection = pool.get().await?;
    let transaction = connection.transaction().await?;
    transaction.batch_execute("SELECT pg_advisory_xact_lock(hashtext('schema'))").await?;
    if transaction.query_opt("SELECT FROM pg_tables WHERE tablename = 'products'", &[]).await?.is_none() {
        transaction.batch_execute(include_str!("schema.sql")).await?;
    }
    Ok(transaction.commit().await?)
}
