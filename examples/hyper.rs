//! The layer around a bare hyper service. Run it, then ask twice: `curl -i http://127.0.0.1:3000/`.

use std::convert::Infallible;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower::{BoxError, ServiceBuilder};
use tower_stampede::{Cache, CacheLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cache = Cache::in_memory();
    let service =
        ServiceBuilder::new().layer(CacheLayer::new(&cache).ttl(Duration::from_secs(10))).service_fn(page);

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}/", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        let service = TowerToHyperService::new(service.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn page(request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    println!("rendering {}", request.uri());
    tokio::time::sleep(Duration::from_millis(500)).await;
    Ok(Response::new("A slow page\n".into()))
}
