//! Tidying is for the key, so it does not change what a visitor gets.

use http::Request;
use tower_stampede::{CacheLayer, Outcome};

use crate::support::{Fleet, Origin, Reply, Store, get, secs};

fn tidying(layer: CacheLayer) -> CacheLayer {
    layer
        .sort_query(true)
        .strip_query_params(["utm_*"])
        .encodings(["br", "gzip"])
        .strip_cookies(["ad"])
        .bypass_cookies(["editor"])
        .redirect_ttl(secs(60))
}

async fn echoing() -> Fleet {
    let origin = Origin::new(|call| {
        Reply::ok(format!(
            "{} [{}] [{}]",
            call.head.uri,
            call.header("accept-encoding"),
            call.header("cookie")
        ))
    });
    Fleet::new(Store::Memory, origin, tidying).await
}

#[tokio::test]
async fn an_app_with_only_gzip_sends_it_to_those_who_accept_it() {
    let origin = Origin::new(|call| {
        let coding = if call.header("accept-encoding").contains("gzip") { "gzip" } else { "plain" };
        Reply::ok(coding).header("vary", "accept-encoding").header("cache-control", "public, max-age=60")
    });
    let fleet = Fleet::new(Store::Memory, origin, tidying).await;
    for (offer, coding) in [("gzip, deflate, br, zstd", "gzip"), ("br", "plain"), ("br, gzip", "gzip")] {
        assert_eq!(fleet.send(0, get("/").header("accept-encoding", offer)).await.text(), coding, "{offer}");
    }
    let signed = get("/").header("accept-encoding", "br").header("signature", "x");
    assert_eq!(fleet.send(0, signed).await.text(), "plain");
    assert_eq!(fleet.origin.calls(), 2);
}

#[tokio::test]
async fn a_request_that_is_not_cached_loses_only_its_cookies() {
    let fleet = echoing().await;
    let target = "/?z=1&&utm_id=x&a=2";
    for (request, cookie, kept) in [
        (Request::post(target), "ad=1", ""),
        (get(target), "ad=1; editor=1", "editor=1"),
        (get(target).header("upgrade", "websocket"), "ad=1", ""),
    ] {
        let request = request.header("accept-encoding", "zstd, gzip").header("cookie", cookie);
        assert_eq!(fleet.send(0, request).await.text(), format!("{target} [zstd, gzip] [{kept}]"));
    }
}

#[tokio::test]
async fn a_signed_request_reaches_the_app_as_it_was_sent() {
    let fleet = echoing().await;
    for signature in ["sig", "X-Amz-Signature", "hmac", "api_sig"] {
        let target = format!("/?z=1&utm_id=x&{signature}=s&a=2");
        assert_eq!(fleet.get(0, &target).await.text(), format!("{target} [] []"));
    }
    for (name, value, offer, seen) in [
        ("authorization", "AWS4-HMAC-SHA256 Signature=s", "identity", "/?z=1&utm_id=x&a=2 [identity] []"),
        ("x-hub-signature", "s", "br", "/?z=1&utm_id=x&a=2 [br] []"),
        ("signature", "s", "br, gzip", "/?z=1&utm_id=x&a=2 [br, gzip] []"),
        ("authorization", "Bearer t", "zstd, gzip", "/?a=2&z=1 [gzip] []"),
    ] {
        let request = get("/?z=1&utm_id=x&a=2").header(name, value).header("accept-encoding", offer);
        assert_eq!(fleet.send(0, request).await.text(), seen);
    }
}

#[tokio::test]
async fn each_visitor_is_sent_on_with_their_own_campaign() {
    let origin = Origin::new(|_| Reply::ok("").status(301).header("location", "/offer/"));
    let fleet = Fleet::new(Store::Memory, origin, tidying).await;
    // Enough hits for the near cache to keep the response ready.
    for visitor in 0..200 {
        let query = if visitor % 3 == 2 { String::new() } else { format!("?utm_id={visitor}") };
        let answer = fleet.get(visitor % 2, &format!("/offer{query}")).await;
        assert_eq!(answer.header("location"), format!("/offer/{query}"));
        assert_eq!(answer.outcome() == Outcome::Hit, visitor > 0);
    }
}

#[tokio::test]
async fn a_campaign_goes_only_where_it_does_no_harm() {
    for (location, expected) in [
        ("/new?a=1#top", "/new?a=1&utm_id=x#top"),
        ("new?", "new?utm_id=x"),
        ("https://www.shop.test/new", "https://www.shop.test/new?utm_id=x"),
        ("https://moved.test/offer", "https://moved.test/offer?utm_id=x"),
        ("/new?utm_id=own", "/new?utm_id=own"),
        ("/file?Signature=s", "/file?Signature=s"),
        ("//othershop.test/pay", "//othershop.test/pay"),
        ("mailto:a@shop.test", "mailto:a@shop.test"),
    ] {
        let origin = Origin::new(move |_| Reply::ok("").status(302).header("location", location));
        let fleet = Fleet::new(Store::Memory, origin, tidying).await;
        let request = Request::get("/offer?utm_id=x").header("host", "shop.test");
        assert_eq!(fleet.send(0, request).await.header("location"), expected);
    }
}
