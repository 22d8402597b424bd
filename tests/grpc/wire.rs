//! Bare HTTP/2 on both sides of the layer, for frames that tonic neither makes nor shows.

use std::ops::Deref;

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tower::{BoxError, Layer, service_fn};
use tower_stampede::CacheLayer;

use crate::rig::GET_ITEM;
use crate::support::{Answer, Fleet, Origin, Reply, Store, send};

/// With its prefix.
pub fn message(content: impl AsRef<[u8]>) -> Bytes {
    let content = content.as_ref();
    [&[0][..], &u32::try_from(content.len()).unwrap().to_be_bytes(), content].concat().into()
}

/// From lines of `name: value`.
pub fn fields(lines: &str) -> HeaderMap {
    let pairs = lines.lines().map(|line| line.split_once(": ").unwrap());
    pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

/// A response with one frame for each chunk, and then any trailers.
pub fn framed(chunks: impl IntoIterator<Item = Bytes>, trailers: &str) -> Reply {
    let trailers = (!trailers.is_empty()).then(|| Frame::trailers(fields(trailers)));
    let frames = Vec::from_iter(chunks.into_iter().map(Frame::data).chain(trailers).map(Ok::<_, BoxError>));
    Reply::with_body(StreamBody::new(stream::iter(frames))).header("content-type", "application/grpc")
}

pub fn unary(content: &str, trailers: &str) -> Reply {
    framed([message(content)], trailers)
}

/// A clock that stayed paused would run ahead of the sockets.
pub async fn skip(time: std::time::Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

/// Three nodes that cache `GetItem` of the scripted origin.
pub struct Wire {
    fleet: Fleet,
    connections: Vec<SendRequest<Full<Bytes>>>,
}

impl Deref for Wire {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl Wire {
    pub async fn new(store: Store, origin: Origin, policy: impl Fn(CacheLayer) -> CacheLayer) -> Self {
        Self::over(Fleet::new(store, origin, |layer| layer).await, policy).await
    }

    pub async fn over(fleet: Fleet, policy: impl Fn(CacheLayer) -> CacheLayer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut connections = Vec::new();
        for cache in fleet.caches.iter().cycle().take(3) {
            let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let server = listener.accept().await.unwrap().0;
            let service = policy(CacheLayer::new(cache)).grpc([GET_ITEM]).layer(fleet.origin.clone());
            let mut http = http2::Builder::new(TokioExecutor::new());
            http.auto_date_header(false);
            tokio::spawn(http.serve_connection(TokioIo::new(server), TowerToHyperService::new(service)));
            let (sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(client)).await.unwrap();
            tokio::spawn(connection);
            connections.push(sender);
        }
        Self { fleet, connections }
    }

    /// The same message each time, with these lines of metadata.
    pub fn call(&self, node: usize, metadata: &str) -> impl Future<Output = Answer> + use<> {
        let mut request =
            Request::post(format!("http://shop.test{GET_ITEM}")).header("content-type", "application/grpc");
        request.headers_mut().unwrap().extend(fields(metadata));
        let mut connection = self.connections[node].clone();
        let service = service_fn(move |request: Request<String>| {
            connection.send_request(request.map(|_| Full::new(message("kettle"))))
        });
        send(service, request)
    }
}
