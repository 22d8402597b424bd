//! What a layer let pass when it shared a response, so that a stricter one can refuse it.
//!
//! Settings change while entries stay. An entry therefore keeps the names, and never the values, of all
//! that its request had and its key left out, and of the response headers that were overruled.

use http::header::{COOKIE, HeaderMap, HeaderName, VARY};
use http::response::Parts;

use super::cookies;
use super::credentials::Credentials;
use super::query::QueryFilter;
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

/// Whether the request had a header or a cookie that these settings count as a credential.
pub(crate) fn had_credentials(provenance: &Provenance, credentials: &Credentials) -> bool {
    read(provenance).any(|line| {
        is_named_credential(line, credentials)
            || (credentials.cookies.is_empty() && line == (HEADER, COOKIE.as_ref()))
    })
}

/// The same, leaving out cookies that count only because none is named.
pub(crate) fn had_named_credentials(provenance: &Provenance, credentials: &Credentials) -> bool {
    read(provenance).any(|line| is_named_credential(line, credentials))
}

fn is_named_credential((kind, name): (u8, &[u8]), credentials: &Credentials) -> bool {
    match kind {
        HEADER => credentials.counts_header(name),
        COOKIE_NAME | INNER_COOKIE_NAME => credentials.is_identity_cookie(name),
        _ => false,
    }
}

/// Whether the key left out a cookie that is one of these.
pub(crate) fn had_cookie_among(provenance: &Provenance, patterns: &[String]) -> bool {
    read(provenance).any(|(kind, name)| {
        matches!(kind, COOKIE_NAME | INNER_COOKIE_NAME) && cookies::may_be_one_of(patterns, name)
    })
}

/// The cookies that the app got and the key left out, named as a filter names them.
pub(crate) fn cookie_names(provenance: &Provenance) -> impl Iterator<Item = &[u8]> {
    read(provenance).filter(|(kind, _)| *kind == COOKIE_NAME).map(|(_, name)| name)
}

/// Whether the key left out a parameter that this filter keeps.
pub(crate) fn ignored_too_much(provenance: &Provenance, filter: &QueryFilter) -> bool {
    read(provenance).any(|(kind, name)| kind == PARAMETER && filter.keeps_name(name))
}

/// Whether the response was read more leniently than these rules would read it.
pub(crate) fn overruled_too_much(provenance: &Provenance, rules: &ResponseRules) -> bool {
    read(provenance).any(|(kind, name)| {
        let is_it = |listed: &HeaderName| listed.as_str().as_bytes() == name;
        match kind {
            STRIPPED => !rules.stripped.iter().any(is_it),
            IGNORED_VARY => !rules.ignored_vary.iter().any(is_it),
            LIFETIME_HEADER => !rules.lifetime_headers.iter().any(|header| is_it(&header.name())),
            _ => false,
        }
    })
}

fn read(provenance: &Provenance) -> impl Iterator<Item = (u8, &[u8])> {
    provenance
        .0
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.split_first())
        .map(|(kind, name)| (*kind, name))
}
