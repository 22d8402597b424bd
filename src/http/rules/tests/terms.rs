use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::headers;
use crate::http::rules::terms::{self, Terms};
use crate::model::reason::Reason;

/// A response that took two seconds, and arrived at noon on Monday, 1 January 2035.
fn read(status: u16, lines: &str) -> Result<Terms, Reason> {
    let noon = SystemTime::UNIX_EPOCH + Duration::from_secs(2_051_265_600);
    terms::read(StatusCode::from_u16(status).unwrap(), &headers(lines), noon - Duration::from_secs(2), noon)
}

fn lifetime(lines: &str) -> Option<u64> {
    read(200, lines).unwrap().lifetime.map(|lifetime| lifetime.as_secs())
}

#[test]
fn cache_control_states_the_lifetime() {
    for (value, expected) in [
        ("public", None),
        ("max-age=60", Some(60)),
        (" ,, MAX-Age=60 ,\t", Some(60)),
        ("max-age=\"60\"", Some(60)),
        ("max-age=003600", Some(3600)),
        ("public; max-age=60", Some(60)),
        ("max-age=60, s-maxage=5", Some(5)),
        ("max-age=60\ncache-control: s-maxage=90", Some(90)),
        ("max-age=5, max-age=60", Some(5)),
        ("max-age=99999999999999999999999999", Some(1 << 31)),
        ("x=\"a, max-age=60, private\", max-age=5", Some(5)),
        ("x=\"a\\\", max-age=60\", max-age=5", Some(5)),
        ("x-max-age=60", None),
        ("max-age=60, no-cache", Some(0)),
        ("max-age=60, no-cache=\"a, b\"", Some(0)),
    ] {
        assert_eq!(lifetime(&format!("cache-control: {value}")), expected, "{value}");
    }
}

#[test]
fn a_malformed_lifetime_is_stale() {
    for value in ["", "=", "=-60", "=+60", "='60'", "=60.0", "=60s", "= 60", " =60", "=\"60", "=\u{666}"] {
        assert_eq!(lifetime(&format!("cache-control: max-age{value}")), Some(0), "{value}");
    }
}

#[test]
fn expires_is_read_in_every_spelling_and_case() {
    for date in [
        "Mon, 01 Jan 2035 12:01:00 GMT",
        "MON, 01 jan 2035 12:01:00 gMT",
        "Fri, 01 Jan 2035 12:01:00 GMT",
        "Monday, 01-Jan-35 12:01:00 GMT",
        "wednesday, 01-JAN-35 12:01:00 gmt",
        "Mon Jan  1 12:01:00 2035",
        "Thu Jan  1 12:01:00 2035",
    ] {
        assert_eq!(lifetime(&format!("expires: {date}")), Some(60), "{date}");
    }
    assert_eq!(lifetime("expires: Sun, 21 Nov 2286 04:46:39 GMT"), Some(1 << 31));
}

#[test]
fn a_past_or_invalid_expires_is_stale() {
    for date in [
        "",
        "0",
        "-1",
        "Mon, 01 Jan 2035 11:59:00 GMT",
        "Mon, 01 Jan 2035 13:00:00 UTC",
        "Mon, 01 Jan 35 13:00:00 GMT",
        "Mon 01 Jan 2035 13:00:00 GMT",
        "Mon, 01  Jan 2035 13:00:00 GMT",
        "Mon, 01-Jan-2035 13:00:00 GMT",
        "Mon, 01 Jan 2035 13.00.00 GMT",
        "Tue, 02 Jan 2035 1:00:00 GMT",
        "Xyz, 01 Jan 2035 13:00:00 GMT",
        "Fri, 30 Feb 2035 13:00:00 GMT",
        "Mon, 01 Jan 2035 13:00:00 GMT\nexpires: Mon, 01 Jan 2035 14:00:00 GMT",
    ] {
        assert_eq!(lifetime(&format!("expires: {date}")), Some(0), "{date}");
    }
}

#[test]
fn expires_counts_from_date_and_yields_to_max_age() {
    let with = |line| lifetime(&format!("expires: Mon, 01 Jan 2035 12:01:00 GMT\n{line}"));
    assert_eq!(with("date: Mon, 01 Jan 2035 11:59:00 GMT"), Some(120));
    assert_eq!(with("date: Mon, 01 Jan 2035 12:02:00 GMT"), Some(0));
    assert_eq!(with("date: soon"), Some(60));
    assert_eq!(with("cache-control: max-age=5"), Some(5));
}

#[test]
fn pragma_counts_only_alone() {
    assert_eq!(lifetime("pragma: No-Cache"), Some(0));
    assert_eq!(lifetime("pragma: other"), None);
    assert_eq!(lifetime("pragma: no-cache\ncache-control: max-age=60"), Some(60));
}

#[test]
fn a_valid_cdn_cache_control_replaces_the_other_fields() {
    assert_eq!(lifetime("cdn-cache-control: x, max-age=60\ncache-control: no-store, private"), Some(60));
    assert_eq!(lifetime("cdn-cache-control: public\ncdn-cache-control: max-age=60\nexpires: 0"), Some(60));
    assert_eq!(lifetime("cdn-cache-control: no-cache\ncache-control: max-age=60"), Some(0));
    assert_eq!(lifetime("cdn-cache-control: max-age=99999999999"), Some(1 << 31));
    assert_eq!(lifetime("cdn-cache-control: public\nexpires: 0"), Some(0));
    assert_eq!(lifetime("cdn-cache-control: public\ncache-control: max-age=5"), None);
    assert_eq!(lifetime("cdn-cache-control: No-Cache\ncache-control: max-age=60"), Some(0));
    for ignored in ["", "x", "max-age=60, &", "max-age=\"60\"", "max-age=-1", "max-age=6.0", "max-age =60"] {
        assert_eq!(lifetime(&format!("cdn-cache-control: {ignored}\ncache-control: max-age=5")), Some(5));
    }
}

#[test]
fn the_initial_age_is_the_larger_of_age_and_date() {
    for (lines, expected) in [
        ("", 0),
        ("age: 10", 12),
        ("age: 10, 90", 12),
        ("age: 10\nage: 90", 12),
        ("age: -10", 0),
        ("age: 10.0", 0),
        ("age: old", 0),
        ("age: 99999999999999999999999", 1 << 31),
        ("date: Mon, 01 Jan 2035 11:59:59 GMT", 0),
        ("date: Mon, 01 Jan 2035 13:00:00 GMT", 0),
        ("date: Mon, 01 Jan 2035 11:59:00 GMT\nage: 10", 59),
        ("date: Mon, 01 Jan 2035 11:59:00 GMT\nage: 90", 92),
    ] {
        assert_eq!(read(200, lines).unwrap().age.as_secs(), expected, "{lines}");
    }
}

#[test]
fn some_responses_are_never_shared() {
    for (lines, reason) in [
        ("cache-control: public, max-age=60, PRIVATE", Reason::Private),
        ("cache-control: private=\"x-user\", max-age=60", Reason::Private),
        ("cache-control: private; max-age=60", Reason::Private),
        ("cache-control: max-age=60 private", Reason::Private),
        ("cache-control: x=\"unclosed, private", Reason::Private),
        ("cache-control: x=caf\u{e9}, private", Reason::Private),
        ("cache-control: max-age=60\ncache-control: no-store", Reason::NoStore),
        ("cdn-cache-control: private=\"a\"\ncache-control: max-age=60", Reason::Private),
        ("cdn-cache-control: no-store\ncache-control: max-age=60", Reason::NoStore),
        ("cdn-cache-control: stale-if-error=60\ncache-control: private", Reason::Private),
        ("cdn-cache-control: public\ncache-control: no-store", Reason::NoStore),
        ("cdn-cache-control: Private\ncache-control: max-age=60", Reason::Private),
        ("cdn-cache-control: no-store, max-age=\"0\"", Reason::NoStore),
        ("set-cookie: a=1\ncache-control: public, max-age=60", Reason::SetCookie),
        ("vary: accept, *", Reason::Vary),
        ("vary: \nvary: *", Reason::Vary),
        ("vary: accept cookie", Reason::Vary),
        ("content-type: Text/Event-Stream ; charset=utf-8", Reason::Stream),
        ("content-type: text/event-stream+json", Reason::Stream),
        ("content-type: multipart/x-mixed-replace;boundary=a", Reason::Stream),
    ] {
        assert_eq!(read(200, lines), Err(reason), "{lines}");
    }
}

#[test]
fn any_status_may_have_a_lifetime_unless_it_answers_one_request() {
    let refusal = |status| read(status, "cache-control: max-age=60").err();
    assert_eq!([200, 299, 301, 404, 500, 599].map(refusal), [None; 6]);
    assert_eq!([103, 206, 304, 412, 416].map(refusal), [Some(Reason::Status); 5]);
    assert_eq!(refusal(101), Some(Reason::Upgrade));
}

#[test]
fn must_understand_lifts_no_store_for_known_statuses() {
    let lines = "cache-control: max-age=60, no-store, must-understand";
    assert_eq!(lifetime(lines), Some(60));
    assert_eq!(read(599, lines), Err(Reason::NoStore));
    assert_eq!(read(200, "cache-control: no-store, must-understand"), Err(Reason::NoStore));
    assert_eq!(read(599, "cache-control: max-age=60, must-understand"), Err(Reason::Status));
}

#[test]
fn directives_decide_on_credentials_and_staleness() {
    // (directives, public, keeps the origin's windows, forbids the layer's)
    for (value, public, windows, revalidate) in [
        ("max-age=60", false, true, false),
        ("public", true, true, false),
        ("s-maxage=60", true, true, true),
        ("max-age=0", false, true, true),
        ("max-age=60, must-revalidate", false, false, true),
        ("max-age=60, proxy-revalidate", false, false, true),
        ("no-cache", false, false, true),
    ] {
        let terms = read(200, &format!("cache-control: {value}, stale-while-revalidate=5, stale-if-error=9"));
        let terms = terms.unwrap();
        assert_eq!((terms.public, terms.revalidate), (public, revalidate), "{value}");
        assert_eq!(terms.stale_while_revalidate, windows.then_some(Duration::from_secs(5)), "{value}");
        assert_eq!(terms.stale_if_error, windows.then_some(Duration::from_secs(9)), "{value}");
    }
}

#[test]
fn a_response_that_is_never_reused_unasked_is_not_public() {
    for (value, public) in [
        ("public, max-age=0", false),
        ("public, no-cache, max-age=60", false),
        ("s-maxage=0, max-age=60", false),
        ("s-maxage=soon", false),
        ("s-maxage=0, stale-while-revalidate=0", false),
        ("s-maxage=0, stale-while-revalidate=60", true),
        ("public, max-age=60, must-revalidate", true),
    ] {
        assert_eq!(read(200, &format!("cache-control: {value}")).unwrap().public, public, "{value}");
    }
}

#[test]
fn vary_is_sorted_and_bounded() {
    let vary = |lines: &str| read(200, lines).map(|terms| terms.vary);
    assert_eq!(vary("vary: Origin, ,accept\nvary: ORIGIN").unwrap(), ["accept", "origin"]);
    assert_eq!(vary("vary: accept\ncontent-encoding: gzip").unwrap(), ["accept", "accept-encoding"]);
    let many = |count| (0..count).map(|n| format!("vary: x-{n}\n")).collect::<String>();
    assert_eq!(vary(&many(32)).unwrap().len(), 32);
    assert_eq!(vary(&many(33)), Err(Reason::Vary));
}
