//! What is not a listed unary call goes through untouched.

use std::convert::{Infallible, identity};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::mpsc;
use tonic::body::Body;
use tonic::{Request, Response, Status, Streaming};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_stampede::{Cache, CacheLayer, CacheStatus, Reason};

use self::ticker_client::TickerClient;
use self::ticker_server::{Ticker, TickerServer};
use crate::rig::{Backend, GET_ITEM, GET_STOCK, Got, Place, Setup, Shop, ask, in_every_setup, link_through};
use crate::shop::catalog_client::CatalogClient;
use crate::shop::catalog_server::CatalogServer;
use crate::shop::{Item, Query};
use crate::support::{Origin, Reply, secs};
use crate::wire::{fields, message};

include!("shop.Ticker.rs");

in_every_setup!(
    an_unlisted_method_is_called_every_time,
    an_unlisted_method_purges_the_groups_that_it_names,
    an_oversized_request_passes_whole
);

async fn an_unlisted_method_purges_the_groups_that_it_names(setup: Setup) {
    let shop = Shop::new(setup, |layer| layer.ignore_host(true)).await;
    shop.origin.set(|call| {
        Reply::version(call).header("cache-groups", "items").header("cache-group-invalidation", "items")
    });
    let first = shop.item(0, ask("kettle")).await.text;
    assert_eq!(shop.item(0, ask("kettle")).await.text, first);
    shop.stock(0, ask("kettle")).await;
    assert_ne!(shop.item(0, ask("kettle")).await.text, first);
}

async fn an_unlisted_method_is_called_every_time(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    shop.item(0, ask("kettle")).await;
    for version in 2..5 {
        let got = shop.stock(0, ask("kettle")).await;
        assert_eq!(got.text, format!("kettle v{version}"));
        assert_eq!(got.get("cache-status"), "stampede; fwd=method; detail=method");
    }
    assert_eq!(shop.item(0, ask("kettle")).await.text, "kettle v1");
    let stats = shop.caches[0].stats();
    assert_eq!((stats.bypasses_by_reason, stats.purges), (vec![(Reason::Method, 3)], 0));
}

#[tokio::test(start_paused = true)]
async fn a_grpc_layer_has_a_release_and_a_longest_lifetime() {
    let cache = Cache::in_memory();
    let origin = Origin::versions();
    let item = async |release: &str| {
        let layer = CacheLayer::new(&cache).grpc([GET_ITEM]).release(release).max_ttl(secs(10));
        let mut client = CatalogClient::new(layer.layer(CatalogServer::new(Backend(origin.clone()))));
        client.get_item(ask("kettle")).await.unwrap().into_inner().text
    };
    assert_eq!(
        [item("old").await, item("new").await, item("old").await],
        ["kettle v1", "kettle v2", "kettle v1"]
    );
    tokio::time::sleep(secs(11)).await;
    assert_eq!(item("old").await, "kettle v3");
}

async fn an_oversized_request_passes_whole(setup: Setup) {
    let shop = Shop::with(setup, |layer| layer.grpc([GET_ITEM]).max_request(100)).await;
    // The field's tag and length take two bytes.
    for (length, calls) in [(98, 1), (99, 3), (1 << 20, 3)] {
        let (id, before) = ("k".repeat(length), shop.origin.calls());
        assert!(shop.items(&id).await.iter().all(|text| text.starts_with(&format!("{id} v"))));
        assert_eq!(shop.origin.calls() - before, calls, "{length}");
    }
}

struct Echo;

#[tonic::async_trait]
impl Ticker for Echo {
    type FollowStream = BoxStream<'static, Result<Item, Status>>;

    async fn follow(
        &self,
        request: Request<Streaming<Query>>,
    ) -> Result<Response<Self::FollowStream>, Status> {
        let echo = async |Query { id }| match id.as_str() {
            "stop" => Err(Status::aborted("stopped")),
            _ => Ok(Item { text: id }),
        };
        Ok(Response::new(request.into_inner().and_then(echo).boxed()))
    }
}

/// Each message is sent only once the last has come back, so any buffering would hang.
async fn converse(place: Place, listed: &str, reason: Reason) {
    let cache = Cache::in_memory();
    let link = link_through!(place, CacheLayer::new(&cache).grpc([listed]), TickerServer::new(Echo));
    let (say, mut said) = mpsc::unbounded_channel();
    let queries = stream::poll_fn(move |cx| said.poll_recv(cx)).map(|id| Query { id });
    let mut items = TickerClient::new(link).follow(queries).await.unwrap().into_inner();
    for id in ["one", "two", "three"] {
        say.send(id.to_owned()).unwrap();
        assert_eq!(items.message().await.unwrap().unwrap().text, id);
    }
    say.send("stop".to_owned()).unwrap();
    assert_eq!(items.message().await.unwrap_err().message(), "stopped");
    assert_eq!(cache.stats().bypasses_by_reason, [(reason, 1)]);
}

#[tokio::test]
async fn a_stream_is_not_buffered_even_if_it_is_listed_by_mistake() {
    for place in [Place::Server, Place::Service, Place::Channel] {
        for (listed, reason) in [(GET_ITEM, Reason::Method), ("/shop.Ticker/Follow", Reason::RequestBody)] {
            tokio::time::timeout(secs(30), converse(place, listed, reason)).await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_origin_gets_every_request_as_it_was_sent() {
    let echo = service_fn(async |request: http::Request<Body>| {
        let sent = request.into_body().collect().await.unwrap();
        let seen = format!("{:?} {:?}", sent.trailers().cloned(), sent.to_bytes());
        Ok::<_, Infallible>(http::Response::builder().header("x-seen", seen).body(Body::empty()).unwrap())
    });
    let (one, two, grpc) = (message("one"), message("two"), "application/grpc");
    let both = Bytes::from([one.clone(), two.clone()].concat());
    for (kind, chunks, trailers, reason) in [
        (grpc, vec![one.slice(..2), one.slice(2..6), one.slice(6..)], None, Reason::OriginFailed),
        (grpc, vec![one.clone(), two.clone(), two], None, Reason::RequestBody),
        (grpc, vec![both], None, Reason::RequestBody),
        (grpc, vec![], None, Reason::RequestBody),
        (grpc, vec![one.slice(..6)], None, Reason::RequestBody),
        (grpc, vec![Bytes::from_static(&[255; 9])], None, Reason::RequestBody),
        (grpc, vec![one.clone()], Some(fields("x-sum: 1")), Reason::RequestBody),
        ("application/grpc ; charset=utf-8", vec![one.clone()], None, Reason::OriginFailed),
        ("application/grpc-web", vec![one.clone()], None, Reason::Method),
        ("application/json", vec![one], None, Reason::Method),
    ] {
        let expected = format!("{trailers:?} {:?}", Bytes::from(chunks.concat()));
        let frames = chunks.into_iter().map(Frame::data).chain(trailers.map(Frame::trailers));
        let body = StreamBody::new(stream::iter(frames).map(Ok::<_, Infallible>));
        let request = http::Request::post(GET_ITEM).header("content-type", kind).body(body).unwrap();
        let service = CacheLayer::new(&Cache::in_memory()).grpc([GET_ITEM]).layer(echo);
        let response = service.oneshot(request).await.unwrap();
        assert_eq!(response.headers()["x-seen"], expected);
        // Only a fill notices that this origin gives no status.
        assert_eq!(response.extensions().get::<CacheStatus>().unwrap().reason(), Some(reason), "{expected}");
    }
}

#[tokio::test]
async fn a_method_is_listed_however_its_name_is_typed() {
    for (name, second) in [
        ("shop.Catalog/GetItem", "kettle v1"),
        (" /shop.Catalog/GetItem\r\n", "kettle v1"),
        ("shop.Catalog.GetItem", "kettle v1"),
        ("/shop.Catalog/getitem", "kettle v2"),
        ("/shop.Catalog/*", "kettle v2"),
        ("", "kettle v2"),
    ] {
        let layer = CacheLayer::new(&Cache::in_memory()).grpc([name]);
        let mut client = CatalogClient::new(layer.layer(CatalogServer::new(Backend(Origin::versions()))));
        client.get_item(ask("kettle")).await.unwrap();
        assert_eq!(Got::from(client.get_item(ask("kettle")).await).text, second, "{name:?}");
    }
}

#[tokio::test]
async fn stacked_layers_give_each_method_its_own_settings_and_count_a_call_once() {
    let cache = Cache::in_memory();
    let service = ServiceBuilder::new()
        .layer(CacheLayer::new(&cache).ttl(secs(9000)).grpc([GET_ITEM]).max_request(100))
        .layer(CacheLayer::new(&cache).ttl(secs(900)).grpc([GET_STOCK]))
        .service(CatalogServer::new(Backend(Origin::versions())));
    let mut client = CatalogClient::new(service);
    let mut ttls = [None; 2];
    for _ in 0..2 {
        let responses = [client.get_item(ask("kettle")).await, client.get_stock(ask("kettle")).await];
        ttls = responses.map(|response| response.unwrap().extensions().get::<CacheStatus>().unwrap().ttl());
    }
    assert!(matches!(ttls, [Some(8000..=9000), Some(700..=900)]), "{ttls:?}");
    client.get_item(ask(&"k".repeat(200))).await.unwrap();
    let stats = cache.stats();
    assert_eq!(
        (stats.requests, stats.hits, stats.bypasses_by_reason),
        (5, 2, vec![(Reason::RequestBody, 1)])
    );
}

#[tokio::test]
async fn an_http_layer_on_the_same_server_takes_no_call_for_a_write() {
    let cache = Cache::in_memory();
    let (http, grpc) = (CacheLayer::new(&cache), CacheLayer::new(&cache).grpc([GET_ITEM]));
    let service = CatalogServer::new(Backend(Origin::versions()));
    let mut outside = CatalogClient::new(http.layer(grpc.layer(service.clone())));
    let mut inside = CatalogClient::new(grpc.layer(http.layer(service)));
    for _ in 0..2 {
        assert_eq!(Got::from(outside.get_item(ask("kettle")).await).text, "kettle v1");
        assert_eq!(Got::from(inside.get_item(ask("teapot")).await).text, "teapot v2");
    }
    assert_eq!(cache.stats().purges, 0);
}
