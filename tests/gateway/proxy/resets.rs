//! What a client learns when the app resets its stream.

use std::error::Error;

use h2::Reason;
use http::Response;
use http_body_util::BodyExt;

use super::grpc_call;
use crate::rig::*;

/// Resets each stream once its request has ended. A path that ends in `Late` gets its headers before that.
async fn app_that_resets(reason: Reason) -> String {
    let (listener, url) = bind().await;
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        while let Some(Ok((mut request, mut respond))) = connection.accept().await {
            tokio::spawn(async move {
                let is_late = request.uri().path().ends_with("Late");
                let _body = is_late.then(|| respond.send_response(Response::new(()), false).unwrap());
                while let Some(Ok(_)) = request.body_mut().data().await {}
                respond.send_reset(reason);
            });
        }
    });
    url
}

#[tokio::test]
async fn a_grpc_call_gets_the_status_that_the_reason_stands_for() {
    let codes = [
        (Reason::CANCEL, "1"),
        (Reason::INADEQUATE_SECURITY, "7"),
        (Reason::ENHANCE_YOUR_CALM, "8"),
        (Reason::INTERNAL_ERROR, "13"),
        (Reason::NO_ERROR, "13"),
    ];
    for (reason, code) in codes {
        let gateway = Gateway::start(&app_that_resets(reason).await, "").await;
        let early = send(gateway.address, grpc_call("Early", "one")).await;
        assert_eq!(early.headers["grpc-status"], code, "{reason:?}");
        let (feed, body) = fed_body();
        let late = open(gateway.address, grpc_call("Late", body)).await;
        drop(feed);
        assert_eq!(read(late).await.trailers["grpc-status"], code, "{reason:?}");
    }
}

#[tokio::test]
async fn any_other_body_is_reset_with_the_same_reason() {
    let gateway = Gateway::start(&app_that_resets(Reason::ENHANCE_YOUR_CALM).await, "--upstream-http2").await;
    let (feed, body) = fed_body();
    let response = open(gateway.address, request("POST", "http://shop.test/Late", &[], body)).await;
    drop(feed);
    let error = soon(response.into_body().collect()).await.unwrap_err();
    let reset = error.source().unwrap().downcast_ref::<h2::Error>().unwrap();
    assert_eq!(reset.reason(), Some(Reason::ENHANCE_YOUR_CALM));
}
