//! What a message's `Content-Type` says of its body (RFC 9110 8.3).

use http::header::{CONTENT_TYPE, HeaderMap};

use super::lists;

/// Whether a value is one of `types`, with any suffix such as `+proto` and any parameters.
pub fn is_one_of(value: &[u8], types: &[&str]) -> bool {
    let bare = value.split(|byte| b";+".contains(byte)).next().unwrap_or_default().trim_ascii();
    types.iter().any(|known| bare.eq_ignore_ascii_case(known.as_bytes()))
}

/// Whether a response is a stream that may pause for long and need never end.
pub fn is_endless(response: &HeaderMap) -> bool {
    lists::list(response, CONTENT_TYPE)
        .any(|value| is_one_of(value, &["text/event-stream", "multipart/x-mixed-replace"]))
}
