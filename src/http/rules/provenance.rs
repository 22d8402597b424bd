//! What a layer let pass when it shared a response, so that a stricter one can refuse it.
//!
//! Settings change while entries stay. An entry therefore keeps the names, and never the values, of all
//! that its request had and its key left out.

use std::collections::BTreeSet;

use http::header::{COOKIE, HeaderMap};

use super::credentials::{self, Credentials};
use super::query::QueryFilter;
use crate::model::entry::Provenance;

// Each line starts with one of these. They are part of the stored format.
const HEADER: u8 = b'h';
const COOKIE_NAME: u8 = b'c';
const PARAMETER: u8 = b'q';

/// `headers` are the request's, unless its credentials could not matter under any setting.
pub(crate) fn of<'a>(
    headers: Option<&'a HeaderMap>,
    ignored_parameters: impl Iterator<Item = &'a [u8]>,
    revalidated: Option<&'a Provenance>,
) -> Provenance {
    let mut lines: BTreeSet<_> = revalidated.into_iter().flat_map(read).collect();
    lines.extend(ignored_parameters.map(|name| (PARAMETER, name)));
    if let Some(headers) = headers {
        lines.extend(headers.keys().map(|name| (HEADER, name.as_ref())));
        let cookies = headers.get_all(COOKIE).iter().flat_map(credentials::cookie_names);
        lines.extend(cookies.map(|name| (COOKIE_NAME, name)));
    }
    let mut text = Vec::new();
    for (kind, name) in lines {
        text.extend([&[kind], name, b"\n"].into_iter().flatten());
    }
    Provenance(text.into_boxed_slice().into())
}

/// Whether the request had a header or a cookie that these settings count as a credential.
pub(crate) fn had_credentials(provenance: &Provenance, credentials: &Credentials) -> bool {
    let had_cookie = || read(provenance).any(|line| line == (HEADER, COOKIE.as_ref()));
    had_named_credentials(provenance, credentials) || (credentials.cookies.is_empty() && had_cookie())
}

/// The same, leaving out cookies that count only because none is named.
pub(crate) fn had_named_credentials(provenance: &Provenance, credentials: &Credentials) -> bool {
    read(provenance).any(|(kind, name)| match kind {
        HEADER => credentials.counts_header(name),
        COOKIE_NAME => credentials.is_identity_cookie(name),
        _ => false,
    })
}

/// Whether the key left out a parameter that this filter keeps.
pub(crate) fn ignored_too_much(provenance: &Provenance, filter: &QueryFilter) -> bool {
    read(provenance).any(|(kind, name)| kind == PARAMETER && filter.keeps_name(name))
}

fn read(provenance: &Provenance) -> impl Iterator<Item = (u8, &[u8])> {
    provenance
        .0
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.split_first())
        .map(|(kind, name)| (*kind, name))
}
