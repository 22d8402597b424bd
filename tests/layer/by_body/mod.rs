//! POST and QUERY requests that are cached by their bodies.

mod reads;
mod servers;
mod uploads;
mod writes;

use std::convert::identity;

use axum::body::Body;
use bytes::Bytes;
use http::request::{Builder, Parts};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_stampede::{CacheLayer, ReplayBody};

use crate::support::origin::Feed;
use crate::support::{Answer, Fleet, Origin, Reply, Store, get, send_body};

const LIMIT: usize = 32;

type Node = BoxCloneService<Request<Body>, Response<Body>, BoxError>;

/// A request's body, as it reached the origin.
#[derive(Clone, Debug, Default)]
struct Received {
    text: String,
    trailers: Option<HeaderMap>,
    error: Option<String>,
}

/// A fleet whose origin reads each body, and answers with its version and that body.
struct Search {
    fleet: Fleet,
    nodes: Vec<Node>,
}

impl Search {
    async fn new(store: Store) -> Self {
        Self::with(store, identity).await
    }

    async fn with(store: Store, policy: impl Fn(CacheLayer) -> CacheLayer) -> Self {
        let origin = Origin::new(|call| Reply::ok(format!("v{} {}", call.number, received(&call.head).text)));
        let fleet = Fleet::new(store, origin, identity).await;
        let node = |cache| {
            let origin = fleet.origin.clone();
            let reader = service_fn(move |request| read_and_call(origin.clone(), request));
            boxed(policy(CacheLayer::new(cache).jitter(0.0)).by_body(LIMIT, is_read).layer(reader))
        };
        Self { nodes: fleet.caches.iter().cycle().take(3).map(node).collect(), fleet }
    }

    /// Puts each node inside something more, which gets a plain layer over that node's cache.
    fn inside(mut self, wrap: impl Fn(CacheLayer, Node) -> Node) -> Self {
        let layers = self.fleet.caches.iter().cycle().map(CacheLayer::new);
        self.nodes = layers.zip(self.nodes).map(|(layer, node)| wrap(layer, node)).collect();
        self
    }

    /// Aborting the handle is the client hanging up.
    fn start(&self, node: usize, request: Builder, body: impl Into<Body>) -> JoinHandle<Answer> {
        tokio::spawn(send_body(self.nodes[node].clone(), request, body.into()))
    }

    async fn send(&self, node: usize, request: Builder, body: impl Into<Body>) -> Answer {
        self.start(node, request, body).await.unwrap()
    }

    async fn post(&self, body: impl Into<Body>) -> String {
        self.send(0, post(), body).await.text()
    }

    async fn received(&self, call: usize) -> Received {
        received(&self.fleet.origin.called(call).await.head).clone()
    }

    fn purges(&self) -> u64 {
        self.fleet.total(|stats| stats.purges)
    }
}

fn is_read(_: &Parts, body: &[u8]) -> bool {
    !body.starts_with(b"add")
}

fn post() -> Builder {
    get("/search").method("POST")
}

fn received(request: &Parts) -> &Received {
    request.extensions.get().unwrap()
}

async fn read_and_call(
    origin: Origin,
    request: Request<ReplayBody<Body>>,
) -> Result<Response<Body>, BoxError> {
    let ((mut head, mut body), mut received) = (request.into_parts(), Received::default());
    while let Some(frame) = body.frame().await {
        match frame.map(Frame::into_data) {
            Ok(Ok(chunk)) => received.text += str::from_utf8(&chunk)?,
            Ok(Err(trailers)) => received.trailers = trailers.into_trailers().ok(),
            Err(error) => received.error = Some(error.to_string()),
        }
    }
    head.extensions.insert(received);
    Ok(origin.oneshot(Request::from_parts(head, ())).await?.map(Body::new))
}

fn boxed<S, B>(service: S) -> Node
where
    S: tower::Service<Request<Body>, Response = Response<B>, Error = BoxError, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    BoxCloneService::new(service.map_response(|response| response.map(Body::new)))
}

/// A body of no stated length that starts with these chunks. Dropping the feed ends it.
fn upload(chunks: &[&str]) -> (Body, Feed) {
    let (feed, mut frames) = mpsc::unbounded_channel();
    chunks.iter().for_each(|text| feed.send(chunk(text)).unwrap());
    (Body::new(StreamBody::new(futures_util::stream::poll_fn(move |cx| frames.poll_recv(cx)))), feed)
}

fn chunked(chunks: &[&str]) -> Body {
    upload(chunks).0
}

fn chunk(text: &str) -> Result<Frame<Bytes>, BoxError> {
    Ok(Frame::data(Bytes::from(text.to_owned())))
}
