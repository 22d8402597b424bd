//! The shop's pages. One that is made from cached values names no tags, since it inherits theirs.

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response, Result};
use axum::routing::{get, post};
use axum::{Extension, Router};
use tower::BoxError;
use tower_stampede::{Cache, CacheLayer, Tags};

use crate::shop::{Account, CustomerId, DATABASE_TAG, Product, Purchase, Shop};

#[derive(Clone)]
struct App {
    shop: Shop,
    /// It ends each page, and stands for all that differs between two builds.
    footer: String,
}

pub fn router(shop: Shop, cache: &Cache, release: &str) -> Router {
    let app = App { shop, footer: format!("Release {release}\n") };
    let pages = CacheLayer::new(cache).name("pages").release(release);
    let accounts = CacheLayer::new(cache)
        .name("accounts")
        .release(release)
        .partition_by_user(|request| request.extensions.get::<CustomerId>().map(|id| id.0.to_be_bytes()))
        .store_private(true);

    // The token is checked outside the layer, so that a hit is checked too.
    let signed_in = Router::new()
        .route("/account", get(account).layer(accounts))
        .route("/purchases/{product}", post(purchase))
        .route_layer(middleware::from_fn_with_state(app.clone(), sign_in));
    Router::new()
        .route("/products/{id}", get(product))
        .route("/categories/{name}", get(category))
        .route_layer(pages)
        .merge(signed_in)
        .with_state(app)
}

async fn product(State(app): State<App>, Path(id): Path<i32>) -> Result<String> {
    let product = app.shop.product(id).await?.ok_or(StatusCode::NOT_FOUND)?;
    Ok(line(&product) + &app.footer)
}

async fn category(State(app): State<App>, Path(name): Path<String>) -> Result<String> {
    let products = app.shop.category(&name).await?;
    if products.is_empty() {
        return Err(StatusCode::NOT_FOUND.into());
    }
    Ok(products.iter().map(|product| line(product)).collect::<String>() + &app.footer)
}

fn line(Product { id, name, price, stock }: &Product) -> String {
    format!("{id}. {name} costs {price}, {stock} in stock\n")
}

async fn sign_in(State(app): State<App>, mut request: Request, next: Next) -> Result<Response> {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = header.and_then(|value| value.strip_prefix("Bearer ")).ok_or(StatusCode::UNAUTHORIZED)?;
    let customer = app.shop.customer(token).await?.ok_or(StatusCode::UNAUTHORIZED)?;
    request.extensions_mut().insert(customer);
    Ok(next.run(request).await)
}

/// This page comes straight from a query, so it names its own tags.
async fn account(State(app): State<App>, Extension(customer): Extension<CustomerId>) -> Result<Response> {
    let Account { name, credit, orders } = app.shop.fetch_account(customer).await.map_err(server_error)?;
    let page = format!("{name} has {orders} orders and {credit} in credit\n{}", app.footer);
    Ok((Tags::new([DATABASE_TAG.into(), customer.tag()]), [(CACHE_CONTROL, "private")], page).into_response())
}

async fn purchase(
    State(app): State<App>,
    Extension(customer): Extension<CustomerId>,
    Path(product): Path<i32>,
) -> Result<StatusCode> {
    Ok(match app.shop.buy(customer, product).await.map_err(server_error)? {
        Purchase::Made => StatusCode::CREATED,
        Purchase::NotInStock => StatusCode::CONFLICT,
        Purchase::TooLittleCredit => StatusCode::PAYMENT_REQUIRED,
    })
}

fn server_error(error: BoxError) -> StatusCode {
    tracing::error!(?error, "a query failed");
    StatusCode::INTERNAL_SERVER_ERROR
}
