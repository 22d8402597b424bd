//! The grammar that many fields share (RFC 9110 5.6). It reads bytes, as a field need not be ASCII.

use http::header::{AsHeaderName, HeaderMap, HeaderValue};

/// The value of a field that is not a list. Lines that disagree give none.
pub(crate) fn single(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&[u8]> {
    agreed(headers.get_all(name).into_iter().map(HeaderValue::as_bytes).map(<[u8]>::trim_ascii))
}

/// The first value, if all the others equal it.
pub(super) fn agreed<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}

/// What comes before the first `separator`, and what comes after it if there is one.
pub(super) fn cut(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut halves = text.splitn(2, |byte| *byte == separator);
    (halves.next().unwrap_or_default(), halves.next())
}

/// The text without the quotes around it, if it has any.
pub(super) fn unquoted(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(text)
}

/// Reads `1*DIGIT`, with no sign or fraction. A number that is too large saturates.
pub(crate) fn number(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0_u64, |sum, byte| {
        Some(sum.saturating_mul(10).saturating_add(char::from(*byte).to_digit(10)?.into()))
    })
}
