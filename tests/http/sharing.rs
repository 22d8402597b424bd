//! Who may be given a response: as a hit, as a waiter, or from a refresh.

use std::time::Duration;

use http::HeaderName;
use tower_stampede::{CacheLayer, Outcome, Reason, Strategy};

use crate::message::{reply, texts};
use crate::site::outlive_one_second;
use crate::support::{Call, Reply, Store, on_both_stores};

const CREDENTIALS: [&str; 6] =
    ["authorization", "proxy-authorization", "cookie", "x-api-key", "private-token", "x-token"];

/// A page that names its caller.
fn personal(call: &Call, lines: &str) -> Reply {
    let user = CREDENTIALS.map(|name| call.header(name)).concat();
    reply(200, lines, if user.is_empty() { "guest" } else { &user })
}

async fn callers_with_credentials_get_their_own_pages(store: Store) {
    let token = HeaderName::from_static("x-token");
    for name in CREDENTIALS {
        let script = |call: &Call| personal(call, "cache-control: max-age=60");
        let site = store.site_with(|layer| layer.credential_header(token.clone()), script).await;
        let users = ["a=1", "a=2", "a=3"];
        assert_eq!(texts(&site.herd(users.map(|user| format!("{name}: {user}"))).await), users);
        assert_eq!(texts(&site.herd(["", ""]).await), ["guest"; 2]);
        let member = site.get(&format!("{name}: a=4")).await;
        assert_eq!((member.page(), member.why()), ("a=4", Some(Reason::Credentials)));
        assert_eq!((site.get("").await.page(), site.calls()), ("guest", 5), "{name}");
    }
}

async fn members_and_guests_do_not_wait_for_each_other(store: Store) {
    for (herd, expected) in [
        (["cookie: a=1", "", "", ""], ["a=1", "guest", "guest", "guest"]),
        (["", "", "cookie: a=1", ""], ["guest", "guest", "a=1", "guest"]),
    ] {
        let site = store.site(|call: &Call| personal(call, "")).await;
        assert_eq!(texts(&site.herd(herd).await), expected);
        assert_eq!(site.calls(), 2);
    }
}

async fn public_responses_are_shared_despite_credentials(store: Store) {
    for lines in ["cache-control: public", "cache-control: s-maxage=60"] {
        let site = store.site(move |call: &Call| call.versioned(lines)).await;
        assert_eq!(texts(&site.herd(["cookie: a=1", "authorization: b", "cookie: a=3"]).await), ["v1"; 3]);
        assert_eq!([site.get("").await.page(), site.get("x-api-key: c").await.page()], ["v1"; 2]);
    }
}

async fn unshareable_responses_reach_one_caller(store: Store) {
    for (status, lines, reason) in [
        (200, "cache-control: private, max-age=60", Reason::Private),
        (200, "cache-control: no-store", Reason::NoStore),
        (200, "cache-control: public\nset-cookie: a=1", Reason::SetCookie),
        (
            200,
            "cache-control: public, max-age=60\nsurrogate-control: content=\"a\", No-Store",
            Reason::NoStore,
        ),
        (200, "cdn-cache-control: max-age=60\nx-accel-expires: 0", Reason::NoStore),
        (200, "vary: *", Reason::Vary),
        (404, "cache-control: private", Reason::Private),
        (403, "", Reason::Status),
        (429, "set-cookie: a=1", Reason::OriginFailed),
    ] {
        let site = store.site(move |call: &Call| reply(status, lines, call.header("x-caller"))).await;
        let answers = site.herd(["x-caller: a", "x-caller: b", "x-caller: c"]).await;
        assert_eq!(texts(&answers), ["a", "b", "c"], "{lines}");
        let later = site.get("x-caller: d").await;
        assert_eq!((later.gist(), later.why()), ((status, "d"), Some(reason)), "{lines}");
    }
}

async fn a_members_error_page_is_not_shared(store: Store) {
    let site = store.site(|call: &Call| reply(500, "", call.header("cookie"))).await;
    let answers = site.herd(["cookie: a=1", "cookie: a=2", "", "cookie: a=3"]).await;
    assert_eq!(texts(&answers), ["a=1", "a=2", "", "a=3"]);
}

async fn a_members_refresh_does_not_replace_a_public_page(store: Store) {
    let script = |call: &Call| match call.number {
        1 => reply(200, "cache-control: public, max-age=1", "shared"),
        _ => personal(call, "cache-control: max-age=60"),
    };
    let strategy = Strategy::stale_while_revalidate(Duration::from_secs(60));
    let site = store.site_with(|layer| layer.strategy(strategy), script).await;
    site.get("").await;
    outlive_one_second().await;
    assert_eq!(site.get("cookie: a=1").await.page(), "shared");
    site.fleet.origin.called(2).await;
    site.settle().await;
    assert_eq!(site.get("").await.page(), "shared");
    for answer in site.herd(["", ""]).await {
        assert_ne!(answer.page(), "a=1");
    }
}

async fn a_member_never_gets_the_guests_stale_page(store: Store) {
    let script = |call: &Call| match call.number {
        1 => personal(
            call,
            "cache-control: max-age=1, stale-while-revalidate=60, stale-if-error=60\netag: \"a\"",
        ),
        _ => reply(500, "", call.header("if-none-match")),
    };
    let site = store.site(script).await;
    site.get("").await;
    outlive_one_second().await;
    assert_eq!(site.get("cookie: a=1").await.gist(), (500, ""));
}

/// Some hosts put the first of these on every page. The second keeps a page from shared caches.
async fn a_members_page_that_is_never_fresh_is_not_shared(store: Store) {
    for value in ["public, max-age=0, must-revalidate", "s-maxage=0, max-age=60", "public, no-cache"] {
        let script = move |call: &Call| {
            personal(call, &format!("cache-control: {value}\netag: \"{}\"", call.header("cookie")))
        };
        let site = store.site(script).await;
        let users = ["a=1", "a=2", "a=3", "a=4", "a=5", "a=6"];
        assert_eq!(texts(&site.herd(users.map(|user| format!("cookie: {user}"))).await), users, "{value}");
    }
}

async fn a_members_304_renews_a_public_page_without_their_headers(store: Store) {
    let script = |call: &Call| match call.number {
        1 => reply(200, "cache-control: public, max-age=60\nage: 90\netag: \"a\"", "shared"),
        _ => reply(304, &format!("x-user: {}", call.header("cookie")), ""),
    };
    let site = store.site(script).await;
    site.get("").await;
    let answers = site.herd(["cookie: a=1", "cookie: a=2", "cookie: a=3"]).await;
    for other in answers.iter().skip(1).chain([&site.get("").await]) {
        assert_eq!((other.page(), other.header("x-user")), ("shared", ""));
    }
    assert_eq!(site.calls(), 2);
}

async fn a_members_early_refresh_does_not_replace_a_public_page(store: Store) {
    let script = |call: &Call| match call.number {
        1 => reply(200, "cache-control: public, max-age=600", "shared"),
        _ => personal(call, "cache-control: max-age=600"),
    };
    let site = store.site_with(|layer| layer.early_refresh(f64::MAX), script).await;
    // A fetch that took no time is never due early.
    site.fleet.origin.hold();
    tokio::join!(site.get(""), async {
        site.fleet.origin.called(1).await;
        tokio::time::sleep(Duration::from_millis(5)).await;
        site.fleet.origin.release();
    });
    assert_eq!(site.get("cookie: a=1").await.page(), "shared");
    site.fleet.origin.called(2).await;
    site.settle().await;
    assert_eq!(site.get("").await.page(), "shared");
}

async fn only_identity_cookies_count_once_named(store: Store) {
    let site =
        store.site_with(|layer| layer.identity_cookies(["sid"]), |call: &Call| call.versioned("")).await;
    for (lines, expected) in [
        ("cookie: theme=dark", "v1"),
        ("cookie: _ga=7", "v1"),
        ("cookie: theme=dark; sid=1", "v2"),
        ("cookie: theme=dark\nauthorization: a", "v3"),
        ("", "v1"),
    ] {
        assert_eq!(site.get(lines).await.page(), expected, "{lines}");
    }
}

async fn every_cookie_counts_if_the_names_are_mistyped(store: Store) {
    for names in [&[][..], &["sid, csrf"], &["sid csrf"], &["sid="], &["*id"], &["csrf", ""]] {
        let policy = |layer: CacheLayer| layer.identity_cookies(names.iter().copied());
        let site = store.site_with(policy, |call: &Call| call.versioned("")).await;
        site.get("cookie: sid=1").await;
        assert_eq!(site.get("").await.page(), "v2", "{names:?}");
    }
}

async fn credentials_can_be_ignored(store: Store) {
    let site =
        store.site_with(|layer| layer.ignore_credentials(true), |call: &Call| call.versioned("")).await;
    assert_eq!(texts(&site.herd(["cookie: a=1", "authorization: b", ""]).await), ["v1"; 3]);
}

async fn bypassed_requests_neither_read_nor_write_the_cache(store: Store) {
    let preview = |head: &http::request::Parts| head.headers.contains_key("x-preview");
    let site = store.site_with(|layer| layer.bypass_if(preview), |call: &Call| call.versioned("")).await;
    site.get("").await;
    for (line, lines, reason) in [
        ("GET /", "x-preview: 1", Reason::Predicate),
        ("GET /", "upgrade: websocket", Reason::Upgrade),
        ("GET /", "content-length: 3", Reason::RequestBody),
        ("GET /", "if-match: *", Reason::Precondition),
        ("GET /", "x-http-method-override: OPTIONS", Reason::Method),
        ("OPTIONS /", "", Reason::Method),
    ] {
        let answer = site.send(line, lines).await;
        assert_eq!((answer.outcome(), answer.why()), (Outcome::Bypass, Some(reason)), "{lines}");
        assert_eq!(answer.page(), format!("v{}", site.calls()));
    }
    assert_eq!((site.get("").await.page(), site.calls()), ("v1", 7));
}

async fn access_that_is_granted_to_one_origin_goes_to_no_other(store: Store) {
    let script = |call: &Call| match call.header("origin") {
        "" => call.versioned(""),
        origin => call.versioned(&format!("access-control-allow-origin: {origin}")),
    };
    let site = store.site(script).await;
    for (origin, page) in [("a", "v1"), ("b", "v2"), ("", "v3"), ("a", "v1"), ("b", "v2")] {
        let answer =
            site.get(&if origin.is_empty() { String::new() } else { format!("origin: {origin}") }).await;
        assert_eq!((answer.header("access-control-allow-origin"), answer.page()), (origin, page));
    }

    let site = store.site(|call: &Call| call.versioned("access-control-allow-origin: *")).await;
    assert_eq!(texts(&site.herd(["origin: a", "origin: b"]).await), ["v1"; 2]);
}

async fn a_redirect_for_an_ignored_parameter_serves_only_the_same_query(store: Store) {
    let policy = |layer: CacheLayer| layer.ignore_query_params(["utm_*"]);
    let script = |call: &Call| match (call.head.uri.path(), call.head.uri.query()) {
        ("/tidy", Some(_)) => reply(301, "location: /tidy\ncache-control: max-age=60", ""),
        ("/old", Some(query)) => {
            reply(302, &format!("location: /new?{query}\ncache-control: max-age=60"), "")
        }
        ("/tag", None) => reply(302, "location: /tag?utm_source=none\ncache-control: max-age=60", ""),
        _ => reply(200, "", "page"),
    };
    let site = store.site_with(policy, script).await;
    for (target, location, calls) in [
        ("/tidy?utm_source=a", "/tidy", 1),
        ("/tidy?utm_source=a", "/tidy", 1),
        ("/tidy", "", 2),
        ("/old?utm_source=a", "/new?utm_source=a", 3),
        ("/old?utm_source=b", "/new?utm_source=b", 4),
        ("/tag", "/tag?utm_source=none", 5),
        ("/tag?utm_source=none", "", 6),
    ] {
        let answer = site.send(&format!("GET {target}"), "").await;
        assert_eq!((answer.header("location"), site.calls()), (location, calls), "{target}");
    }
}

async fn a_head_with_credentials_stays_a_head(store: Store) {
    for (ignored, lines) in [(false, "cookie: a=1"), (false, "authorization: a"), (true, "authorization: a")]
    {
        let site =
            store.site_with(|it| it.ignore_credentials(ignored), |call: &Call| call.versioned("")).await;
        site.send("HEAD /", lines).await;
        assert_eq!(site.fleet.origin.called(1).await.head.method, "HEAD", "{lines}");
    }
}

on_both_stores!(
    access_that_is_granted_to_one_origin_goes_to_no_other,
    a_redirect_for_an_ignored_parameter_serves_only_the_same_query,
    a_head_with_credentials_stays_a_head,
    callers_with_credentials_get_their_own_pages,
    members_and_guests_do_not_wait_for_each_other,
    public_responses_are_shared_despite_credentials,
    unshareable_responses_reach_one_caller,
    a_members_error_page_is_not_shared,
    a_members_refresh_does_not_replace_a_public_page,
    a_member_never_gets_the_guests_stale_page,
    a_members_page_that_is_never_fresh_is_not_shared,
    a_members_304_renews_a_public_page_without_their_headers,
    a_members_early_refresh_does_not_replace_a_public_page,
    only_identity_cookies_count_once_named,
    every_cookie_counts_if_the_names_are_mistyped,
    credentials_can_be_ignored,
    bypassed_requests_neither_read_nor_write_the_cache,
);
