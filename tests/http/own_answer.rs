//! A client gets a response that may be shared, or else the answer to the request that it sent.

use http_body_util::Limited;
use tower::ServiceExt;
use tower_stampede::{Outcome, Purge, Strategy};

use crate::message::{headers, reply, request};
use crate::site::Site;
use crate::support::{Call, Reply, Store, on_both_stores};

/// Each method and header that a fill would change.
const PARTIAL: [(&str, &str); 5] = [
    ("HEAD", ""),
    ("GET", "range: bytes=0-1"),
    ("GET", "range: bytes=2-3\nif-range: \"x\""),
    ("GET", "if-none-match: \"x\""),
    ("GET", "if-modified-since: Mon, 01 Jan 2001 00:00:00 GMT"),
];

const PUBLIC: &str = "cache-control: public, max-age=60\netag: \"a\"";

/// Answers a range with a part, and a condition with a 304.
fn file(call: &Call) -> Reply {
    match [call.header("range"), call.header("if-none-match"), call.header("if-modified-since")] {
        ["", "", ""] => call.versioned(PUBLIC),
        ["", ..] => reply(304, PUBLIC, ""),
        _ => reply(206, &format!("{PUBLIC}\ncontent-range: bytes 0-1/9"), "01"),
    }
}

async fn assert_last_call_was(site: &Site, method: &str, lines: &str) {
    let call = site.fleet.origin.called(site.calls()).await;
    assert_eq!((call.head.method.as_str(), &call.head.headers), (method, &headers(lines)));
}

async fn a_signed_request_reaches_the_origin_once_and_as_it_came(store: Store) {
    let site = store.site(file).await;
    for (query, credential) in [
        ("", "authorization: AWS4-HMAC-SHA256 a\n"),
        ("", "x-api-key: a\n"),
        ("X-Amz-Expires=9&X-Amz-Signature=a", ""),
        ("x-goog-signature=a", ""),
        ("sv=1&sig=a", ""),
        ("Expires=9&Signature=a&Key-Pair-Id=b", ""),
    ] {
        for (method, lines) in PARTIAL {
            let lines = format!("{credential}{lines}");
            let before = site.calls();
            site.send(&format!("{method} /?{query}"), &lines).await;
            assert_eq!(site.calls(), before + 1, "{query} {lines}");
            assert_last_call_was(&site, method, &lines).await;
        }
    }
    site.send("GET /?design=a&q=signature", "range: bytes=0-1").await;
    assert_last_call_was(&site, "GET", "").await;
}

async fn a_signed_request_uses_an_entry_and_gets_no_validators(store: Store) {
    let site = store.site(file).await;
    site.send("GET /?sig=a", "").await;
    assert_eq!(site.send("GET /?sig=a", "range: bytes=1-").await.gist(), (206, "1"));
    site.fleet.purge(Purge::all().soft()).await;
    assert_eq!(site.send("GET /?sig=a", "").await.page(), "v2");
    assert_last_call_was(&site, "GET", "").await;
}

async fn a_resumable_upload_is_told_its_offset_whatever_a_get_would_bring(store: Store) {
    for (status, lines) in [(404, "tus-resumable: 1.0.0"), (200, "upload-draft-interop-version: 6")] {
        let site = store
            .site(move |call: &Call| match call.head.method.as_str() {
                "HEAD" => reply(200, "upload-offset: 70", ""),
                _ => reply(status, "", ""),
            })
            .await;
        for calls in 1..=2 {
            assert_eq!(site.send("HEAD /", lines).await.header("upload-offset"), "70", "{lines}");
            assert_eq!(site.calls(), calls);
        }
    }
}

async fn a_signed_request_refreshes_by_its_own_conditions(store: Store) {
    let site = store.site_with(|layer| layer.strategy(Strategy::logical_expiry()), file).await;
    let lines = "authorization: a\nif-none-match: \"x\", \"a\"";
    site.get("").await;
    site.fleet.purge(Purge::all().soft()).await;
    assert_eq!(site.get(lines).await.outcome(), Outcome::Stale);
    site.fleet.origin.called(2).await;
    site.settle().await;
    assert_last_call_was(&site, "GET", lines).await;
    let renewed = site.get("").await;
    assert_eq!((renewed.outcome(), renewed.page()), (Outcome::Hit, "v1"));
}

async fn a_changed_request_whose_answer_cannot_be_shared_is_sent_as_it_came(store: Store) {
    for status in [200, 403, 405, 500] {
        let site = store
            .site(move |call: &Call| {
                let is_changed = call.head.method == "GET" && call.head.headers.is_empty();
                reply(if is_changed { status } else { 202 }, "cache-control: no-store", "")
            })
            .await;
        for (page, (method, lines)) in PARTIAL.into_iter().enumerate() {
            assert_eq!(site.send(&format!("{method} /{page}"), lines).await.status, 202, "{status} {lines}");
            assert_eq!(site.calls(), 2 * (page + 1));
            assert_last_call_was(&site, method, lines).await;
        }
    }
}

async fn a_head_is_answered_where_get_is_not_implemented(store: Store) {
    let site =
        store.site(|call: &Call| reply(if call.head.method == "HEAD" { 200 } else { 501 }, "", "")).await;
    assert_eq!(site.send("HEAD /", "").await.status, 200);
}

async fn added_validators_and_ranges_cost_the_client_nothing(store: Store) {
    for (slice, status) in [(0, 403), (0, 304), (1000, 400)] {
        let script = move |call: &Call| match call.number {
            1 => call.versioned(PUBLIC),
            _ if call.head.headers.is_empty() => reply(200, "cache-control: private", "own"),
            _ => reply(status, "cache-control: private", ""),
        };
        let site = store.site_with(|layer| if slice > 0 { layer.slice(slice) } else { layer }, script).await;
        site.get("").await;
        site.fleet.purge(if slice > 0 { Purge::all() } else { Purge::all().soft() }).await;
        assert_eq!((site.get("").await.gist(), site.calls()), ((200, "own"), 3), "{status}");
    }
}

async fn a_notice_that_a_private_page_shows_once_is_not_lost(store: Store) {
    let script = |call: &Call| match call.number {
        1 => reply(200, "cache-control: private\netag: \"notice\"", "Saved"),
        _ => reply(304, "cache-control: private\netag: \"plain\"", ""),
    };
    let site = store.site(script).await;
    assert_eq!((site.get("if-none-match: \"plain\"").await.gist(), site.calls()), ((200, "Saved"), 1));
}

async fn a_200_is_stored_unless_it_says_that_bytes_are_missing(store: Store) {
    for (range, is_stored) in
        [("bytes 0-1/9", false), ("Bytes 0-1/*", false), ("bytes 0-1/2", true), ("0-99/*", true)]
    {
        let lines = format!("content-range: {range}\ncontent-length: 2");
        let site = store.site(move |call: &Call| call.versioned(&lines)).await;
        site.get("").await;
        assert_eq!(site.get("").await.page(), if is_stored { "v1" } else { "v2" }, "{range}");
    }
}

/// No second request can be made with this type of body, as with hyper's.
async fn send_once(site: &Site, method: &str, lines: &str) {
    let request = request(&format!("{method} /"), lines).body(Limited::new(String::new(), 0)).unwrap();
    site.fleet.nodes[0].clone().oneshot(request).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_be_sent_twice_loses_only_its_conditions() {
    for (method, lines) in PARTIAL.into_iter().chain([("GET", "")]) {
        let site = Store::Memory.site(file).await;
        site.get("").await;
        site.fleet.purge(Purge::all().soft()).await;
        send_once(&site, method, lines).await;
        assert_eq!(site.calls(), 2);
        let fills = method == "GET" && !lines.contains("range");
        assert_last_call_was(&site, method, if fills { "" } else { lines }).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_be_sent_twice_still_starts_a_refresh() {
    let site = Store::Memory.site_with(|layer| layer.strategy(Strategy::logical_expiry()), file).await;
    site.get("").await;
    site.fleet.purge(Purge::all().soft()).await;
    send_once(&site, "GET", "if-none-match: \"a\"").await;
    site.fleet.origin.called(2).await;
    site.settle().await;
    assert_eq!(site.get("").await.page(), "v2");
}

#[tokio::test(start_paused = true)]
async fn an_offer_of_tls_or_http2_does_not_reach_the_origin() {
    let websocket = "upgrade: h2c, websocket\nconnection: upgrade";
    for (offer, left) in [
        ("upgrade: TLS/1.2\nconnection: Upgrade", ""),
        ("upgrade: h2c\nhttp2-settings: AA\nconnection: Upgrade, HTTP2-Settings,close", "connection: close"),
        (websocket, websocket),
    ] {
        let site = Store::Memory.site(|call: &Call| call.versioned("")).await;
        for method in ["POST", "GET"] {
            site.send(&format!("{method} /"), offer).await;
            assert_last_call_was(&site, method, left).await;
        }
        assert_eq!(site.get(offer).await.outcome() == Outcome::Hit, offer != websocket, "{offer}");
    }
}

on_both_stores!(
    a_signed_request_reaches_the_origin_once_and_as_it_came,
    a_signed_request_uses_an_entry_and_gets_no_validators,
    a_resumable_upload_is_told_its_offset_whatever_a_get_would_bring,
    a_signed_request_refreshes_by_its_own_conditions,
    a_changed_request_whose_answer_cannot_be_shared_is_sent_as_it_came,
    a_head_is_answered_where_get_is_not_implemented,
    added_validators_and_ranges_cost_the_client_nothing,
    a_notice_that_a_private_page_shows_once_is_not_lost,
    a_200_is_stored_unless_it_says_that_bytes_are_missing,
);
