//! How long a response is used, and what happens after that.

use std::time::{Duration, SystemTime};

use httpdate::fmt_http_date;
use tower_stampede::{Outcome, Strategy};

use crate::message::reply;
use crate::site::outlive_one_second;
use crate::support::{Call, Store, on_both_stores};

const MINUTE: Duration = Duration::from_secs(60);

async fn the_origins_lifetime_outranks_the_layers(store: Store) {
    let now = SystemTime::now();
    let expires = format!("date: {}\nexpires: {}", fmt_http_date(now), fmt_http_date(now + 10 * MINUTE));
    for lines in [
        "cache-control: MAX-AGE=\"600\"",
        "cache-control: max-age=5\ncache-control: s-maxage=600",
        "cache-control: max-age=900\nage: 300",
        "cache-control: no-store\ncdn-cache-control: max-age=600",
        &expires,
    ] {
        let owned = lines.to_owned();
        let site = store.site(move |call: &Call| call.versioned(&owned)).await;
        site.get("").await;
        let hit = site.get("").await;
        assert_eq!((hit.page(), hit.outcome()), ("v1", Outcome::Hit), "{lines}");
        assert!((570..=600).contains(&hit.cache.unwrap().ttl().unwrap()), "{hit:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_is_guessed_from_last_modified_only_on_request() {
    let (now, hour) = (SystemTime::now(), 60 * MINUTE);
    for (longest, unchanged_for, status, lines, ttl) in [
        (hour, 100 * MINUTE, 200, "", Some(600)),
        (hour, 1000 * hour, 200, "", Some(3600)),
        (hour, 100 * MINUTE, 301, "", Some(600)),
        (hour, 100 * MINUTE, 302, "", None),
        (hour, 100 * MINUTE, 200, "cache-control: max-age=9", Some(9)),
        (hour, 100 * MINUTE, 200, "cache-control: private", None),
        (Duration::ZERO, 100 * MINUTE, 200, "", Some(60)),
    ] {
        let lines = format!(
            "date: {}\nlast-modified: {}\n{lines}",
            fmt_http_date(now),
            fmt_http_date(now - unchanged_for)
        );
        let site = Store::Memory
            .site_with(|it| it.heuristic_ttl(longest), move |_: &Call| reply(status, &lines, ""))
            .await;
        site.get("").await;
        let left = site.get("").await.cache.unwrap().ttl();
        assert!(left <= ttl && left >= ttl.map(|ttl| ttl - 3), "{left:?} is not {ttl:?}");
    }
}

async fn a_response_that_arrives_stale_is_not_reused(store: Store) {
    for lines in [
        "cache-control: max-age=0",
        "cache-control: no-cache",
        "cache-control: max-age=60\nage: 60",
        "cache-control: max-age=60\ndate: Mon, 01 Jan 2001 00:00:00 GMT",
        "expires: 0",
        "pragma: no-cache",
        "cdn-cache-control: No-Store",
        "cdn-cache-control: stale-if-error=60\ncache-control: max-age=0",
    ] {
        let script = move |call: &Call| call.versioned(lines);
        let site = store.site_with(|layer| layer.strategy(Strategy::logical_expiry()), script).await;
        assert_eq!([site.get("").await.page(), site.get("").await.page()], ["v1", "v2"], "{lines}");
    }
}

async fn other_statuses_are_stored_only_with_a_lifetime(store: Store) {
    let script = |call: &Call| {
        let lines = if call.head.uri.query().is_some() { "cache-control: max-age=60" } else { "" };
        reply(call.head.uri.path()[1..].parse().unwrap(), lines, "")
    };
    let site = store.site(script).await;
    for status in [200, 203, 204, 404, 410, 201, 301, 302, 308, 400, 429, 500, 599] {
        for (query, stored) in [("", matches!(status, 200 | 203 | 204 | 404 | 410)), ("?marked", true)] {
            let line = format!("GET /{status}{query}");
            site.send(&line, "").await;
            let again = site.send(&line, "").await;
            assert_eq!((again.gist().0, again.outcome() == Outcome::Hit), (status, stored), "{line}");
        }
    }
}

async fn a_hit_carries_its_true_age(store: Store) {
    let site = store.site(|call: &Call| call.versioned("cache-control: max-age=600\nage: 100")).await;
    site.get("").await;
    outlive_one_second().await;
    let hit = site.get("").await;
    let (age, ttl) = (hit.header("age").parse::<i64>().unwrap(), hit.cache.unwrap().ttl().unwrap());
    assert!((101..130).contains(&age) && (599..=600).contains(&(age + ttl)), "{hit:?}");
    assert_eq!(hit.header("cache-status"), format!("stampede; hit; ttl={ttl}"));
}

async fn some_directives_forbid_the_strategys_stale_answers(store: Store) {
    let script =
        |call: &Call| call.versioned(&format!("cache-control: max-age=1, {}", call.header("x-also")));
    let site = store.site_with(|layer| layer.strategy(Strategy::logical_expiry()), script).await;
    let cases = [("must-revalidate", false), ("proxy-revalidate", false), ("s-maxage=1", false), ("x", true)];
    let get = async |also| site.send(&format!("GET /{also}"), &format!("x-also: {also}")).await;
    for (also, _) in cases {
        get(also).await;
    }
    outlive_one_second().await;
    for (also, stale) in cases {
        assert_eq!(get(also).await.outcome(), if stale { Outcome::Stale } else { Outcome::Miss }, "{also}");
    }
}

async fn the_origin_can_ask_for_stale_while_revalidate(store: Store) {
    let script = |call: &Call| match call.number {
        1 => call.versioned("cache-control: max-age=60, stale-while-revalidate=60\nage: 70"),
        _ => call.versioned(""),
    };
    let site = store.site(script).await;
    site.get("").await;
    for answer in site.herd([""; 4]).await {
        assert_eq!((answer.page(), answer.outcome()), ("v1", Outcome::Stale));
    }
    site.fleet.origin.called(2).await;
    site.settle().await;
    assert_eq!((site.get("").await.page(), site.calls()), ("v2", 2));
}

async fn stale_if_error_covers_a_failure_only_where_allowed(store: Store) {
    let script = |call: &Call| match call.header("x-directives") {
        "" => reply(503, "", "down"),
        directives => reply(200, &format!("cache-control: {directives}"), "up"),
    };
    let plain = store.site(script).await;
    let lenient = store.site_with(|layer| layer.stale_if_error(MINUTE), script).await;
    let cases = [
        (&plain, "max-age=1", "down"),
        (&plain, "max-age=1,stale-if-error=60", "up"),
        (&lenient, "max-age=1", "up"),
        (&lenient, "max-age=1,stale-if-error=0", "down"),
        (&lenient, "max-age=1,must-revalidate", "down"),
    ];
    for (site, directives, _) in cases {
        site.send(&format!("GET /{directives}"), &format!("x-directives: {directives}")).await;
    }
    outlive_one_second().await;
    for (site, directives, expected) in cases {
        assert_eq!(site.send(&format!("GET /{directives}"), "").await.page(), expected, "{directives}");
    }
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_while_a_stale_entry_covers_the_origin() {
    let script = |call: &Call| match call.number {
        1 => call.versioned("cache-control: max-age=1"),
        _ => reply(500, "", ""),
    };
    let site = Store::Memory.site_with(|layer| layer.stale_if_error(MINUTE), script).await;
    let mut retried_at = Vec::new();
    site.get("").await;
    for step in 1..=10 {
        outlive_one_second().await;
        let before = site.calls();
        assert_eq!(site.get("").await.gist(), (200, "v1"));
        retried_at.extend((site.calls() > before).then_some(step));
    }
    assert_eq!(retried_at, [1, 2, 4, 8]);
}

async fn a_clients_reload_counts_only_if_the_layer_opts_in(store: Store) {
    for (honor, expected) in [(false, ["v1", "v1", "v1", "v1"]), (true, ["v1", "v2", "v3", "v4"])] {
        let script = |call: &Call| call.versioned("");
        let site = store.site_with(|layer| layer.honor_client_no_cache(honor), script).await;
        let requests = ["", "cache-control: no-cache", "cache-control: max-age=0", "pragma: no-cache"];
        for (lines, expected) in requests.into_iter().zip(expected) {
            assert_eq!(site.get(lines).await.page(), expected, "{lines}");
        }
    }
}

on_both_stores!(
    the_origins_lifetime_outranks_the_layers,
    a_response_that_arrives_stale_is_not_reused,
    other_statuses_are_stored_only_with_a_lifetime,
    a_hit_carries_its_true_age,
    some_directives_forbid_the_strategys_stale_answers,
    the_origin_can_ask_for_stale_while_revalidate,
    stale_if_error_covers_a_failure_only_where_allowed,
    a_clients_reload_counts_only_if_the_layer_opts_in,
);
