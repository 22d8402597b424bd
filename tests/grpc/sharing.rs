//! Nobody gets another caller's response.

use std::convert::identity;
use std::time::Duration;

use tonic::metadata::MetadataValue;
use tonic::service::InterceptorLayer;
use tonic::transport::Server;
use tonic::{Code, Request, Status};
use tower_stampede::{Cache, CacheLayer};

use crate::rig::{Backend, GET_ITEM, Got, Setup, Shop, ask, ask_with, failing, in_every_setup, listen};
use crate::shop::Query;
use crate::shop::catalog_client::CatalogClient;
use crate::shop::catalog_server::CatalogServer;
use crate::support::{Origin, Reply};

in_every_setup!(
    callers_with_credentials_are_never_mixed,
    a_public_response_is_shared_whatever_the_credentials,
    a_partition_gives_each_user_an_entry,
    vary_adds_metadata_to_the_key,
    an_unmarked_response_varies_by_unknown_metadata_and_not_by_tracing,
    one_callers_denial_is_not_given_to_waiters,
);

fn as_user(user: usize) -> Request<Query> {
    ask_with("basket", "authorization", &format!("user-{user}"))
}

/// The origin names its caller, and takes `calls` calls to answer four users three times each.
async fn each_user_gets_their_own(shop: &Shop, calls: usize) {
    let first = shop.origin.calls() + 1;
    shop.origin.hold();
    let crowd = shop.crowd(12, |caller| as_user(caller % 4));
    shop.origin.called(first).await;
    let fills = if calls == 12 { 1 } else { calls };
    shop.until_waiting(12 - fills as u64).await;
    shop.origin.release();
    for (caller, got) in crowd.answers().await.iter().enumerate() {
        assert_eq!(got.text, format!("basket user-{}", caller % 4));
    }
    assert_eq!(shop.origin.calls() + 1 - first, calls);
}

fn name_the_caller(origin: &Origin) {
    origin.set(|call| Reply::ok(call.header("authorization").to_owned()));
}

async fn callers_with_credentials_are_never_mixed(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    name_the_caller(&shop.origin);
    each_user_gets_their_own(&shop, 12).await;
    assert_eq!(shop.items("basket").await, ["basket "; 3]);
    assert_eq!(shop.item(0, as_user(7)).await.text, "basket user-7");
}

async fn a_public_response_is_shared_whatever_the_credentials(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    shop.origin.set(|call| Reply::version(call).header("cache-control", "public"));
    shop.crowd(12, as_user).all_get("basket v1").await;
}

async fn a_partition_gives_each_user_an_entry(setup: Setup) {
    let by_token =
        |layer: CacheLayer| layer.partition_by_user(|call| call.headers.get("authorization").cloned());
    let shop = Shop::new(setup, by_token).await;
    name_the_caller(&shop.origin);
    each_user_gets_their_own(&shop, 4).await;
}

async fn vary_adds_metadata_to_the_key(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    shop.origin.set(|call| Reply::ok(call.header("x-locale").to_owned()).header("vary", "x-locale"));
    let locales = ["en", "fr"];
    let crowd = shop.crowd(12, |caller| ask_with("kettle", "x-locale", locales[caller % 2]));
    for (caller, got) in crowd.answers().await.iter().enumerate() {
        assert_eq!(got.text, format!("kettle {}", locales[caller % 2]));
    }
    assert_eq!(shop.origin.calls(), 2);
}

async fn an_unmarked_response_varies_by_unknown_metadata_and_not_by_tracing(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    shop.origin.set(|call| Reply::ok(call.header("x-locale").to_owned()));
    let locales = ["en", "fr"];
    let crowd = shop.crowd(12, |caller| {
        let mut request = ask_with("kettle", "x-locale", locales[caller % 2]);
        request.metadata_mut().insert("traceparent", caller.into());
        request.set_timeout(Duration::from_secs(60 + caller as u64));
        request
    });
    for (caller, got) in crowd.answers().await.iter().enumerate() {
        assert_eq!(got.text, format!("kettle {}", locales[caller % 2]));
    }
    assert_eq!(shop.origin.calls(), 2);
}

async fn one_callers_denial_is_not_given_to_waiters(setup: Setup) {
    let shop = Shop::new(setup, identity).await;
    shop.origin
        .set(|call| if call.number == 1 { failing(Code::PermissionDenied) } else { Reply::ok("found") });
    let crowd = shop.gather(6).await;
    shop.origin.release();
    let texts = Vec::from_iter(crowd.answers().await.into_iter().map(|got| got.text));
    assert_eq!(texts[0], "PermissionDenied");
    assert_eq!(texts[1..], ["kettle found"; 6]);
}

#[tokio::test]
async fn an_interceptor_outside_the_layer_guards_hits_too() {
    let check = |request: Request<()>| {
        let is_known = request.metadata().get("authorization") == Some(&MetadataValue::from_static("user-1"));
        if is_known { Ok(request) } else { Err(Status::unauthenticated("who are you?")) }
    };
    let (origin, (incoming, channel)) = (Origin::versions(), listen());
    let server = Server::builder()
        .layer(InterceptorLayer::new(check))
        .layer(CacheLayer::new(&Cache::in_memory()).ignore_credentials(true).grpc([GET_ITEM]))
        .add_service(CatalogServer::new(Backend(origin)));
    tokio::spawn(server.serve_with_incoming(incoming));

    let mut client = CatalogClient::new(channel);
    for (request, text) in
        [(as_user(1), "basket v1"), (ask("basket"), "Unauthenticated"), (as_user(1), "basket v1")]
    {
        assert_eq!(Got::from(client.get_item(request).await).text, text);
    }
}
