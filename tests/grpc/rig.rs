//! Generated clients and servers, with the layer in each place that it fits.

use std::ops::Deref;

use futures_util::future::try_join_all;
use http_body_util::BodyExt;
use tokio::task::JoinHandle;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::metadata::MetadataMap;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt};
use tower_stampede::{CacheBody, CacheLayer, GrpcCacheLayer};

use crate::shop::catalog_client::CatalogClient;
use crate::shop::catalog_server::{Catalog, CatalogServer};
use crate::shop::{Item, Query};
use crate::support::{Fleet, Origin, Reply, Store};

pub const GET_ITEM: &str = "/shop.Catalog/GetItem";
pub const GET_STOCK: &str = "/shop.Catalog/GetStock";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Server,
    Service,
    Channel,
}

pub type Setup = (Place, Store);

/// Makes six tests of each `async fn(Setup)`. Sockets rule out a paused clock.
macro_rules! in_every_setup {
    ($($test:ident),+ $(,)?) => {
        $crate::rig::in_every_setup!(@ server_in_memory Server Memory $($test)+);
        $crate::rig::in_every_setup!(@ server_on_redis Server Redis $($test)+);
        $crate::rig::in_every_setup!(@ service_in_memory Service Memory $($test)+);
        $crate::rig::in_every_setup!(@ service_on_redis Service Redis $($test)+);
        $crate::rig::in_every_setup!(@ channel_in_memory Channel Memory $($test)+);
        $crate::rig::in_every_setup!(@ channel_on_redis Channel Redis $($test)+);
    };
    (@ $module:ident $place:ident $store:ident $($test:ident)+) => {
        mod $module {
            $(#[tokio::test]
            async fn $test() {
                super::$test(($crate::rig::Place::$place, $crate::support::Store::$store)).await;
            })+
        }
    };
}
pub(crate) use in_every_setup;

/// Answers with the query's id and the scripted origin's body, as in `kettle v1`. The origin's
/// headers become metadata, or a status if they hold one.
pub struct Backend(pub Origin);

#[tonic::async_trait]
impl Catalog for Backend {
    async fn get_item(&self, request: Request<Query>) -> Result<Response<Item>, Status> {
        let (metadata, _, query) = request.into_parts();
        let mut request = http::Request::new(());
        *request.headers_mut() = metadata.into_headers();
        let (head, body) = self.0.clone().oneshot(request).await.map_err(Status::from_error)?.into_parts();
        if let Some(status) = Status::from_header_map(&head.headers) {
            return Err(status);
        }
        let body = body.collect().await.unwrap().to_bytes();
        let item = Item { text: format!("{} {}", query.id, String::from_utf8_lossy(&body)) };
        Ok(Response::from_parts(MetadataMap::from_headers(head.headers), item, head.extensions))
    }

    async fn get_stock(&self, request: Request<Query>) -> Result<Response<Item>, Status> {
        self.get_item(request).await
    }
}

pub fn failing(code: tonic::Code) -> Reply {
    Reply::ok("").header("grpc-status", i32::from(code).to_string())
}

pub fn listen() -> (TcpIncoming, Channel) {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
    let channel = connect(incoming.local_addr().unwrap());
    (incoming, channel)
}

/// Every node is reached under one authority, as behind a load balancer.
pub fn connect(address: std::net::SocketAddr) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
    endpoint.origin("http://shop.test".parse().unwrap()).connect_lazy()
}

pub type Link = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

/// Serves a generated service with `$layer` in `$place`, and gives a client's way to it.
macro_rules! link_through {
    ($place:expr, $layer:expr, $service:expr) => {{
        let (incoming, channel) = $crate::rig::listen();
        let (place, layer, mut server) = ($place, $layer, tonic::transport::Server::builder());
        match place {
            Place::Server => {
                tokio::spawn(server.layer(layer.clone()).add_service($service).serve_with_incoming(incoming))
            }
            Place::Service => tokio::spawn(
                server.add_service(tower::Layer::layer(&layer, $service)).serve_with_incoming(incoming),
            ),
            Place::Channel => tokio::spawn(server.add_service($service).serve_with_incoming(incoming)),
        };
        $crate::rig::link_of(channel, (place == Place::Channel).then_some(layer))
    }};
}
pub(crate) use link_through;

type Cached =
    BoxCloneSyncService<http::Request<Body>, http::Response<CacheBody<Body>>, tonic::transport::Error>;

pub fn link_of(channel: Channel, layer: Option<GrpcCacheLayer>) -> Link {
    let to_status = |error: tonic::transport::Error| Status::from_error(error.into());
    match layer {
        Some(layer) => {
            let cached = Cached::new(layer.layer(channel));
            Link::new(cached.map_response(|answer| answer.map(Body::new)).map_err(to_status))
        }
        None => Link::new(channel.map_err(to_status)),
    }
}

/// A plain server, with no cache.
pub fn serve(origin: &Origin, incoming: TcpIncoming) {
    let service = CatalogServer::new(Backend(origin.clone()));
    tokio::spawn(Server::builder().add_service(service).serve_with_incoming(incoming));
}

/// Three nodes that cache `GetItem`. The fleet lends its caches, its origin and its figures.
pub struct Shop {
    fleet: Fleet,
    links: Vec<Link>,
}

impl Deref for Shop {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl Shop {
    pub async fn new(setup: Setup, policy: impl Fn(CacheLayer) -> CacheLayer) -> Self {
        Self::with(setup, |layer| policy(layer).grpc([GET_ITEM])).await
    }

    pub async fn with((place, store): Setup, layer: impl Fn(CacheLayer) -> GrpcCacheLayer) -> Self {
        let fleet = Fleet::new(store, Origin::versions(), |layer| layer).await;
        let service =
            CatalogServer::new(Backend(fleet.origin.clone())).accept_compressed(Gzip).send_compressed(Gzip);
        let node = |cache| link_through!(place, layer(CacheLayer::new(cache).jitter(0.0)), service.clone());
        Self { links: fleet.caches.iter().cycle().take(3).map(node).collect(), fleet }
    }

    pub fn client(&self, node: usize) -> CatalogClient<Link> {
        CatalogClient::new(self.links[node].clone())
    }

    pub async fn item(&self, node: usize, request: Request<Query>) -> Got {
        Got::from(self.client(node).get_item(request).await)
    }

    pub async fn stock(&self, node: usize, request: Request<Query>) -> Got {
        Got::from(self.client(node).get_stock(request).await)
    }

    /// What each node says in turn.
    pub async fn items(&self, id: &str) -> [String; 3] {
        [self.item(0, ask(id)).await.text, self.item(1, ask(id)).await.text, self.item(2, ask(id)).await.text]
    }

    /// Starts `size` calls, spread over the nodes.
    pub fn crowd(&self, size: usize, request: impl Fn(usize) -> Request<Query>) -> Crowd {
        Crowd::start(&self.links, size, request)
    }

    /// Holds one call at the origin, with `waiters` more behind it.
    pub async fn gather(&self, waiters: usize) -> Crowd {
        self.origin.hold();
        let call = self.origin.calls() + 1;
        let mut crowd = self.crowd(1, |_| ask("kettle"));
        self.origin.called(call).await;
        crowd.0.extend(self.crowd(waiters, |_| ask("kettle")).0);
        self.until_waiting(waiters as u64).await;
        crowd
    }
}

pub struct Crowd(Vec<JoinHandle<Got>>);

impl Crowd {
    pub fn start(links: &[Link], size: usize, request: impl Fn(usize) -> Request<Query>) -> Self {
        let start = |caller| {
            let mut client = CatalogClient::new(Link::clone(&links[caller % links.len()]));
            let request = request(caller);
            tokio::spawn(async move { Got::from(client.get_item(request).await) })
        };
        Self((0..size).map(start).collect())
    }

    pub async fn answers(self) -> Vec<Got> {
        try_join_all(self.0).await.unwrap()
    }

    pub async fn all_get(self, text: &str) -> Vec<Got> {
        let answers = self.answers().await;
        for got in &answers {
            assert_eq!(got.text, text, "{got:?}");
        }
        answers
    }
}

pub fn ask(id: &str) -> Request<Query> {
    Request::new(Query { id: id.to_owned() })
}

pub fn ask_with(id: &str, name: &'static str, value: &str) -> Request<Query> {
    let mut request = ask(id);
    request.metadata_mut().insert(name, value.parse().unwrap());
    request
}

/// What a caller got.
#[derive(Debug)]
pub struct Got {
    /// The item's text, or the name of the code, such as `NotFound`.
    pub text: String,
    pub metadata: MetadataMap,
    pub status: Option<Status>,
}

impl Got {
    /// Empty if absent.
    pub fn get(&self, name: &str) -> &str {
        self.metadata.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

impl From<Result<Response<Item>, Status>> for Got {
    fn from(result: Result<Response<Item>, Status>) -> Self {
        match result.map(Response::into_parts) {
            Ok((metadata, item, _)) => Self { text: item.text, metadata, status: None },
            Err(status) => Self {
                text: format!("{:?}", status.code()),
                metadata: status.metadata().clone(),
                status: Some(status),
            },
        }
    }
}
