//! The contestants that are written in Rust: one handler on one hyper thread, inside one layer or none.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use clap::{Args, ValueEnum};
use hitbox::policy::PolicyConfig;
use hitbox_http::extractors::Path;
use hitbox_http::predicates::{NeutralRequestPredicate, NeutralResponsePredicate};
use hitbox_redis::ConnectionMode;
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tower::{BoxError, Layer, Service, service_fn};
use tower_stampede::{Cache, CacheLayer};

use crate::page::handle_and_count;
use crate::proxy;

const TTL: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Stack {
    Bare,
    Bypass,
    Hitbox,
    Proxy,
    TowerHttpCache,
}

#[derive(Args)]
pub struct Order {
    stack: Stack,
    listen: SocketAddr,
    /// The URL of its Redis, or the address of a proxy's origin.
    backend: String,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Order { stack, listen, backend }: Order) -> Result<()> {
    let listener = TcpListener::bind(listen).await?;
    match stack {
        Stack::Bare => accept(listener, service_fn(handle_and_count)).await,
        Stack::Bypass => {
            let cache = Cache::builder().redis(backend).build()?;
            let layer = CacheLayer::new(&cache).bypass_if(|request| request.uri.path().starts_with('/'));
            accept(listener, layer.layer(service_fn(handle_and_count))).await
        }
        // The least work that is correct here: no predicates, no lock, and only the path in the key.
        Stack::Hitbox => {
            let config = hitbox::Config::builder()
                .request_predicate(NeutralRequestPredicate::new())
                .response_predicate(NeutralResponsePredicate::new())
                .extractor(Path::new("/{size}/{key}"))
                .policy(PolicyConfig::builder().ttl(TTL).build())
                .build();
            let backend = hitbox_redis::RedisBackend::builder().connection(ConnectionMode::single(backend));
            let layer = hitbox_tower::Cache::builder().backend(backend.build()?).config(config).build();
            accept(listener, layer.layer(service_fn(handle_and_count))).await
        }
        Stack::Proxy => {
            let origin = backend.parse()?;
            accept(listener, service_fn(move |request| proxy::forward(request, origin))).await
        }
        Stack::TowerHttpCache => {
            let connection = redis::Client::open(backend)?.get_connection_manager().await?;
            let backend = tower_http_cache::backend::redis::RedisBackend::new(connection);
            let layer = tower_http_cache::CacheLayer::builder(backend).ttl(TTL).build();
            accept(listener, layer.layer(service_fn(handle_and_count))).await
        }
    }
}

/// Every service here is always ready, so a request clones none.
pub async fn accept<S, B>(listener: TcpListener, service: S) -> Result<()>
where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let service = std::cell::RefCell::new(service.clone());
        let service = hyper::service::service_fn(move |request| service.borrow_mut().call(request));
        let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { connection.await.is_ok() });
    }
}
