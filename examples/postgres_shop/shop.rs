//! The shop's data: its queries, the values that are cached from them, and its one write.

use std::sync::Arc;

use deadpool_postgres::Pool;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;
use tower::BoxError;
use tower_stampede::{Cache, LoadError, Purge, ValueCache};

/// All that is read from the database has this tag, for when nobody knows what has changed.
pub const DATABASE_TAG: &str = "database";

pub type Loaded<T> = Result<T, LoadError<BoxError>>;

#[derive(Serialize, Deserialize)]
pub struct Product {
    pub id: i32,
    pub name: String,
    pub price: i32,
    pub stock: i32,
}

impl From<&Row> for Product {
    fn from(row: &Row) -> Self {
        Self { id: row.get("id"), name: row.get("name"), price: row.get("price"), stock: row.get("stock") }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CustomerId(pub i32);

impl CustomerId {
    pub fn tag(self) -> String {
        format!("customer-{}", self.0)
    }
}

pub struct Account {
    pub name: String,
    pub credit: i32,
    pub orders: i64,
}

pub enum Purchase {
    Made,
    NotInStock,
    TooLittleCredit,
}

#[derive(Clone)]
pub struct Shop {
    pool: Pool,
    cache: Cache,
    products: ValueCache<i32, Product>,
    /// A category holds only ids, so a purchase purges one product and leaves the list.
    categories: ValueCache<String, Vec<i32>>,
    tokens: ValueCache<String, CustomerId>,
}

impl Shop {
    pub fn new(pool: Pool, cache: &Cache) -> Self {
        Self {
            pool,
            cache: cache.clone(),
            products: ValueCache::new(cache, "product")
                .tags(|id, _| [DATABASE_TAG.into(), format!("product-{id}")]),
            categories: ValueCache::new(cache, "category").tags(|_, _| [DATABASE_TAG, "categories"]),
            tokens: ValueCache::new(cache, "token").tags(|_, _| [DATABASE_TAG, "tokens"]),
        }
    }

    pub async fn product(&self, id: i32) -> Loaded<Option<Arc<Product>>> {
        self.products.get_or_run(&id, self.fetch_product(id)).await
    }

    /// One query fetches all the products that the fleet lacks.
    pub async fn category(&self, name: &str) -> Loaded<Vec<Arc<Product>>> {
        let ids = self.categories.get_or_run(name, self.fetch_category(name)).await?.unwrap_or_default();
        let shop = self.clone();
        let load = move |ids| async move { shop.fetch_products(ids).await };
        let products = self.products.get_many(ids.iter().copied(), load).await?;
        Ok(products.into_iter().flatten().collect())
    }

    pub async fn customer(&self, token: &str) -> Loaded<Option<CustomerId>> {
        Ok(self.tokens.get_or_run(token, self.fetch_customer(token)).await?.as_deref().copied())
    }

    /// The database decides whether there is stock and credit. A cached value may be a moment old.
    pub async fn buy(&self, customer: CustomerId, product: i32) -> Result<Purchase, BoxError> {
        let mut connection = self.pool.get().await?;
        let transaction = connection.transaction().await?;

        let take = "UPDATE products SET stock = stock - 1 WHERE id = $1 AND stock > 0 RETURNING price";
        let Some(taken) = transaction.query_opt(take, &[&product]).await? else {
            return Ok(Purchase::NotInStock);
        };
        let price: i32 = taken.get("price");
        let charge = "UPDATE customers SET credit = credit - $2 WHERE id = $1 AND credit >= $2";
        if transaction.execute(charge, &[&customer.0, &price]).await? == 0 {
            transaction.rollback().await?;
            return Ok(Purchase::TooLittleCredit);
        }
        transaction.execute("INSERT INTO orders VALUES ($1, $2)", &[&customer.0, &product]).await?;

        let write = self.cache.writing([self.products.purge_for(&product), Purge::tag(customer.tag())]).await;
        transaction.commit().await?;
        drop(connection);
        // The purchase stands even if Redis is away, and the cache sends the purge when it is back.
        if let Err(error) = write.done().await {
            tracing::warn!(%error, "a purchase's purge is delayed");
        }
        Ok(Purchase::Made)
    }

    pub async fn fetch_account(&self, customer: CustomerId) -> Result<Account, BoxError> {
        let query = "SELECT name, credit, (SELECT count(*) FROM orders WHERE customer = $1) FROM customers WHERE id = $1";
        let row = self.pool.get().await?.query_one(query, &[&customer.0]).await?;
        Ok(Account { name: row.get("name"), credit: row.get("credit"), orders: row.get("count") })
    }

    async fn fetch_product(&self, id: i32) -> Result<Option<Product>, BoxError> {
        let connection = self.pool.get().await?;
        let query = connection.prepare_cached("SELECT * FROM products WHERE id = $1").await?;
        Ok(connection.query_opt(&query, &[&id]).await?.as_ref().map(Product::from))
    }

    async fn fetch_products(&self, ids: Vec<i32>) -> Result<Vec<(i32, Product)>, BoxError> {
        let rows = self.pool.get().await?.query("SELECT * FROM products WHERE id = ANY($1)", &[&ids]).await?;
        Ok(rows.iter().map(|row| (row.get("id"), row.into())).collect())
    }

    async fn fetch_category(&self, name: &str) -> Result<Option<Vec<i32>>, BoxError> {
        let query = "SELECT array_agg(id ORDER BY id) FROM products WHERE category = $1";
        Ok(self.pool.get().await?.query_one(query, &[&name]).await?.get(0))
    }

    async fn fetch_customer(&self, token: &str) -> Result<Option<CustomerId>, BoxError> {
        let row =
            self.pool.get().await?.query_opt("SELECT id FROM customers WHERE token = $1", &[&token]).await?;
        Ok(row.map(|row| CustomerId(row.get("id"))))
    }
}
