//! What callers get once an entry has expired, and before one is warmed.

use std::time::Duration;

use prost::Message;
use tonic::Code;
use tower::Layer;
use tower_stampede::{Cache, CacheLayer, Purge, Strategy, WarmOutcome, warm};

use crate::rig::{Backend, GET_ITEM, Got, Place, Setup, Shop, ask, failing, in_every_setup, link_through};
use crate::shop::catalog_client::CatalogClient;
use crate::shop::catalog_server::CatalogServer;
use crate::support::{Origin, Reply, ms, secs, until};
use crate::wire::message;

in_every_setup!(
    single_flight_never_serves_an_expired_entry,
    the_stale_strategies_block_nobody,
    stale_covers_a_failing_origin,
    stale_does_not_cover_an_answer,
);

/// A shop with an expired `kettle v1`. Later versions stay fresh.
async fn expired(setup: Setup, strategy: Strategy, stale_if_error: Duration) -> Shop {
    let shop =
        Shop::new(setup, |layer| layer.ttl(ms(50)).strategy(strategy).stale_if_error(stale_if_error)).await;
    shop.item(0, ask("kettle")).await;
    shop.origin.set(|call| Reply::version(call).header("cache-control", "max-age=600"));
    tokio::time::sleep(ms(200)).await;
    shop
}

async fn single_flight_never_serves_an_expired_entry(setup: Setup) {
    let shop = expired(setup, Strategy::single_flight(), Duration::ZERO).await;
    shop.crowd(30, |_| ask("kettle")).all_get("kettle v2").await;
    assert_eq!(shop.origin.calls(), 2);
}

async fn the_stale_strategies_block_nobody(setup: Setup) {
    for strategy in [Strategy::stale_while_revalidate(secs(600)), Strategy::logical_expiry()] {
        let shop = expired(setup, strategy, Duration::ZERO).await;
        shop.origin.hold();
        shop.crowd(30, |_| ask("kettle")).all_get("kettle v1").await;
        shop.origin.called(2).await;
        shop.origin.release();
        until("no refresh runs", || shop.total(|stats| stats.filling) == 0).await;
        assert_eq!(shop.items("kettle").await, ["kettle v2"; 3]);
        assert_eq!((shop.origin.calls(), shop.total(|stats| stats.stale)), (2, 30));
    }
}

async fn stale_covers_a_failing_origin(setup: Setup) {
    for code in [Code::Unavailable, Code::Internal, Code::ResourceExhausted] {
        let shop = expired(setup, Strategy::single_flight(), secs(600)).await;
        shop.origin.set(move |_| failing(code));
        let crowd = shop.gather(9).await;
        shop.origin.release();
        for got in crowd.all_get("kettle v1").await {
            assert!(got.get("cache-status").ends_with("detail=origin-failed"), "{got:?}");
        }
        let failures = shop.opinions();
        assert_eq!(
            (shop.origin.calls(), shop.total(|stats| stats.origin_errors)),
            (1 + failures, failures as u64)
        );
    }
}

async fn stale_does_not_cover_an_answer(setup: Setup) {
    let shop = expired(setup, Strategy::single_flight(), secs(600)).await;
    for code in [Code::PermissionDenied, Code::NotFound] {
        shop.origin.set(move |_| failing(code));
        assert_eq!(shop.item(0, ask("kettle")).await.text, format!("{code:?}"));
    }
}

#[tokio::test]
async fn warmed_only_answers_what_was_warmed_and_nothing_else() {
    let (cache, origin) = (Cache::in_memory(), Origin::versions());
    let layer = CacheLayer::new(&cache).strategy(Strategy::warmed_only()).grpc([GET_ITEM]);
    let service = CatalogServer::new(Backend(origin.clone()));
    let warm_up = async |id| {
        let request = http::Request::post(format!("http://shop.test{GET_ITEM}"))
            .header("content-type", "application/grpc")
            .body(http_body_util::Full::new(message(ask(id).get_ref().encode_to_vec())));
        warm(layer.layer(service.clone()), [request.unwrap()], 1).await.remove(0)
    };
    assert_eq!(warm_up("kettle").await, WarmOutcome::Stored);
    assert_eq!(warm_up("kettle").await, WarmOutcome::AlreadyCached);
    origin.set(|_| failing(Code::NotFound));
    assert_eq!(warm_up("ghost").await.to_string(), "not stored: 404 Not Found");

    let mut client = CatalogClient::new(link_through!(Place::Server, layer.clone(), service.clone()));
    assert_eq!(Got::from(client.get_item(ask("kettle")).await).text, "kettle v1");
    assert_eq!(Got::from(client.get_item(ask("teapot")).await).text, "NotFound");
    cache.purge(Purge::path(GET_ITEM)).await.unwrap();
    assert_eq!(Got::from(client.get_item(ask("kettle")).await).text, "NotFound");
    assert_eq!((origin.calls(), cache.stats().absent), (2, 2));
}
