//! The cookies of a request (RFC 6265 4.2), as lenient servers read them.

use http::header::{COOKIE, HeaderMap};

use super::{pattern, syntax};

/// Each `name=value`, over all lines.
pub(crate) fn pairs(request: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    request.get_all(COOKIE).into_iter().flat_map(|line| pairs_in(line.as_bytes()))
}

pub(crate) fn pairs_in(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| *byte == b';').map(<[u8]>::trim_ascii).filter(|pair| !pair.is_empty())
}

pub(crate) fn name(pair: &[u8]) -> &[u8] {
    syntax::cut(pair, b'=').0.trim_ascii()
}

/// The name, unless it may be a value: a token with no name has no `=`, or only those of its padding.
pub(crate) fn safe_name(pair: &[u8]) -> Option<&[u8]> {
    let (name, value) = syntax::cut(pair, b'=');
    let has_value = value?.iter().any(|byte| *byte != b'=');
    Some(name.trim_ascii()).filter(|name| has_value && !name.iter().any(|byte| b" \t\"".contains(byte)))
}

/// The further names that a server which also splits at commas finds in a pair.
pub(super) fn inner_names(pair: &[u8]) -> impl Iterator<Item = &[u8]> {
    let own = safe_name(pair);
    pair.split(|byte| *byte == b',').filter_map(safe_name).filter(move |name| Some(*name) != own)
}

/// Whether any server could find one of these cookies in the text.
///
/// Lenient parsers also split at commas and spaces, and trim Unicode spaces from a name. To see a cookie that is
/// not there costs a fill; to miss one gives a page to the wrong visitor.
pub(crate) fn may_hold(patterns: &[String], text: &[u8]) -> bool {
    text.split(|byte| b";, \t\"".contains(byte)).any(|cookie| may_be_one_of(patterns, name(cookie)))
}

pub(crate) fn may_be_one_of(patterns: &[String], name: &[u8]) -> bool {
    !patterns.is_empty() && (!name.is_ascii() || pattern::may_be_listed(patterns, name))
}

/// The pairs that may hold one of these cookies, sorted by name. Repeats of a name keep their order.
pub(crate) fn chosen<'a>(patterns: &[String], request: &'a HeaderMap) -> Vec<&'a [u8]> {
    let mut chosen: Vec<_> = pairs(request).filter(|pair| may_hold(patterns, pair)).collect();
    chosen.sort_by_key(|pair| name(pair));
    chosen
}
