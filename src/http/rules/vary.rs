//! Which request headers select a response, and when two requests agree on them (RFC 9111 4.1).

use std::cmp::Reverse;

use http::StatusCode;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_LANGUAGE, ACCESS_CONTROL_ALLOW_ORIGIN, CONTENT_ENCODING, HeaderMap, HeaderName,
    HeaderValue, LOCATION, ORIGIN, VARY,
};
use smallvec::SmallVec;

use super::query::QueryFilter;
use super::syntax;
use crate::common::lists;
use crate::model::reason::Reason;

const MAX_NAMES: usize = 32;

/// Not a header: among the names that a response varies by, it stands for the query as sent.
pub(crate) static WHOLE_QUERY: HeaderName = HeaderName::from_static("stampede-query");

/// Nor is this: it stands for whether the request has any cookie.
pub(crate) static HAS_COOKIE: HeaderName = HeaderName::from_static("stampede-has-cookie");

// A value starts with its form, so that two forms never give the same bytes. An absent one has no bytes.
const VERBATIM: u8 = 1;
const LIST: u8 = 2;
const PREFERENCES: u8 = 3;

/// A choice, and its weight in thousandths.
type Preference<'a> = (&'a [u8], u16);

/// The names in a response's `Vary` and those that it implies, sorted and without repeats.
pub(crate) fn names(response: &HeaderMap, ignored: &[HeaderName]) -> Result<Vec<HeaderName>, Reason> {
    // An origin that compresses and forgets `Vary` would have us send gzip to clients that cannot read it.
    let mut names = Vec::from_iter(response.contains_key(CONTENT_ENCODING).then_some(ACCEPT_ENCODING));
    // One that echoes `Origin` and forgets it would have us grant one site's access to another.
    if lists::list(response, ACCESS_CONTROL_ALLOW_ORIGIN).any(|allowed| allowed != b"*") {
        add(&mut names, ORIGIN);
    }
    for member in lists::list(response, VARY) {
        let name = HeaderName::from_bytes(member).ok().filter(|name| name != "*").ok_or(Reason::Vary)?;
        if !ignored.contains(&name) {
            add(&mut names, name);
        }
        if names.len() > MAX_NAMES {
            return Err(Reason::Vary);
        }
    }
    Ok(names)
}

pub(crate) fn add(names: &mut Vec<HeaderName>, name: HeaderName) {
    if let Err(place) = names.binary_search_by(|known| known.as_str().cmp(name.as_str())) {
        names.insert(place, name);
    }
}

/// Whether a redirect may add, remove or carry a parameter that the key leaves out. Under that key it
/// would lead to itself, or hand one visitor's parameter to the rest.
pub(crate) fn redirects_by_query(
    status: StatusCode,
    response: &HeaderMap,
    query: Option<&str>,
    filter: &QueryFilter,
) -> bool {
    let location = response.get(LOCATION).map(|location| String::from_utf8_lossy(location.as_bytes()));
    let new_query =
        location.as_deref().and_then(|location| Some(location.split('#').next()?.split_once('?')?.1));
    status.is_redirection() && filter.ignored(query).chain(filter.ignored(new_query)).next().is_some()
}

/// Appends a request's value for `name`, in a form that is equal for spellings with the same meaning.
///
/// The bytes are not self-delimiting: the caller prefixes their length.
pub(crate) fn write_value(name: &HeaderName, request: &HeaderMap, out: &mut impl Extend<u8>) {
    let lines = request.get_all(name).into_iter().map(|line| line.as_bytes().trim_ascii());
    match name.as_str() {
        // These are not lists, so a space beside a comma may matter.
        "authorization" | "proxy-authorization" | "x-api-key" | "user-agent" | "referer" | "origin" => {
            write_joined(VERBATIM, lines, b"\n", out);
        }
        // HTTP/2 may send each cookie on its own line (RFC 9113 8.2.3).
        "cookie" => write_joined(VERBATIM, lines, b"; ", out),
        _ => match preferences(name, request) {
            Some(sorted) => {
                out.extend([PREFERENCES]);
                for (choice, weight) in sorted {
                    out.extend(lowercase(choice).chain([b';']).chain(weight.to_be_bytes()));
                }
            }
            None => write_joined(LIST, lines.flat_map(|line| lists::split(line, b",")), b",", out),
        },
    }
}

fn write_joined<'a>(
    form: u8,
    pieces: impl Iterator<Item = &'a [u8]>,
    joint: &[u8],
    out: &mut impl Extend<u8>,
) {
    for (index, piece) in pieces.enumerate() {
        let before = if index == 0 { &[form] } else { joint };
        out.extend(before.iter().copied());
        out.extend(piece.iter().copied());
    }
}

/// A list of weighted choices in a fixed order (RFC 9110 12.4.2). None if empty, malformed or another field.
fn preferences<'a>(name: &HeaderName, request: &'a HeaderMap) -> Option<SmallVec<[Preference<'a>; 16]>> {
    if name != ACCEPT_ENCODING && name != ACCEPT_LANGUAGE {
        return None;
    }
    let mut all: SmallVec<[Preference<'a>; 16]> =
        lists::list(request, name).map(preference).collect::<Option<_>>()?;
    if name == ACCEPT_ENCODING {
        all.sort_unstable_by(|a, b| lowercase(a.0).cmp(lowercase(b.0)).then(a.1.cmp(&b.1)));
    } else {
        // Any listed coding will do, but servers take the first of equal languages (RFC 9110 12.5.4).
        all.sort_by_key(|(_, weight)| Reverse(*weight));
    }
    all.dedup_by(|a, b| a.0.eq_ignore_ascii_case(b.0) && a.1 == b.1);
    (!all.is_empty()).then_some(all)
}

/// One bit for each coding that `Accept-Encoding` gives a weight above zero, by name or by `*` (RFC 9110 12.5.3).
pub(super) fn accepted_codings(request: &HeaderMap, codings: &[HeaderValue]) -> usize {
    let wildcard = 1 << codings.len();
    let mut named = 0;
    let mut refused = 0;
    for (choice, weight) in lists::list(request, ACCEPT_ENCODING).filter_map(preference) {
        let bit = match codings.iter().position(|coding| choice.eq_ignore_ascii_case(coding.as_bytes())) {
            Some(index) => 1 << index,
            None if choice == b"*" => wildcard,
            None => continue,
        };
        named |= bit;
        if weight == 0 {
            refused |= bit;
        }
    }
    let accepted = named & !refused;
    let by_wildcard = if accepted & wildcard == 0 { 0 } else { !named };
    (accepted | by_wildcard) & (wildcard - 1)
}

fn preference(member: &[u8]) -> Option<Preference<'_>> {
    let (choice, parameter) = syntax::cut(member, b';');
    let weight = match parameter.map(<[u8]>::trim_ascii) {
        None => 1000,
        Some([b'q' | b'Q', b'=', value @ ..]) => thousandths(value)?,
        Some(_) => return None,
    };
    Some((choice.trim_ascii(), weight))
}

fn thousandths(weight: &[u8]) -> Option<u16> {
    let (whole, fraction) = syntax::cut(weight, b'.');
    let (&[unit], fraction) = (whole, fraction.unwrap_or_default()) else { return None };
    let mut digits = [unit, b'0', b'0', b'0'];
    digits.get_mut(1..1 + fraction.len())?.copy_from_slice(fraction);
    u16::try_from(syntax::number(&digits)?).ok().filter(|weight| *weight <= 1000)
}

fn lowercase(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().map(u8::to_ascii_lowercase)
}
