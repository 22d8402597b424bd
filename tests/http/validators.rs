//! Conditional requests from clients, and the cache's own.

use tower_stampede::Outcome;

use crate::message::{reply, texts};
use crate::support::{Call, Reply, Store, on_both_stores};

const CHANGED: &str = "Mon, 01 Jan 2001 00:00:00 GMT";

/// The first response is stale on arrival. A request with its tag gets a 304 with `renewal`.
fn renewable(call: &Call, renewal: &str) -> Reply {
    match (call.number, call.header("if-none-match")) {
        (1, _) => call.versioned("etag: \"a\"\ncache-control: max-age=60\nage: 90\nx-kept: 1\nx-updated: 1"),
        (_, "\"a\"") => reply(304, renewal, ""),
        _ => call.versioned("etag: \"b\""),
    }
}

async fn conditions_are_answered_from_the_cache(store: Store) {
    let site =
        store.site(|call: &Call| call.versioned(&format!("etag: \"a\"\nlast-modified: {CHANGED}"))).await;
    site.get("").await;
    for (lines, expected) in [
        ("if-none-match: \"x\", W/\"a\"", (304, "")),
        ("if-none-match: \"x\"", (200, "v1")),
        (&format!("if-modified-since: {CHANGED}"), (304, "")),
        ("if-modified-since: Sat, 01 Jan 2000 00:00:00 GMT", (200, "v1")),
    ] {
        let hit = site.get(lines).await;
        assert_eq!((hit.gist(), hit.header("etag")), (expected, "\"a\""), "{lines}");
    }
    assert_eq!(site.calls(), 1);
}

async fn a_conditional_leader_fills_for_everyone(store: Store) {
    let script = |call: &Call| match call.header("if-none-match") {
        "" => call.versioned("etag: \"a\""),
        _ => reply(304, "etag: \"a\"", ""),
    };
    let site = store.site(script).await;
    let answers =
        site.herd(["if-none-match: \"a\"", "", "if-none-match: \"a\"", "if-none-match: \"x\""]).await;
    let gists = Vec::from_iter(answers.iter().map(|answer| answer.gist()));
    assert_eq!(gists, [(304, ""), (200, "v1"), (304, ""), (200, "v1")]);
    assert_eq!((site.get("").await.page(), site.calls()), ("v1", 1));
}

async fn one_conditional_request_renews_an_entry_for_the_fleet(store: Store) {
    let site = store.site(|call: &Call| renewable(call, "x-updated: 2\ncontent-length: 0")).await;
    site.get("").await;
    for answer in site.herd(["", "if-none-match: \"x\"", "", ""]).await {
        assert_eq!(answer.gist(), (200, "v1"));
        assert_eq!(
            ["x-kept", "x-updated", "content-length"].map(|name| answer.header(name)),
            ["1", "2", "2"]
        );
    }
    assert_eq!((site.get("").await.outcome(), site.calls()), (Outcome::Hit, 2));
}

async fn no_cache_is_renewed_on_every_use(store: Store) {
    let script = |call: &Call| match call.header("if-modified-since") {
        CHANGED => reply(304, "", ""),
        _ => call.versioned(&format!("cache-control: no-cache\nlast-modified: {CHANGED}")),
    };
    let site = store.site(script).await;
    for calls in 1..=4 {
        assert_eq!((site.get("").await.gist(), site.calls()), ((200, "v1"), calls));
    }
}

async fn no_cache_does_not_go_to_waiters_that_came_after_its_fetch_began(store: Store) {
    let site = store.site(|call: &Call| call.versioned("cache-control: no-cache\netag: \"a\"")).await;
    let answers = site.herd([""; 4]).await;
    assert_eq!(answers[0].page(), "v1");
    assert!(!texts(&answers[1..]).contains(&"v1"), "{answers:?}");
}

async fn a_changed_response_replaces_the_entry(store: Store) {
    let script = |call: &Call| if call.number == 1 { renewable(call, "") } else { call.versioned("") };
    let site = store.site(script).await;
    site.get("").await;
    assert_eq!(texts(&site.herd([""; 3]).await), ["v2"; 3]);
    assert_eq!(site.get("if-none-match: \"a\"").await.gist(), (200, "v2"));
}

async fn a_cookie_on_a_304_reaches_one_caller(store: Store) {
    let script = |call: &Call| {
        let cookie = format!("set-cookie: s={}", call.header("x-caller"));
        let is_own_call = call.number > 1 && call.header("if-none-match").is_empty();
        if is_own_call { reply(200, &cookie, "own") } else { renewable(call, &cookie) }
    };
    let site = store.site(script).await;
    site.get("").await;
    let answers = site.herd(["x-caller: a", "x-caller: b", "x-caller: c"]).await;
    assert_eq!((answers[0].gist(), answers[0].header("set-cookie")), ((200, "own"), "s=a"));
    for other in answers.iter().skip(1).chain([&site.get("x-caller: d").await]) {
        assert_eq!(other.gist().0, 200);
        assert_ne!(other.header("set-cookie"), "s=a");
    }
}

async fn a_private_page_still_gets_its_304(store: Store) {
    let script = |call: &Call| match call.header("if-none-match") {
        "\"a\"" => reply(304, "etag: \"a\"\ncache-control: private", ""),
        _ => reply(200, "etag: \"a\"\ncache-control: private", "mine"),
    };
    let site = store.site(script).await;
    for _ in 0..3 {
        assert_eq!(site.get("if-none-match: \"a\"").await.gist(), (304, ""));
    }
    assert_eq!(site.get("").await.gist(), (200, "mine"));
}

async fn a_304_for_another_strong_tag_renews_nothing(store: Store) {
    let script = |call: &Call| match call.header("if-none-match") {
        "" => call.versioned(&format!("etag: \"{}\"", call.number)),
        _ => reply(304, "etag: \"other\"", ""),
    };
    let site = store.site(script).await;
    site.get("").await;
    site.fleet.purge(tower_stampede::Purge::all().soft()).await;
    assert_eq!(crate::message::texts(&site.herd([""; 4]).await), ["v3"; 4]);
    assert_eq!(site.calls(), 3);
}

async fn a_rollback_reaches_visitors_although_the_origin_says_304(store: Store) {
    for (new, old) in [
        ("last-modified: Tue, 02 Jan 2001 00:00:00 GMT", "last-modified: Mon, 01 Jan 2001 00:00:00 GMT"),
        ("etag: W/\"new\"", "etag: W/\"old\""),
    ] {
        let script = move |call: &Call| match [call.header("if-none-match"), call.header("if-modified-since")]
        {
            _ if call.number == 1 => reply(200, new, "new"),
            ["", ""] => reply(200, old, "old"),
            _ => reply(304, old, ""),
        };
        let site = store.site(script).await;
        site.get("").await;
        site.fleet.purge(tower_stampede::Purge::all().soft()).await;
        assert_eq!(texts(&site.herd([""; 3]).await), ["old"; 3], "{old}");
    }
}

on_both_stores!(
    a_rollback_reaches_visitors_although_the_origin_says_304,
    a_304_for_another_strong_tag_renews_nothing,
    conditions_are_answered_from_the_cache,
    a_conditional_leader_fills_for_everyone,
    one_conditional_request_renews_an_entry_for_the_fleet,
    no_cache_is_renewed_on_every_use,
    no_cache_does_not_go_to_waiters_that_came_after_its_fetch_began,
    a_changed_response_replaces_the_entry,
    a_cookie_on_a_304_reaches_one_caller,
    a_private_page_still_gets_its_304,
);
