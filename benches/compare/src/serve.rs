//! The contestants that are written in Rust: one handler on one hyper thread, inside one layer or none.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use bytes::Bytes;
use clap::{Args, ValueEnum};
use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tower::{BoxError, Layer, Service, service_fn};
use tower_stampede::{Cache, CacheLayer};

use crate::page::handle_and_count;
use crate::peers::{self, hitbox};
use crate::proxy;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Stack {
    Bare,
    BareHttp2,
    Bypass,
    Hitbox,
    Proxy,
    PurgingProxy,
    TowerHttpCache,
}

#[derive(Args)]
pub struct Order {
    stack: Stack,
    listen: SocketAddr,
    /// The URL of its Redis.
    backend: String,
    /// Only a proxy has one.
    origin: Option<SocketAddr>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Order { stack, listen, backend, origin }: Order) -> Result<()> {
    let listener = TcpListener::bind(listen).await?;
    let origin = origin.context("a proxy needs an origin");
    match stack {
        Stack::Bare => accept(listener, service_fn(handle_and_count)).await,
        Stack::BareHttp2 => accept_http2(listener).await,
        Stack::Bypass => {
            let cache = Cache::builder().redis(backend).build()?;
            let layer = CacheLayer::new(&cache).bypass_if(|request| request.uri.path().starts_with('/'));
            accept(listener, layer.layer(service_fn(handle_and_count))).await
        }
        Stack::Hitbox => accept(listener, hitbox!(peers::hitbox_on_redis(&backend)?)).await,
        Stack::Proxy => {
            let origin = origin?;
            accept(listener, service_fn(move |request| proxy::forward(request, origin))).await
        }
        Stack::PurgingProxy => {
            let origin = origin?;
            let redis = redis::Client::open(backend)?.get_multiplexed_async_connection().await?;
            accept(
                listener,
                service_fn(move |request| proxy::forward_and_delete(request, origin, redis.clone())),
            )
            .await
        }
        Stack::TowerHttpCache => {
            accept(listener, peers::tower_http_cache(peers::http_cache_on_redis(&backend).await?)).await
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

async fn accept_http2(listener: TcpListener) -> Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let service = hyper::service::service_fn(handle_and_count);
        tokio::spawn(
            http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service),
        );
    }
}
