//! What is stored and replayed, as a generated client sees it.

use std::convert::identity;

use tonic::codec::CompressionEncoding::Gzip;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};
use tower::Layer;
use tower_stampede::{Cache, CacheLayer, CacheStatus, Outcome, Purge, Tags};

use crate::rig::{GET_ITEM, GET_STOCK, Got, Setup, Shop, ask, failing, in_every_setup, listen, serve};
use crate::shop::catalog_client::CatalogClient;
use crate::support::{Origin, Reply, ms, secs};

in_every_setup!(
    a_crowd_makes_one_origin_call_for_each_message,
    a_hit_has_the_message_and_metadata_of_its_fill,
    each_choice_of_compression_has_its_own_entry,
    not_found_is_replayed_with_its_details,
    not_found_lasts_for_the_negative_ttl,
    no_other_status_is_stored,
    a_failure_goes_to_its_waiters,
    a_method_or_a_service_can_be_purged,
    a_tag_can_be_purged,
);

async fn a_crowd_makes_one_origin_call_for_each_message(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    shop.origin.set(|_| Reply::ok("found"));
    shop.origin.hold();
    let (kettles, teapots) = (shop.crowd(60, |_| ask("kettle")), shop.crowd(60, |_| ask("teapot")));
    shop.until_waiting(118).await;
    shop.origin.release();
    kettles.all_get("kettle found").await;
    teapots.all_get("teapot found").await;
    assert_eq!(shop.items("kettle").await, ["kettle found"; 3]);
    assert_eq!(shop.origin.calls(), 2);

    assert_eq!((shop.total(|stats| stats.misses), shop.total(|stats| stats.origin_calls)), (2, 2));
    assert_eq!((shop.total(|stats| stats.collapsed), shop.total(|stats| stats.hits)), (118, 3));
    assert_eq!(shop.total(|stats| stats.requests), 123);
}

async fn a_hit_has_the_message_and_metadata_of_its_fill(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    let reply = |call: &_| Reply::version(call).header("x-shelf", "a").header("x-shelf", "b");
    shop.origin.set(move |call| reply(call).header("x-sum-bin", "AP8"));
    assert_eq!(shop.item(0, ask("")).await.get("cache-status"), "stampede; fwd=uri-miss; stored");
    for node in 0..3 {
        let got = shop.item(node, ask("")).await;
        assert_eq!(got.text, " v1");
        assert_eq!(Vec::from_iter(got.metadata.get_all("x-shelf")), ["a", "b"]);
        assert_eq!(got.metadata.get_bin("x-sum-bin").unwrap().to_bytes().unwrap(), [0, 255][..]);
        assert!(got.get("cache-status").starts_with("stampede; hit; ttl="), "{got:?}");
    }
}

async fn each_choice_of_compression_has_its_own_entry(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    let id = "kettle".repeat(1000);
    for node in 0..3 {
        let clients = [
            (shop.client(node).accept_compressed(Gzip), "gzip"),
            (shop.client(node).accept_compressed(Gzip).send_compressed(Gzip), "gzip"),
            (shop.client(node), ""),
        ];
        for (index, (mut client, encoding)) in clients.into_iter().enumerate() {
            let got = Got::from(client.get_item(ask(&id)).await);
            assert_eq!((got.get("grpc-encoding"), &got.text), (encoding, &format!("{id} v{}", index + 1)));
        }
    }
}

async fn not_found_is_replayed_with_its_details(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    shop.origin.set(|_| {
        let mut metadata = MetadataMap::new();
        metadata.insert("x-try", "teapot".parse().unwrap());
        let status =
            Status::with_details_and_metadata(Code::NotFound, "no café: 100%", vec![8, 5].into(), metadata);
        Reply::ok("").edit(|response| status.add_header(response.headers_mut()).unwrap())
    });
    for node in 0..3 {
        let got = shop.item(node, ask("kettle")).await;
        assert_eq!((got.text.as_str(), got.get("x-try")), ("NotFound", "teapot"));
        let status = got.status.unwrap();
        assert_eq!((status.message(), status.details()), ("no café: 100%", &[8, 5][..]));
    }
    assert_eq!(shop.origin.calls(), 1);
}

async fn not_found_lasts_for_the_negative_ttl(setup: Setup) {
    let shop = Shop::new(setup, |layer| layer.ttl(secs(600)).negative_ttl(ms(50))).await;
    shop.origin.set(|call| if call.number == 1 { failing(Code::NotFound) } else { Reply::version(call) });
    assert_eq!(shop.item(0, ask("kettle")).await.text, "NotFound");
    tokio::time::sleep(ms(200)).await;
    assert_eq!(shop.items("kettle").await, ["kettle v2"; 3]);
}

async fn no_other_status_is_stored(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    for code in (1..=16).map(Code::from).filter(|code| *code != Code::NotFound) {
        shop.origin.set(move |_| failing(code).header("cache-control", "public, max-age=60"));
        let (name, before) = (format!("{code:?}"), shop.origin.calls());
        assert_eq!(shop.items(&name).await, [name.as_str(); 3]);
        assert_eq!(shop.origin.calls(), before + 3, "{name}");
    }
}

async fn a_failure_goes_to_its_waiters(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    shop.origin.set(|_| failing(Code::Unavailable));
    let crowd = shop.gather(30).await;
    shop.origin.release();
    crowd.all_get("Unavailable").await;
    let calls = shop.opinions();
    assert_eq!((shop.origin.calls(), shop.total(|stats| stats.origin_errors)), (calls, calls as u64));
    shop.origin.set(Reply::version);
    assert_eq!(shop.items("kettle").await, [&*format!("kettle v{}", calls + 1); 3]);
}

async fn a_method_or_a_service_can_be_purged(setup: Setup) {
    let shop = Shop::with(setup, |layer| layer.grpc([GET_ITEM, GET_STOCK])).await;
    assert_eq!(shop.items("kettle").await, ["kettle v1"; 3]);
    assert_eq!(shop.items("teapot").await, ["teapot v2"; 3]);
    assert_eq!(shop.stock(1, ask("kettle")).await.text, "kettle v3");

    shop.purge(Purge::path(GET_ITEM)).await;
    assert_eq!(shop.items("kettle").await, ["kettle v4"; 3]);
    assert_eq!(shop.items("teapot").await, ["teapot v5"; 3]);
    assert_eq!(shop.stock(1, ask("kettle")).await.text, "kettle v3");

    shop.purge(Purge::prefix("/shop.Catalog/")).await;
    assert_eq!(shop.items("kettle").await, ["kettle v6"; 3]);
    assert_eq!(shop.stock(1, ask("kettle")).await.text, "kettle v7");
}

async fn a_tag_can_be_purged(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    shop.origin.set(|call| {
        let reply = Reply::version(call).header("surrogate-key", format!("call-{}", call.number));
        reply.edit(|response| _ = response.extensions_mut().insert(Tags::new(["items"])))
    });
    shop.items("kettle").await;
    shop.items("teapot").await;
    shop.purge(Purge::tag("call-1")).await;
    assert_eq!(shop.items("kettle").await, ["kettle v3"; 3]);
    assert_eq!(shop.items("teapot").await, ["teapot v2"; 3]);

    // An extension does not cross the network to a client's cache.
    shop.purge(Purge::tag("items")).await;
    let teapot = if setup.0 == crate::rig::Place::Channel { "teapot v2" } else { "teapot v4" };
    assert_eq!(shop.items("teapot").await, [teapot; 3]);
}

#[tokio::test]
async fn clients_of_different_servers_are_told_apart_by_their_origin() {
    let layer = CacheLayer::new(&Cache::in_memory()).grpc([GET_ITEM]);
    for name in ["east", "west"] {
        let (incoming, channel) = listen();
        serve(&Origin::new(move |_| Reply::ok(name)), incoming);
        let origin = format!("http://{name}.test").parse().unwrap();
        let mut client = CatalogClient::with_origin(layer.layer(channel), origin);
        // Spawned, to show that the plain types make a future that is `Send`.
        let calls = async move {
            for outcome in [Outcome::Miss, Outcome::Hit] {
                let response = client.get_item(ask("kettle")).await.unwrap();
                assert_eq!(response.get_ref().text, format!("kettle {name}"));
                assert_eq!(response.extensions().get::<CacheStatus>().unwrap().outcome(), outcome);
            }
        };
        tokio::spawn(calls).await.unwrap();
    }
}
