//! What a layer let pass when it shared a response, so that a stricter one can refuse it.
//!
//! Settings change while entries stay. An entry therefore keeps the names, and never the values, of all
//! that its request had and its key left out, and of the response headers that were overruled.

use http::header::{COOKIE, HeaderMap, HeaderName, VARY};
use http::response::Parts;

use super::cookies;
use super::credentials::Credentials;
use super::response::{ResponseRules, Stripped};
use crate::common::lists;
use crate::model::entry::Provenance;

// Each line starts with one of these. They are part of the stored format.
const HEADER: u8 = b'h';
const COOKIE_NAME: u8 = b'c';
const INNER_COOKIE_NAME: u8 = b'i';
const PARAMETER: u8 = b'q';
const STRIPPED: u8 = b's';
const IGNORED_VARY: u8 = b'v';
const LIFETIME_HEADER: u8 = b'l';

/// `request` has its headers, unless the entry is one user's.
pub(crate) fn of<'a>(
    request: Option<(&'a HeaderMap, &Credentials)>,
    is_public: bool,
    ignored_parameters: impl Iterator<Item = &'a [u8]>,
    (response, rules): (&'a Parts, &'a ResponseRules),
    revalidated: Option<&'a Provenance>,
) -> Provenance {
    let mut lines = Vec::with_capacity(32);
    lines.extend(revalidated.into_iter().flat_map(read));
    lines.extend(ignored_parameters.map(|name| (PARAMETER, name)));
    if let Some((headers, credentials)) = request {
        let unkeyed = || headers.get_all(COOKIE).iter().filter(|line| !credentials.are_all_keyed(line));
        let names = headers.keys().filter(|name| **name != COOKIE || unkeyed().next().is_some());
        // No credential keeps a public response from being shared, but a bypass or partition cookie does.
        lines.extend(names.filter(|_| !is_public).map(|name| (HEADER, name.as_ref())));
        for pair in
            cookies::pairs(headers).filter(|pair| !cookies::may_hold(&credentials.keyed_cookies, pair))
        {
            lines.extend(cookies::safe_name(pair).map(|name| (COOKIE_NAME, name)));
            lines.extend(cookies::inner_names(pair).map(|name| (INNER_COOKIE_NAME, name)));
        }
    }

    let stripped = response.extensions.get().into_iter().flat_map(|Stripped(names)| names);
    lines.extend(stripped.map(|name| (STRIPPED, name.as_ref())));
    let is_in_vary = |name: &&HeaderName| {
        lists::list(&response.headers, VARY).any(|it| it.eq_ignore_ascii_case(name.as_ref()))
    };
    lines.extend(rules.ignored_vary.iter().filter(is_in_vary).map(|name| (IGNORED_VARY, name.as_ref())));
    let stated = rules
        .lifetime_headers
        .iter()
        .map(|header| header.name())
        .filter(|name| response.headers.contains_key(name));
    let stated: Vec<_> = stated.collect();
    lines.extend(stated.iter().map(|name| (LIFETIME_HEADER, name.as_ref())));

    lines.sort_unstable();
    lines.dedup();
    let mut text = Vec::with_capacity(lines.iter().map(|(_, name)| name.len() + 2).sum());
    for (kind, name) in lines {
        text.push(kind);
        text.extend_from_slice(name);
        text.push(b'\n');
    }
    Provenance(text.into_boxed_slice().into())
}

/// One thing that was let pass, by its name.
#[derive(Clone, Copy)]
pub(crate) enum Allowance<'a> {
    Header(&'a [u8]),
    /// As a filter of cookies names it.
    Cookie(&'a [u8]),
    /// As only a lenient server would, within another cookie.
    InnerCookie(&'a [u8]),
    Parameter(&'a [u8]),
    Stripped(&'a [u8]),
    IgnoredVary(&'a [u8]),
    LifetimeHeader(&'a [u8]),
}

pub(crate) fn allowances(provenance: &Provenance) -> impl Iterator<Item = Allowance<'_>> {
    read(provenance).filter_map(|(kind, name)| match kind {
        HEADER => Some(Allowance::Header(name)),
        COOKIE_NAME => Some(Allowance::Cookie(name)),
        INNER_COOKIE_NAME => Some(Allowance::InnerCookie(name)),
        PARAMETER => Some(Allowance::Parameter(name)),
        STRIPPED => Some(Allowance::Stripped(name)),
        IGNORED_VARY => Some(Allowance::IgnoredVary(name)),
        LIFETIME_HEADER => Some(Allowance::LifetimeHeader(name)),
        _ => None,
    })
}

impl Allowance<'_> {
    pub(crate) fn is_credential(self, credentials: &Credentials) -> bool {
        let is_any_cookie = matches!(self, Self::Header(b"cookie")) && credentials.cookies.is_empty();
        is_any_cookie || self.is_named_credential(credentials)
    }

    /// The same, leaving out cookies that count only because none is named.
    pub(crate) fn is_named_credential(self, credentials: &Credentials) -> bool {
        match self {
            Self::Header(name) => credentials.counts_header(name),
            Self::Cookie(name) | Self::InnerCookie(name) => credentials.is_identity_cookie(name),
            _ => false,
        }
    }
}

fn read(provenance: &Provenance) -> impl Iterator<Item = (u8, &[u8])> {
    provenance
        .0
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.split_first())
        .map(|(kind, name)| (*kind, name))
}
