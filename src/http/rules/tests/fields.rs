use super::headers;
use crate::common::hop_by_hop;
use crate::http::rules::fields::content_length;
use crate::http::rules::response::ResponseRules;

#[test]
fn hop_by_hop_fields_go_and_the_rest_stay() {
    let kept = "trailer: x-sum\nlink: a\nlink: b\nx-name: caf\u{e9}";
    let mut all = headers(&format!(
        "connection: close, X-Hop, not a name\nconnection: x-other\nx-hop: 1\nx-hop: 2\nx-other: 1\n\
         keep-alive: timeout=5\nproxy-authenticate: a\nproxy-authentication-info: a\nproxy-authorization: a\n\
         proxy-connection: close\nte: trailers\ntransfer-encoding: chunked\nupgrade: h2c\nhttp2-settings: a\n\
         {kept}"
    ));
    hop_by_hop::strip(&mut all);
    assert_eq!(all, headers(kept));
}

#[test]
fn quotes_hide_no_name_in_connection() {
    let mut all = headers("connection: \"a, x-hop, b\"\nx-hop: 1\nx-end: 1");
    hop_by_hop::strip(&mut all);
    assert_eq!(all, headers("x-end: 1"));
}

#[test]
fn a_length_counts_only_if_it_is_unambiguous() {
    for (value, expected) in [
        ("0", Some(0)),
        (" 042 ", Some(42)),
        ("42, 42\ncontent-length: 42", Some(42)),
        ("42\ncontent-length: 43", None),
        ("+42", None),
        ("", None),
    ] {
        assert_eq!(content_length(&headers(&format!("content-length: {value}"))), expected, "{value}");
    }
}

#[test]
fn tags_split_at_spaces_commas_and_lines() {
    let response = headers("surrogate-key:  a\tB, c,,\nsurrogate-key: caf\u{e9}");
    assert_eq!(
        Vec::from_iter(ResponseRules::default().tags(&response)),
        ["a", "B", "c", "caf\u{e9}"].map(str::as_bytes)
    );
}
