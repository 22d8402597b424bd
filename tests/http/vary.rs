//! Variants of one URL, and compression on either side of the layer.

use tower::Layer;
use tower_http::compression::Compression;
use tower_stampede::CacheLayer;

use crate::message::{reply, request, texts};
use crate::site::Site;
use crate::support::{Call, Fleet, Origin, Reply, Store, on_both_stores, send};

const PAGE: &str = "long enough for a compressor to think it worth the trouble";

fn by_language(call: &Call) -> Reply {
    reply(200, "vary: Accept-Language", call.header("accept-language"))
}

fn speaking(language: impl std::fmt::Display) -> String {
    format!("accept-language: {language}")
}

async fn each_variant_is_filled_once(store: Store) {
    let site = store.site(by_language).await;
    let languages = ["en", "de", "fr"].repeat(4);
    for _ in 0..2 {
        assert_eq!(texts(&site.herd(languages.iter().map(speaking)).await), languages);
        assert_eq!(site.calls(), 3);
    }
}

async fn variants_are_filled_side_by_side(store: Store) {
    let site = store.site(by_language).await;
    site.get(&speaking("en")).await;
    site.fleet.origin.hold();
    let languages = ["de", "fr", "es"];
    let herd = site.fleet.herd(3, |caller| request("GET /", &speaking(languages[caller])));
    site.fleet.origin.called(4).await;
    site.fleet.origin.release();
    assert_eq!(texts(&herd.answers().await), languages);
}

async fn an_absent_header_is_a_variant_of_its_own(store: Store) {
    let site = store.site(|call: &Call| call.versioned("vary: x-a\nvary: x-b")).await;
    let requests = ["", "x-a: ", "x-a: 1", "x-b: 1", "x-a: 1\nx-b: 1"];
    for (lines, call) in requests.repeat(2).into_iter().zip((1..=5).cycle()) {
        assert_eq!(site.get(lines).await.page(), format!("v{call}"), "{lines}");
    }
}

async fn an_origin_can_change_its_vary(store: Store) {
    let script = |call: &Call| match call.number {
        1 => by_language(call),
        _ => reply(200, "vary: x-theme", call.header("x-theme")),
    };
    let site = store.site(script).await;
    site.get(&speaking("en")).await;
    for theme in ["dark", "light"].repeat(3) {
        assert_eq!(site.get(&format!("accept-language: de\nx-theme: {theme}")).await.page(), theme);
    }
    assert_eq!(site.calls(), 3);
}

/// CORS middleware adds its `Vary` to every response, while a handler's early 304 may lack its own.
async fn a_304_cannot_widen_a_variant(store: Store) {
    let script = |call: &Call| match call.header("if-none-match") {
        "" => {
            let lines = "vary: origin, x-team\netag: \"a\"\ncache-control: max-age=60\nage: 90";
            reply(200, lines, call.header("x-team"))
        }
        _ => reply(304, "vary: origin", ""),
    };
    let site = store.site(script).await;
    for team in ["red", "red", "blue", "green"] {
        assert_eq!(site.get(&format!("x-team: {team}")).await.page(), team);
    }
}

/// Most servers take the first of several languages with the same weight.
async fn the_order_of_languages_selects_a_variant(store: Store) {
    let site = store.site(by_language).await;
    for languages in ["en, de", "de, en"] {
        assert_eq!(site.get(&speaking(languages)).await.page(), languages);
    }
}

async fn a_failure_goes_only_to_waiters_for_its_variant(store: Store) {
    let site =
        store.site(|call: &Call| reply(500, "vary: accept-language", call.header("accept-language"))).await;
    let languages = ["en", "de", "en", "de"];
    assert_eq!(texts(&site.herd(languages.map(speaking)).await), languages);
}

/// The cap is the store's. A near cache is bounded by its bytes.
async fn a_url_keeps_at_most_64_variants(store: Store) {
    let fleet =
        Fleet::with(store, Origin::new(by_language), |cache| cache.near_cache(0), |layer| layer).await;
    let site = Site::of(fleet);
    for (variants, all_fit) in [(64, true), (65, false)] {
        for language in (0..variants).chain(0..variants) {
            assert_eq!(site.get(&speaking(language)).await.page(), language.to_string());
        }
        assert_eq!(site.calls() == variants, all_fit, "{} calls for {variants} variants", site.calls());
    }
}

async fn compression_inside_is_cached_for_each_set_of_codings(store: Store) {
    let site = store.site(|_: &Call| reply(200, "", PAGE)).await;
    let app = CacheLayer::new(&site.fleet.caches[0]).layer(Compression::new(site.fleet.origin.clone()));
    let get = async |lines| send(app.clone(), request("GET /", lines)).await;
    let first = get("accept-encoding: gzip, deflate").await;
    for spelling in ["accept-encoding: gzip,deflate", "accept-encoding: Deflate, GZIP;q=1.0"] {
        let hit = get(spelling).await;
        assert_eq!((hit.header("content-encoding"), &hit.body), ("gzip", &first.body));
    }
    assert_eq!(site.calls(), 1);
    assert_eq!(get("accept-encoding: br").await.header("content-encoding"), "br");
    assert_eq!(get("").await.page(), PAGE);
}

async fn compression_outside_shares_one_entry(store: Store) {
    let site = store.site(|_: &Call| reply(200, "", PAGE)).await;
    for (node, coding) in site.fleet.nodes.iter().zip(["gzip", "br", "gzip"]) {
        let request = request("GET /", &format!("accept-encoding: {coding}"));
        let answer = send(Compression::new(node.clone()), request).await;
        assert_eq!([answer.header("content-encoding"), answer.header("content-length")], [coding, ""]);
    }
    assert_eq!((site.get("").await.page(), site.calls()), (PAGE, 1));
}

async fn a_coded_body_varies_even_if_the_origin_does_not_say_so(store: Store) {
    let script = |call: &Call| match call.header("accept-encoding") {
        "gzip" => reply(200, "content-encoding: gzip", "coded"),
        _ => reply(200, "", "plain"),
    };
    let site = store.site(script).await;
    assert_eq!(texts(&site.herd(["accept-encoding: gzip", ""]).await), ["coded", "plain"]);
}

on_both_stores!(
    each_variant_is_filled_once,
    variants_are_filled_side_by_side,
    an_absent_header_is_a_variant_of_its_own,
    an_origin_can_change_its_vary,
    a_304_cannot_widen_a_variant,
    the_order_of_languages_selects_a_variant,
    a_failure_goes_only_to_waiters_for_its_variant,
    a_url_keeps_at_most_64_variants,
    compression_inside_is_cached_for_each_set_of_codings,
    compression_outside_shares_one_entry,
    a_coded_body_varies_even_if_the_origin_does_not_say_so,
);
