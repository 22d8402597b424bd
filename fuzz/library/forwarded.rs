//! `Forwarded`. A host or scheme that an origin could read there must be among the claims, which are in the key.

use http::header::FORWARDED;

use super::input;
use crate::http::rules::forwarded::{self, Claim};

pub fn check(input: &[u8]) {
    let headers = input::headers(input);
    let claimed: Vec<_> = forwarded::claims(&headers)
        .filter_map(|claim| match claim {
            Claim::Hop => None,
            Claim::Host(text) | Claim::Proto(text) | Claim::Ambiguous(text) => Some(text),
        })
        .collect();

    // As an origin reads it that pays no heed to quotes.
    let lines = headers.get_all(FORWARDED).into_iter();
    for parameter in lines.flat_map(|line| line.as_bytes().split(|byte| b",;".contains(byte))) {
        let mut halves = parameter.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
        let (Some(name), Some(value)) = (halves.next(), halves.next()) else { continue };
        let value = value.strip_prefix(b"\"").unwrap_or(value);
        let value = value.strip_suffix(b"\"").unwrap_or(value);
        if (name.eq_ignore_ascii_case(b"host") || name.eq_ignore_ascii_case(b"proto")) && !value.is_empty() {
            let is_claimed = claimed.iter().any(|text| text.windows(value.len()).any(|part| part == value));
            assert!(is_claimed, "{} is not in the key", parameter.escape_ascii());
        }
    }
}
