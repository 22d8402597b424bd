use std::time::{Duration, SystemTime};

use http::header::{HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode, Uri};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::vary::value;
use super::{headers, strings};
use crate::common::hop_by_hop;
use crate::http::rules::credentials::Credentials;
use crate::http::rules::request;
use crate::http::rules::selection::{self, Selection};
use crate::http::rules::{date, fields, invalidation, terms, validation, vary};
use crate::model::reason::Reason;

const NAMES: &str = "cache-control cdn-cache-control expires date age vary pragma etag last-modified range \
    if-range if-none-match if-modified-since cookie accept-encoding connection content-length location host";
const PIECES: &str = "max-age|s-maxage|=|,|;| |\"|\\|-|.|0|7|99999999999999999999|bytes=|q=|W/|*|%|//|\u{e9}|\
    Mon, 01 Jan 2035 12:00:00 GMT|Monday, |Mon Jan  1 ";

/// Headers made of bits of real syntax and stray bytes, which get further into a parser than noise does.
fn odd_headers() -> impl Strategy<Value = HeaderMap> {
    let piece = prop_oneof![
        4 => select(Vec::from_iter(PIECES.split('|').map(Vec::from))),
        1 => vec(prop_oneof![0x20..0x7f_u8, 0x80..=0xff_u8], 1..3),
    ];
    let value = vec(piece, 0..6).prop_map(|pieces| HeaderValue::from_bytes(&pieces.concat()).unwrap());
    let name = select(Vec::from_iter(NAMES.split(' ').map(HeaderName::from_static)));
    vec((name, value), 0..16).prop_map(HeaderMap::from_iter)
}

fn read(headers: &HeaderMap) -> Result<terms::Terms, Reason> {
    terms::read(StatusCode::OK, headers, SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(9111),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_headers_cause_a_panic_or_an_unbounded_time(mut one in odd_headers(), other in odd_headers()) {
        if let Ok(terms) = read(&one) {
            prop_assert!(terms.lifetime.unwrap_or_default().max(terms.age).as_secs() <= 1 << 31);
        }
        request::traits(&one, &Credentials { cookies: strings(&["a*", "b"]), ..Credentials::default() });
        one.keys().for_each(|name| vary::write_value(name, &one, &mut Vec::new()));
        selection::select(&Method::GET, &one, StatusCode::OK, &other, 5);
        invalidation::changed_targets(&Uri::from_static("/a"), &invalidation::hosts(&Uri::from_static("/a"), &one), StatusCode::OK, &other);
        validation::renewed_with_credentials(&one, &other, SystemTime::UNIX_EPOCH);
        fields::content_length(&one);
        hop_by_hop::strip(&mut one);
    }

    #[test]
    fn nothing_before_private_hides_it(before in "[a-z0-9=,; \"\\\\\u{e9}]{0,24}", private in "(?i-u)private") {
        let response = headers(&format!("cache-control: {before}, {private}"));
        prop_assert_eq!(read(&response), Err(Reason::Private));
    }

    #[test]
    fn case_quotes_and_spaces_do_not_change_a_lifetime(
        (name, quote, space) in ("(?i-u)max-age", "\"?", "[ \t]{0,2}"),
        seconds in 0..1_u64 << 32,
    ) {
        let response = headers(&format!("cache-control: x,{space}{name}={quote}{seconds}{quote}{space},y"));
        prop_assert_eq!(read(&response).unwrap().lifetime, Some(Duration::from_secs(seconds.min(1 << 31))));
    }

    #[test]
    fn a_date_survives_a_change_of_case(seconds in 0..253_402_300_800_u64) {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let text = httpdate::fmt_http_date(time);
        for spelling in [text.to_lowercase(), text.to_uppercase(), text] {
            prop_assert_eq!(date::parse(spelling.as_bytes()), Some(time));
        }
    }

    #[test]
    fn a_range_is_never_empty_or_outside_the_body(range in "[0-9]{0,2}-[0-9]{0,2}", len in 0..60_u64) {
        let request = headers(&format!("range: bytes={range}"));
        if let Selection::Range(part) = selection::select(&Method::GET, &request, StatusCode::OK, &request, len) {
            prop_assert!(part.start < part.end && part.end <= len);
        }
    }

    #[test]
    fn values_without_spaces_agree_only_if_equal(one in "[aA,\"]{0,3}", other in "[aA,\"]{0,3}") {
        prop_assert_eq!(value("x-any", &[&one]) == value("x-any", &[&other]), one == other);
    }

    #[test]
    fn codings_agree_only_if_they_are_the_same_set(
        [one, other] in prop::array::uniform2(vec(select(vec!["gzip", "br", "br;q=0"]), 1..4)),
    ) {
        let same_set = one.iter().all(|c| other.contains(c)) && other.iter().all(|c| one.contains(c));
        let respelled = other.join(" , ").to_uppercase();
        prop_assert_eq!(value("accept-encoding", &one) == value("accept-encoding", &[&respelled]), same_set);
    }
}
