//! What a layer let pass when it shared a response, so that a stricter one can refuse it.
//!
//! Settings change while entries stay. An entry therefore keeps the names, and never the values, of all
//! that its request had and its key left out, and of the response headers that were overruled. It also says where its
//! lifetime came from, and whether a warm-up fetched it. The lines are sorted, so a hit finds those two at the start.

use http::header::{COOKIE, HeaderMap, HeaderName, VARY};
use http::response::Parts;
use smallvec::SmallVec;

use super::cookies;
use super::credentials::Credentials;
use super::response::{ResponseRules, Stripped};
use super::verdict::Basis;
use crate::common::lists;
use crate::model::provenance::Provenance;

// Each line starts with one of these. They are part of the stored format.
const BASIS: u8 = b'a';
const WARM_UP: u8 = b'b';
const HEADER: u8 = b'h';
const COOKIE_NAME: u8 = b'c';
const INNER_COOKIE_NAME: u8 = b'i';
const PARAMETER: u8 = b'q';
const STRIPPED: u8 = b's';
const IGNORED_VARY: u8 = b'v';
const LIFETIME_HEADER: u8 = b'l';
const USER_EXTENSION: u8 = b'e';
const FORCED_STALE: u8 = b'f';
const LIFTED: u8 = b'n';
const PRIVATE: u8 = b'o';
const PARTITION: u8 = b'p';

/// The one letter that follows [`BASIS`].
const BASES: [(Basis, &[u8; 1]); 6] = [
    (Basis::Ttl, b"t"),
    (Basis::Stated, b"s"),
    (Basis::NegativeTtl, b"n"),
    (Basis::RedirectTtl, b"r"),
    (Basis::Guess, b"g"),
    (Basis::Waiters, b"w"),
];

/// What an entry records of its fill, beside the names in its request and its response.
pub(crate) struct Circumstances<'a> {
    pub(crate) basis: Basis,
    pub(crate) is_public: bool,
    /// For a warm-up and its refreshes, the names of the headers that the warm-up sent.
    pub(crate) warm_up: Option<Vec<&'a [u8]>>,
    /// The names of the partition headers, in the order of the key.
    pub(crate) partition: &'a str,
    /// The request's headers that would have made a variant, but for a setting.
    pub(crate) lifted: Vec<&'a [u8]>,
    pub(crate) had_user_extension: bool,
    pub(crate) forces_stale: bool,
    pub(crate) stores_private: bool,
}

impl<'a> Circumstances<'a> {
    fn add_to(self, lines: &mut Vec<(u8, &'a [u8])>) {
        let basis = BASES.iter().filter(|(basis, _)| *basis == self.basis);
        lines.extend(basis.map(|(_, letter)| (BASIS, &letter[..])));
        let flags = [
            (WARM_UP, self.warm_up.is_some()),
            (USER_EXTENSION, self.had_user_extension),
            (FORCED_STALE, self.forces_stale),
            (PRIVATE, self.stores_private),
        ];
        lines.extend(flags.into_iter().filter(|(_, holds)| *holds).map(|(kind, _)| (kind, &[][..])));
        lines.extend(self.warm_up.into_iter().flatten().map(|name| (WARM_UP, name)));
        lines.extend(self.lifted.into_iter().map(|name| (LIFTED, name)));
        if !self.partition.is_empty() {
            lines.push((PARTITION, self.partition.as_bytes()));
        }
    }
}

/// `request` has its headers, unless the entry is one user's.
pub(crate) fn of<'a>(
    request: Option<(&'a HeaderMap, &Credentials)>,
    circumstances: Circumstances<'a>,
    ignored_parameters: impl Iterator<Item = &'a [u8]>,
    (response, rules): (&'a Parts, &'a ResponseRules),
    revalidated: Option<&'a Provenance>,
) -> Provenance {
    let mut lines = Vec::with_capacity(32);
    let is_public = circumstances.is_public;
    circumstances.add_to(&mut lines);
    let earlier = revalidated.into_iter().flat_map(read);
    lines.extend(earlier.filter(|(kind, _)| !matches!(*kind, BASIS | WARM_UP | PARTITION)));
    lines.extend(ignored_parameters.map(|name| (PARAMETER, name)));
    if let Some((headers, credentials)) = request {
        let unkeyed = || headers.get_all(COOKIE).iter().filter(|line| !credentials.are_all_harmless(line));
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
    let mut text = SmallVec::<[u8; 512]>::new();
    for (kind, name) in lines {
        text.push(kind);
        text.extend_from_slice(name);
        text.push(b'\n');
    }
    Provenance::of(&text)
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
    Lifted(&'a [u8]),
    UserExtension,
    ForcedStale,
    Private,
}

/// `None` for an entry that does not record it.
#[inline]
pub(crate) fn basis(provenance: &Provenance) -> Option<Basis> {
    let [BASIS, own, ..] = *provenance.bytes() else { return None };
    BASES.iter().find(|(_, [letter])| *letter == own).map(|(basis, _)| *basis)
}

#[inline]
pub(crate) fn is_from_warm_up(provenance: &Provenance) -> bool {
    matches!(*provenance.bytes(), [BASIS, _, b'\n', WARM_UP, ..])
}

pub(crate) fn headers_of_warm_up(provenance: &Provenance) -> impl Iterator<Item = &[u8]> {
    read(provenance).filter(|(kind, _)| *kind == WARM_UP).map(|(_, name)| name)
}

pub(crate) fn partition(provenance: &Provenance) -> &[u8] {
    // The lines are sorted, and few come after it.
    let last = read(provenance).rev().find(|(kind, _)| *kind <= PARTITION);
    last.filter(|(kind, _)| *kind == PARTITION).map_or(&[], |(_, names)| names)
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
        LIFTED => Some(Allowance::Lifted(name)),
        USER_EXTENSION => Some(Allowance::UserExtension),
        FORCED_STALE => Some(Allowance::ForcedStale),
        PRIVATE => Some(Allowance::Private),
        _ => None,
    })
}

impl Allowance<'_> {
    pub(crate) fn is_credential(self, credentials: &Credentials) -> bool {
        let is_any_cookie = matches!(self, Self::Header(b"cookie")) && credentials.cookies.is_empty();
        let is_header = matches!(self, Self::Header(name) if credentials.counts_header(name));
        is_any_cookie
            || is_header
            || matches!(self, Self::UserExtension)
            || self.is_named_credential(credentials)
    }

    /// The same, leaving out what counts under any policy: the layer that stores an entry sees to that.
    pub(crate) fn is_named_credential(self, credentials: &Credentials) -> bool {
        match self {
            Self::Header(name) => credentials.counts_header(name) && !credentials.counts_only_by_name(name),
            Self::Cookie(name) | Self::InnerCookie(name) => credentials.is_identity_cookie(name),
            _ => false,
        }
    }
}

fn read(provenance: &Provenance) -> impl DoubleEndedIterator<Item = (u8, &[u8])> {
    provenance
        .bytes()
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.split_first())
        .map(|(kind, name)| (*kind, name))
}
