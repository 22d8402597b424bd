//! A tonic server with one cached method: `cargo run --example tonic --features tonic`.

mod shop;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join_all;
use shop::catalog_client::CatalogClient;
use shop::catalog_server::{Catalog, CatalogServer};
use shop::{Item, Query};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};
use tower::BoxError;
use tower_stampede::{Cache, CacheLayer, Purge, Tags};

static ORIGIN_CALLS: AtomicUsize = AtomicUsize::new(0);

struct Shop;

#[tonic::async_trait]
impl Catalog for Shop {
    async fn get_item(&self, request: Request<Query>) -> Result<Response<Item>, Status> {
        ORIGIN_CALLS.fetch_add(1, Relaxed);
        tokio::time::sleep(Duration::from_millis(200)).await;
        let Query { id } = request.into_inner();
        let mut response = Response::new(Item { text: format!("A fine {id}") });
        response.extensions_mut().insert(Tags::new([id]));
        Ok(response)
    }

    async fn get_stock(&self, _: Request<Query>) -> Result<Response<Item>, Status> {
        ORIGIN_CALLS.fetch_add(1, Relaxed);
        Ok(Response::new(Item { text: "3 left".into() }))
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With `Cache::builder().redis(url).build()?`, every server shares one cache.
    let cache = Cache::in_memory();
    let cached = CacheLayer::new(&cache).ttl(Duration::from_secs(60)).grpc(["/shop.Catalog/GetItem"]);

    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
    let url = format!("http://{}", incoming.local_addr()?);
    let server = Server::builder().layer(cached).add_service(CatalogServer::new(Shop));
    tokio::spawn(server.serve_with_incoming(incoming));

    let client = CatalogClient::new(Channel::from_shared(url)?.connect().await?);
    let item = async |id: &str| client.clone().get_item(Query { id: id.into() }).await;
    let stock = async |id: &str| client.clone().get_stock(Query { id: id.into() }).await;

    crowd("GetItem, cold", item).await?;
    crowd("GetItem, cached", item).await?;
    cache.purge(Purge::tag("kettle")).await?;
    crowd("GetItem, kettle purged", item).await?;
    crowd("GetStock, not listed", stock).await?;
    Ok(())
}

/// Makes 100 calls at once, for two items.
async fn crowd<T>(title: &str, call: impl AsyncFn(&str) -> Result<T, Status>) -> Result<(), Status> {
    let answers = try_join_all(["kettle", "teapot"].repeat(50).into_iter().map(|id| call(id))).await?;
    println!("{title:<24} calls: {}  origin calls: {}", answers.len(), ORIGIN_CALLS.swap(0, Relaxed));
    Ok(())
}
