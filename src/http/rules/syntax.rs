//! The grammar that many fields share (RFC 9110 5.6). It reads bytes, as a field need not be ASCII.

use http::header::{AsHeaderName, HeaderMap, HeaderValue};

/// Splits a line at each separator outside a quoted string, and trims the pieces. Empty ones are kept.
///
/// A quote that is never closed is an ordinary byte, so that it cannot hide a later `private`.
pub(super) fn split<'a>(line: &'a [u8], separators: &'static [u8]) -> impl Iterator<Item = &'a [u8]> {
    let last_closing_quote = closing_quotes(line).last().unwrap_or(0);
    let (mut quotes, mut position) = (Quotes::default(), 0);
    line.split(move |byte| {
        let quoted = quotes.step(*byte) && position < last_closing_quote;
        position += 1;
        !quoted && separators.contains(byte)
    })
    .map(<[u8]>::trim_ascii)
}

fn closing_quotes(line: &[u8]) -> impl Iterator<Item = usize> {
    let mut quotes = Quotes::default();
    line.iter().enumerate().filter_map(move |(position, byte)| {
        let was_quoted = quotes != Quotes::Outside;
        (!quotes.step(*byte) && was_quoted).then_some(position)
    })
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Quotes {
    #[default]
    Outside,
    Inside,
    Escaped,
}

impl Quotes {
    /// Takes one byte, and says whether a quoted string is open after it.
    fn step(&mut self, byte: u8) -> bool {
        *self = match (*self, byte) {
            (Self::Outside, b'"') | (Self::Escaped, _) => Self::Inside,
            (Self::Inside, b'"') => Self::Outside,
            (Self::Inside, b'\\') => Self::Escaped,
            (unchanged, _) => unchanged,
        };
        *self != Self::Outside
    }
}

/// The members of one line of a list, without the empty ones (RFC 9110 5.6.1).
pub(super) fn members(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    split(line, b",").filter(|member| !member.is_empty())
}

/// The members of a list over all its lines (RFC 9110 5.3).
pub(super) fn list(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().flat_map(|line| members(line.as_bytes()))
}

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
