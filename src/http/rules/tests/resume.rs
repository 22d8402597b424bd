//! Which second response can finish a first one.

use http::StatusCode;

use super::headers;
use crate::http::rules::resume::Join::{Continues, Repeats};
use crate::http::rules::resume::{Begun, Join, Span, has_other_parts};

type Head = (u16, &'static str);

const NAMED: Head = (200, "content-length: 100\netag: \"a\"");
const RENAMED: Head = (200, "content-length: 100\netag: \"b\"");
const UNNAMED: Head = (200, "content-length: 100");
const PART: Head = (206, "content-range: bytes 20-59/100\netag: \"a\"");
const UNNAMED_PART: Head = (206, "content-range: bytes 20-59/100");

const FROM_THE_START: Option<Join> = Some(Repeats { after: 0 });

fn begun((status, lines): Head, sent: u64) -> Begun {
    let status = StatusCode::from_u16(status).unwrap();
    let span = Span::of(status, &headers(lines)).unwrap();
    Begun { status, span, headers: headers(lines), sent, has_other_parts: span.start > 0 }
}

fn join(first: Head, sent: u64, (status, lines): Head) -> Option<Join> {
    begun(first, sent).join(StatusCode::from_u16(status).unwrap(), &headers(lines))
}

#[test]
fn only_one_strong_validator_joins_bodies_unseen() {
    for (first, second, expected) in [
        (NAMED, "content-range: bytes 10-99/100\netag: \"a\"", Some(Continues)),
        (PART, "content-range: bytes 30-59/100\netag: \"a\"", Some(Continues)),
        (NAMED, "content-range: bytes 10-99/100\netag: \"b\"", None),
        (NAMED, "content-range: bytes 11-99/100\netag: \"a\"", None),
        (NAMED, "content-range: bytes 10-98/100\netag: \"a\"", None),
        (NAMED, "content-range: bytes 10-100/101\netag: \"a\"", None),
        (UNNAMED, "content-range: bytes 10-99/100", None),
        ((200, "content-length: 100\netag: W/\"a\""), "content-range: bytes 10-99/100\netag: W/\"a\"", None),
    ] {
        assert_eq!(join(first, 10, (206, second)), expected, "{first:?} {second}");
    }
}

#[test]
fn any_other_body_must_repeat_what_was_sent() {
    for (first, sent, second, expected) in [
        (UNNAMED, 10, UNNAMED, FROM_THE_START),
        (UNNAMED, 0, UNNAMED, FROM_THE_START),
        (UNNAMED, 10, (200, ""), FROM_THE_START),
        ((200, ""), 10, UNNAMED, FROM_THE_START),
        (UNNAMED, 10, (200, "content-length: 101"), None),
        (UNNAMED_PART, 10, UNNAMED, Some(Repeats { after: 20 })),
        (UNNAMED_PART, 10, (200, ""), None),
        (NAMED, 10, RENAMED, FROM_THE_START),
        (NAMED, 0, RENAMED, None),
        (PART, 10, RENAMED, None),
        (PART, 10, NAMED, Some(Repeats { after: 20 })),
        (UNNAMED, 10, (200, "content-length: 100\ncontent-encoding: gzip"), None),
        ((404, ""), 10, (404, ""), FROM_THE_START),
        ((404, ""), 0, (200, ""), None),
        ((200, ""), 0, (503, ""), None),
        ((200, ""), 0, (304, ""), None),
        ((200, ""), 0, (200, "grpc-status: 14"), None),
    ] {
        assert_eq!(join(first, sent, second), expected, "{first:?} {sent} {second:?}");
    }
}

#[test]
fn a_personal_body_does_not_go_out_under_a_shared_head() {
    for (first, second, is_joined) in [
        ("", "cache-control: Private", false),
        ("", "cache-control: no-store", false),
        ("", "cdn-cache-control: private", false),
        ("", "set-cookie: session=1", false),
        ("", "vary: cookie", false),
        ("", "vary: *", false),
        ("cache-control: public", "", false),
        ("cache-control: max-age=60", "cache-control: max-age=59", true),
        ("cache-control: private", "cache-control: private", true),
        ("vary: cookie, origin", "vary: Origin", true),
        ("etag: \"a\"", "etag: \"a\"\nset-cookie: session=1", true),
    ] {
        assert_eq!(join((200, first), 10, (200, second)).is_some(), is_joined, "{first} / {second}");
    }
}

#[test]
fn the_second_request_asks_for_the_rest_or_for_what_the_first_response_has() {
    for (first, sent, expected) in [
        (NAMED, 10, "range: bytes=10-99\nif-range: \"a\""),
        (PART, 10, "range: bytes=30-59\nif-range: \"a\""),
        (PART, 0, "range: bytes=20-59"),
        (UNNAMED_PART, 10, "range: bytes=20-59"),
        (NAMED, 0, ""),
        (NAMED, 100, ""),
        (UNNAMED, 10, ""),
        ((200, "etag: \"a\""), 10, ""),
        ((404, NAMED.1), 10, ""),
    ] {
        let mut request = headers("range: bytes=20-59\nif-range: \"old\"\nif-none-match: \"old\"");
        begun(first, sent).ask_for_rest(&mut request);
        assert_eq!(request, headers(expected), "{first:?} {sent}");
    }
}

#[test]
fn a_later_range_or_a_conditional_one_shows_other_parts() {
    for (request, first, expected) in [
        ("", NAMED, false),
        ("range: bytes=0-", NAMED, false),
        ("range: bytes=0-\nif-range: \"a\"", NAMED, true),
        ("range: bytes=20-59", PART, true),
    ] {
        assert_eq!(has_other_parts(&headers(request), begun(first, 0).span), expected, "{request}");
    }
}
