//! `Range`, `Content-Range`, and the conditions beside them.

use http::header::RANGE;
use http::{HeaderMap, Method, StatusCode};

use super::input;
use crate::http::rules::selection::{self, Selection};
use crate::http::rules::slices;

/// The same headers serve as the request's and the response's.
pub fn check(input: &[u8]) {
    let headers = input::headers(input);
    for length in [0, 1, 1000, u64::MAX] {
        let selection = select(&headers, length);
        if let Selection::Range(part) = &selection {
            assert!(part.start < part.end && part.end <= length, "{part:?} of {length}");
            let mut status = StatusCode::OK;
            let mut response = HeaderMap::new();
            selection::shape(&selection, &mut status, &mut response, length);
            assert_eq!(slices::part(status, &response), Some((part.clone(), length)));
        }
        if let Some(expected) = plainly_asked(&headers, length).filter(|_| headers.len() == 1) {
            assert_eq!(selection, expected);
        }
    }
    if let Some((part, length)) = slices::part(StatusCode::PARTIAL_CONTENT, &headers) {
        let mut request = HeaderMap::new();
        slices::ask_for(&mut request, &part);
        assert_eq!(select(&request, length), Selection::Range(part));
    }
}

fn select(headers: &HeaderMap, length: u64) -> Selection {
    selection::select(&Method::GET, headers, StatusCode::OK, headers, length)
}

/// A second reading of RFC 9110 14.1.2, for one well-formed range of a body that is not empty.
fn plainly_asked(headers: &HeaderMap, length: u64) -> Option<Selection> {
    let number = |digits: &str| digits.parse::<u64>().ok().filter(|_| !digits.starts_with('+'));
    let end = length.checked_sub(1)?;
    let (first, last) = match headers.get(RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')? {
        ("", suffix) => (length - number(suffix)?.min(length), u64::MAX),
        (first, "") => (number(first)?, u64::MAX),
        (first, last) => (number(first)?, number(last)?),
    };
    Some(if first > last {
        Selection::Whole
    } else if first > end {
        Selection::Unsatisfiable
    } else {
        Selection::Range(first..last.min(end) + 1)
    })
}
