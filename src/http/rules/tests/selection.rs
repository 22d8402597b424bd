use http::{Method, StatusCode};

use super::headers;
use crate::http::rules::selection::Selection::{self, NotModified, Range, Unsatisfiable, Whole};
use crate::http::rules::selection::{select, shape};

const EARLIER: &str = "Mon, 01 Jan 2035 10:00:00 GMT";
const CHANGED: &str = "Mon, 01 Jan 2035 11:00:00 GMT";
const SENT: &str = "Mon, 01 Jan 2035 12:00:00 GMT";

fn get_from(stored: &str, request: &str) -> Selection {
    select(&Method::GET, &headers(request), StatusCode::OK, &headers(stored), 10)
}

fn get(request: &str) -> Selection {
    get_from(&format!("etag: \"a,b\"\nlast-modified: {CHANGED}\ndate: {SENT}"), request)
}

#[test]
fn if_none_match_compares_weakly() {
    for tags in ["\"a,b\"", "W/\"a,b\"", "\"x\", \"a,b\"", "\"x\"\nif-none-match: \"a,b\"", "*"] {
        assert_eq!(get(&format!("if-none-match: {tags}")), NotModified, "{tags}");
    }
    for tags in ["\"A,B\"", "\"a\"", "a,b", "\"*\"", ""] {
        assert_eq!(get(&format!("if-none-match: {tags}")), Whole, "{tags}");
    }
    assert_eq!(get_from("etag: W/\"a\"", "if-none-match: \"a\""), NotModified);
    assert_eq!(get_from("", "if-none-match: \"a\""), Whole);
}

#[test]
fn if_modified_since_uses_last_modified_or_else_date() {
    let since = |date| format!("if-modified-since: {date}");
    assert_eq!(
        [EARLIER, CHANGED, SENT, "soon"].map(|d| get(&since(d))),
        [Whole, NotModified, NotModified, Whole]
    );
    assert_eq!([CHANGED, SENT].map(|d| get_from(&format!("date: {SENT}"), &since(d))), [Whole, NotModified]);
}

#[test]
fn tags_outrank_dates_and_conditions_outrank_ranges() {
    assert_eq!(get(&format!("if-none-match: \"x\"\nif-modified-since: {SENT}")), Whole);
    assert_eq!(get(&format!("if-none-match: \"a,b\"\nif-modified-since: {EARLIER}")), NotModified);
    assert_eq!(get("if-none-match: \"a,b\"\nrange: bytes=0-1"), NotModified);
}

#[test]
fn one_range_of_bytes_is_served() {
    for (range, expected) in [
        ("bytes=0-0", Range(0..1)),
        ("Bytes= 2-4 ,", Range(2..5)),
        ("bytes=7-", Range(7..10)),
        ("bytes=-3", Range(7..10)),
        ("bytes=-30", Range(0..10)),
        ("bytes=9-99999999999999999999999", Range(9..10)),
        ("bytes=10-", Unsatisfiable),
        ("bytes=99999999999999999999999-", Unsatisfiable),
        ("bytes=-0", Unsatisfiable),
        ("bytes=4-2", Whole),
        ("bytes=0-1,4-5", Whole),
        ("bytes=0-1\nrange: bytes=4-5", Whole),
        ("bytes=-", Whole),
        ("bytes=1", Whole),
        ("bytes=+1-2", Whole),
        ("items=0-1", Whole),
    ] {
        assert_eq!(get(&format!("range: {range}")), expected, "{range}");
    }
}

#[test]
fn if_range_needs_a_strong_match() {
    let ranged = |validator| format!("range: bytes=0-1\nif-range: {validator}");
    for validator in ["\"a,b\"", CHANGED] {
        assert_eq!(get(&ranged(validator)), Range(0..2), "{validator}");
    }
    for validator in ["\"x\"", "W/\"a,b\"", EARLIER, SENT, "", "\"a,b\"\nif-range: \"x\""] {
        assert_eq!(get(&ranged(validator)), Whole, "{validator}");
    }
    assert_eq!(get_from("etag: W/\"a\"", &ranged("W/\"a\"")), Whole);
    assert_eq!(get_from(&format!("last-modified: {SENT}\ndate: {SENT}"), &ranged(SENT)), Whole);
}

#[test]
fn head_errors_and_empty_bodies_have_no_parts() {
    let plain = |method, request, status, len| select(&method, &headers(request), status, &headers(""), len);
    assert_eq!(plain(Method::HEAD, "range: bytes=0-1", StatusCode::OK, 10), Whole);
    assert_eq!(plain(Method::GET, "range: bytes=0-1\nif-none-match: *", StatusCode::NOT_FOUND, 10), Whole);
    assert_eq!(plain(Method::GET, "range: bytes=-1", StatusCode::OK, 0), Whole);
    assert_eq!(plain(Method::GET, "range: bytes=0-", StatusCode::OK, 0), Unsatisfiable);
}

#[test]
fn each_selection_has_its_own_head() {
    let stored = "etag: \"a\"\nexpires: 0\ncontent-type: a/b\ncontent-length: 10\ncontent-digest: sum";
    let part = "etag: \"a\"\nexpires: 0\ncontent-type: a/b\ncontent-length: 3\ncontent-range: bytes 2-4/10";
    for (selection, code, expected) in [
        (Whole, 200, stored),
        (NotModified, 304, "etag: \"a\"\nexpires: 0"),
        (Range(2..5), 206, part),
        (Unsatisfiable, 416, "etag: \"a\"\ncontent-length: 0\ncontent-range: bytes */10"),
    ] {
        let (mut status, mut head) = (StatusCode::OK, headers(stored));
        shape(&selection, &mut status, &mut head, 10);
        assert_eq!((status.as_u16(), head), (code, headers(expected)));
    }
}
