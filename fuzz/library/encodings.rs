//! `Accept-Encoding`: the variant that it selects, and the coding that is asked of the origin for it.

use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue};

use super::input::{self, mentions};
use crate::http::rules::codings::{self, Codings};
use crate::http::rules::vary;

pub fn check(input: &[u8]) {
    let headers = input::headers(input);
    let chosen = coding(&headers);
    if let Some(chosen) = &chosen {
        for name in chosen.to_str().unwrap().split(", ") {
            assert!(mentions(input, name) || mentions(input, "*"), "it was not offered");
        }
        assert_eq!(coding(&accepting(chosen.as_bytes())).as_ref(), Some(chosen));
    }

    let lines: Vec<_> = headers.get_all(ACCEPT_ENCODING).iter().map(HeaderValue::as_bytes).collect();
    for line in &lines {
        let this = accepting(line);
        let first = accepting(lines[0]);
        if variant(&this) == variant(&first) {
            assert_eq!(
                coding(&this),
                coding(&first),
                "one variant serves clients that accept different codings"
            );
        }
        assert_eq!(coding(&accepting(&line.to_ascii_uppercase())), coding(&this), "letter case matters");
    }

    let mut refusing = headers.clone();
    refusing.append(ACCEPT_ENCODING, HeaderValue::from_static("br;q=0"));
    assert!(coding(&refusing).is_none_or(|coding| !coding.as_bytes().starts_with(b"br")));
}

fn accepting(line: &[u8]) -> HeaderMap {
    HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_bytes(line).unwrap())])
}

fn coding(headers: &HeaderMap) -> Option<HeaderValue> {
    let mut listed = Codings::default();
    for name in ["br", "gzip"] {
        listed.add(HeaderValue::from_static(name));
    }
    let reduced = listed.reduce(headers);
    let mut headers = headers.clone();
    codings::ask_for(&mut headers, reduced);
    listed.expand(&mut headers);
    headers.remove(ACCEPT_ENCODING)
}

fn variant(headers: &HeaderMap) -> Vec<u8> {
    let mut value = Vec::new();
    vary::write_value(&ACCEPT_ENCODING, headers, &mut value);
    value
}
