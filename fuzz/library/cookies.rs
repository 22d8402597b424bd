//! `Cookie`: as a credential, as a part of the key, and under the settings that strip cookies.

use http::header::COOKIE;
use http::{HeaderMap, HeaderValue};

use super::input;
use crate::http::rules::credentials::{Credential, Credentials};
use crate::http::rules::rewrite::Rewrites;
use crate::http::rules::{cookies, request, vary};

pub fn check(input: &[u8]) {
    let lines = input::headers(input).get_all(COOKIE).iter().cloned().collect::<Vec<_>>();
    let headers: HeaderMap = lines.iter().map(|line| (COOKIE, line.clone())).collect();
    let joined = lines.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]);

    no_server_finds_a_session_that_we_miss(&headers, &joined);
    stripping_takes_the_named_and_no_other(&headers);
    assert!(cookies::pairs(&headers).filter_map(cookies::safe_name).all(|name| !name.contains(&b'=')));

    // HTTP/2 may send them on several lines, and HTTP/1.1 on one.
    if lines.iter().all(|line| !line.is_empty()) && !lines.is_empty() {
        let one_line = HeaderMap::from_iter([(COOKIE, HeaderValue::from_bytes(&joined).unwrap())]);
        assert_eq!(variant(&headers), variant(&one_line));
    }
}

fn no_server_finds_a_session_that_we_miss(headers: &HeaderMap, line: &[u8]) {
    let names = vec!["session".to_owned(), "user_*".to_owned()];
    let is_session = |pair: &[u8]| {
        let name = pair.split(|byte| *byte == b'=').next().unwrap_or_default().trim_ascii();
        let name = percent_encoding::percent_decode(name).collect::<Vec<_>>().to_ascii_lowercase();
        name == b"session" || name.starts_with(b"session[") || name.starts_with(b"user_")
    };
    let ways_to_split: [&[u8]; 3] = [b";", b";,", b"; \t"];
    if ways_to_split.iter().any(|separators| line.split(|byte| separators.contains(byte)).any(is_session)) {
        assert!(!cookies::chosen(&names, headers).is_empty(), "it is not in the key");
        let credentials = Credentials { cookies: names, ..Credentials::default() };
        assert_eq!(request::traits(headers, &credentials).credential, Credential::IdentityCookie);
    }
}

fn stripping_takes_the_named_and_no_other(headers: &HeaderMap) {
    let rewrites = Rewrites { stripped_cookies: vec!["track*".to_owned()], ..Rewrites::default() };
    let mut stripped = headers.clone();
    rewrites.apply_to_cookies(&mut stripped, [&[]; 3]);

    let is_named = |pair: &&[u8]| {
        let start: Vec<_> = percent_encoding::percent_decode(pair).take(5).collect();
        start.eq_ignore_ascii_case(b"track")
    };
    assert!(cookies::pairs(&stripped).eq(cookies::pairs(headers).filter(|pair| !is_named(pair))));
}

fn variant(headers: &HeaderMap) -> Vec<u8> {
    let mut value = Vec::new();
    vary::write_value(&COOKIE, headers, &mut value);
    value
}
