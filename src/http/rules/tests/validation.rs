use std::time::SystemTime;

use super::headers;
use crate::http::rules::validation::{
    ask_for_whole, ask_if_changed, confirms, names, renewed, renewed_with_credentials,
};
use crate::model::response::has_validator;

const CLIENT: &str =
    "accept: */*\nif-none-match: \"x\"\nif-modified-since: then\nrange: bytes=0-1\nif-range: \"x\"";

#[test]
fn either_validator_will_do() {
    let all = ["etag: \"a\"", "last-modified: then", "date: now"];
    assert_eq!(all.map(|lines| has_validator(&headers(lines))), [true, true, false]);
}

#[test]
fn a_fill_drops_the_clients_conditions_and_range() {
    let mut request = headers(CLIENT);
    ask_for_whole(&mut request);
    assert_eq!(request, headers("accept: */*"));
}

#[test]
fn a_renewal_sends_only_the_stored_validators() {
    for (stored, expected) in [
        ("etag: W/\"a\"", "if-none-match: W/\"a\""),
        ("last-modified: May", "if-modified-since: May"),
        ("etag: \"a\"\nlast-modified: May", "if-none-match: \"a\"\nif-modified-since: May"),
    ] {
        let mut request = headers(CLIENT);
        ask_if_changed(&mut request, &headers(stored));
        assert_eq!(request, headers(&format!("accept: */*\n{expected}")));
    }
}

#[test]
fn a_304_speaks_of_the_stored_response_only_if_their_validators_agree() {
    let old = "last-modified: Mon, 01 Jan 2001 00:00:00 GMT";
    let new = "last-modified: Tue, 02 Jan 2001 00:00:00 GMT";
    for (stored, not_modified, agree) in [
        (new, old, false),
        (old, new, false),
        (old, "last-modified: Monday, 01-Jan-01 00:00:00 GMT", true),
        ("last-modified: May", "last-modified: June", false),
        ("etag: W/\"a\"", "etag: W/\"b\"", false),
        ("etag: \"a\"", "etag: W/\"a\"", true),
        ("etag: W/\"a\"", "etag: \"a\"", true),
        (&format!("etag: \"a\"\n{old}"), &format!("etag: \"a\"\n{new}"), true),
        (&format!("etag: W/\"a\"\n{old}"), &format!("etag: W/\"a\"\n{new}"), false),
        (&format!("etag: \"a\"\n{old}"), &format!("etag: \"b\"\n{old}"), false),
    ] {
        let verdicts = [confirms, names].map(|rule| rule(&headers(stored), &headers(not_modified)));
        assert_eq!(verdicts, [agree; 2], "{stored} and {not_modified}");
    }
    assert_eq!([confirms, names].map(|rule| rule(&headers(old), &headers(""))), [true, false]);
}

#[test]
fn a_304_updates_all_but_what_describes_the_stored_bytes() {
    let body = "content-length: 5\ncontent-encoding: gzip\netag: W/\"a\"";
    for (stored, not_modified, expected) in [
        (
            "x-kept: 1\nlink: a\nlink: b",
            "link: c\nlink: d\nx-new: 1",
            "x-kept: 1\nlink: c\nlink: d\nx-new: 1",
        ),
        ("date: old\nage: 50", "", ""),
        ("date: old\nage: 50", "date: new", "date: new"),
        ("x-hop: kept", "connection: x-hop\nx-hop: 1", "x-hop: kept"),
        (body, "content-length: 0\ncontent-encoding: br\netag: \"a\"", body),
        ("vary: origin, Accept-Encoding", "vary: origin", "vary: origin\nvary: Accept-Encoding"),
        ("vary: Cookie, origin", "vary: x-new, Origin", "vary: x-new, Origin\nvary: Cookie"),
        ("vary: accept-encoding", "", "vary: accept-encoding"),
    ] {
        assert_eq!(renewed(&headers(stored), &headers(not_modified)), headers(expected), "{stored}");
    }
}

#[test]
fn a_304_to_a_user_publishes_its_fields_only_if_it_is_public_itself() {
    let (public, targeted) = ("cache-control: public", "cdn-cache-control: public, max-age=60");
    for (stored, not_modified, expected) in [
        (public, "x-user: a\ndate: new", "cache-control: public\ndate: new"),
        (targeted, "x-user: a\ncache-control: private", targeted),
        (public, "x-new: 1\ncache-control: s-maxage=5", "x-new: 1\ncache-control: s-maxage=5"),
        // These go to their own caller alone, who needs all of their fields.
        (public, "x-user: a\ncache-control: private", "x-user: a\ncache-control: private"),
        (public, "x-user: a\nset-cookie: a=1", "cache-control: public\nx-user: a\nset-cookie: a=1"),
    ] {
        let renewed =
            renewed_with_credentials(&headers(stored), &headers(not_modified), SystemTime::UNIX_EPOCH);
        assert_eq!(renewed, headers(expected), "{not_modified}");
    }
}
