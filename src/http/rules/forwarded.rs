//! The host and scheme that proxies report in `Forwarded` (RFC 7239).

use http::header::{FORWARDED, HeaderMap};

use super::syntax;
use crate::common::lists;

/// A part of the field that an origin may build links from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim<'a> {
    /// The start of one proxy's element. Servers differ on which element they believe.
    Hop,
    Host(&'a [u8]),
    Proto(&'a [u8]),
    /// A parameter in which a parser that ignores quotes could find others.
    Ambiguous(&'a [u8]),
}

/// Leaves out `for` and `by`, which differ for each client.
pub(crate) fn claims(request: &HeaderMap) -> impl Iterator<Item = Claim<'_>> {
    let elements =
        request.get_all(FORWARDED).into_iter().flat_map(|line| lists::split(line.as_bytes(), b","));
    elements.flat_map(|element| [Claim::Hop].into_iter().chain(lists::split(element, b";").filter_map(claim)))
}

fn claim(parameter: &[u8]) -> Option<Claim<'_>> {
    let (name, value) = syntax::cut(parameter, b'=');
    let value = syntax::unquoted(value.unwrap_or_default().trim_ascii());
    match name.trim_ascii() {
        _ if name.iter().chain(value).any(|byte| b",;=".contains(byte)) => Some(Claim::Ambiguous(parameter)),
        name if name.eq_ignore_ascii_case(b"host") => Some(Claim::Host(value)),
        name if name.eq_ignore_ascii_case(b"proto") => Some(Claim::Proto(value)),
        _ => None,
    }
}
