//! Fields whose value is a list (RFC 9110 5.6.1). They are read as bytes, as a field need not be ASCII.

use http::header::{AsHeaderName, HeaderMap};

/// Splits a line at each separator outside a quoted string, and trims the pieces. Empty ones are kept.
///
/// A quote that is never closed is an ordinary byte, so that it cannot hide a later `private`.
pub fn split<'a>(line: &'a [u8], separators: &'static [u8]) -> impl Iterator<Item = &'a [u8]> {
    let last_closing_quote = if line.contains(&b'"') { closing_quotes(line).last().unwrap_or(0) } else { 0 };
    let mut quotes = Quotes::default();
    let mut position = 0;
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
pub fn members(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    split(line, b",").filter(|member| !member.is_empty())
}

/// The members of a list over all its lines (RFC 9110 5.3).
pub fn list(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().flat_map(|line| members(line.as_bytes()))
}

/// The members of a list that has no quoted strings, such as `Connection`. Empty ones are kept.
///
/// It splits at every comma, as the next hop may, so that quotes cannot hide a member.
pub fn tokens(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}
