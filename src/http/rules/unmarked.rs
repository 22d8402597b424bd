//! What a response that states no lifetime varies by. Its app may never have thought of a cache, so the lack of a
//! `Vary` promises nothing, and any header that is not known to be harmless may have chosen it.
//!
//! While no request for a URL has such a header, its entry needs no variant. [`fits`] keeps that entry from the first
//! request that has one, and the fill for that request gives the URL its variants.

use http::header::{ACCEPT, ACCEPT_LANGUAGE, CONTENT_TYPE, HeaderMap, HeaderName};
use http::request::Parts;
use smallvec::SmallVec;

use super::credentials::Credentials;
use super::roles::{self, Role};
use super::{identity, syntax, vary};
use crate::common::header_names::read_alike;
use crate::common::lists;
use crate::model::headers::Fields;

// These are not headers. They stand among the names that a response varies by, and are part of the stored format.
/// Every unknown header that is no credential, and whether there is an `Origin`.
pub(crate) static OTHER_HEADERS: HeaderName = HeaderName::from_static("stampede-other-headers");
pub(crate) static FIRST_TYPE: HeaderName = HeaderName::from_static("stampede-first-type");
pub(crate) static FIRST_LANGUAGE: HeaderName = HeaderName::from_static("stampede-first-language");
/// Before the name of a header that [`OTHER_HEADERS`] leaves out. So all nodes agree on a request's variant.
const EXCEPT: &str = "stampede-except-";
const RESERVED: &str = "stampede-";

/// So many unknown headers are also listed by name, for `Cache-Status` to tell a request that lacks them.
const MOST_LISTED: usize = 8;

/// The starts of the media types that are the same in every language.
const UNTRANSLATED: [&str; 10] = [
    "image/",
    "audio/",
    "video/",
    "font/",
    "text/css",
    "application/font",
    "application/wasm",
    "application/octet-stream",
    "application/zip",
    "application/gzip",
];

/// The headers that a layer's settings account for.
#[derive(Clone, Copy)]
pub(crate) struct Lifted<'a> {
    pub(crate) ignored: &'a [HeaderName],
    pub(crate) credentials: &'a Credentials,
    /// The headers that layers further out count as credentials.
    pub(crate) inherited: &'a [HeaderName],
}

impl Lifted<'_> {
    pub(crate) fn covers(self, name: &[u8]) -> bool {
        self.excepts(name) || self.credentials.is_keyed_header(name) || identity::header_names_user(name)
    }

    pub(crate) fn excepts(self, name: &[u8]) -> bool {
        self.exceptions().any(|listed| read_alike(listed.as_ref(), name))
    }

    fn exceptions(&self) -> impl Iterator<Item = &HeaderName> {
        self.ignored.iter().chain(&self.credentials.headers).chain(self.inherited)
    }
}

/// Whether a response that varies by these names accounts for every header that could have chosen another.
pub(crate) fn fits(vary: &[HeaderName], request: &Parts, response: &impl Fields, lifted: Lifted<'_>) -> bool {
    let accounts_for_all =
        [&OTHER_HEADERS, &FIRST_TYPE, &FIRST_LANGUAGE].iter().all(|name| vary.contains(name));
    accounts_for_all || unaccounted(vary, request, response, lifted).next().is_none()
}

/// The request's headers that could choose another response, and that make no variant of this one.
pub(crate) fn unaccounted<'a>(
    vary: &'a [HeaderName],
    request: &'a Parts,
    response: &'a impl Fields,
    lifted: Lifted<'a>,
) -> impl Iterator<Item = (&'a HeaderName, Role)> {
    choosers(request).filter(move |(name, role)| {
        !selects(vary, name, *role)
            && !lifted.covers(name.as_ref())
            && (*role != Role::Language || may_be_translated(response))
    })
}

/// The headers with which a request asks for something in particular.
pub(crate) fn choosers(request: &Parts) -> impl Iterator<Item = (&HeaderName, Role)> {
    let all = request.headers.keys().map(|name| (name, roles::of(name.as_ref(), &request.method)));
    all.filter(|(name, role)| match role {
        Role::Harmless => false,
        Role::Type | Role::Language => first_choice(&request.headers, name).is_some(),
        Role::Origin | Role::Unknown => true,
    })
}

/// Whether a header takes part in choosing among variants with these names.
pub(crate) fn selects(vary: &[HeaderName], name: &HeaderName, role: Role) -> bool {
    let stand_in = match role {
        Role::Harmless => name,
        Role::Type => &FIRST_TYPE,
        Role::Language => &FIRST_LANGUAGE,
        Role::Origin | Role::Unknown => &OTHER_HEADERS,
    };
    vary.iter().any(|listed| listed == stand_in || listed == name)
}

/// Adds to a response's own names. `known` are those that its URL has varied by until now. They stay, since each
/// change of the list loses every variant.
pub(crate) fn add_names(
    names: &mut Vec<HeaderName>,
    known: &[HeaderName],
    request: &Parts,
    response: &HeaderMap,
    lifted: Lifted<'_>,
) {
    let listed: Vec<_> = if known.contains(&OTHER_HEADERS) {
        known.iter().filter(|name| is_listable(name, request, lifted)).cloned().collect()
    } else if fits(names, request, response, lifted) {
        return;
    } else {
        let sent = request.headers.keys().filter(|name| is_listable(name, request, lifted));
        sent.take(MOST_LISTED).cloned().collect()
    };
    let is_open = |name: HeaderName| !names.contains(&name) && !lifted.covers(name.as_ref());
    let by_type = is_open(ACCEPT);
    let by_language =
        is_open(ACCEPT_LANGUAGE) && (may_be_translated(response) || known.contains(&FIRST_LANGUAGE));
    let stand_ins = [(&OTHER_HEADERS, true), (&FIRST_TYPE, by_type), (&FIRST_LANGUAGE, by_language)];
    let stand_ins = stand_ins.into_iter().filter(|(_, counts)| *counts).map(|(name, _)| name.clone());
    let exceptions = lifted.exceptions().filter_map(|name| format!("{EXCEPT}{name}").parse().ok());
    for name in stand_ins.chain(exceptions).chain(listed) {
        vary::add(names, name);
    }
}

/// The same for a warm-up. Its response is for all, except in what it asked for in particular, such as a language.
pub(crate) fn add_warmed_names(
    names: &mut Vec<HeaderName>,
    known: &[HeaderName],
    request: &Parts,
    response: &HeaderMap,
    lifted: Lifted<'_>,
) {
    let asked = unaccounted(names, request, response, lifted).map(|(name, role)| match role {
        Role::Type => &FIRST_TYPE,
        Role::Language => &FIRST_LANGUAGE,
        _ => name,
    });
    let was_asked = |name: &&HeaderName| {
        [&FIRST_TYPE, &FIRST_LANGUAGE].contains(name) || is_listable(name, request, lifted)
    };
    let earlier = known.iter().filter(was_asked).filter(|_| !known.contains(&OTHER_HEADERS));
    for name in asked.chain(earlier).cloned().collect::<Vec<_>>() {
        vary::add(names, name);
    }
}

/// A client could otherwise pass off a header as one of the names that stand for others.
fn is_listable(name: &HeaderName, request: &Parts, lifted: Lifted<'_>) -> bool {
    roles::of(name.as_ref(), &request.method) == Role::Unknown
        && !name.as_str().starts_with(RESERVED)
        && !lifted.covers(name.as_ref())
}

/// The header that this name leaves out of [`OTHER_HEADERS`], if it is such a name.
pub(crate) fn excepted(name: &HeaderName) -> Option<&[u8]> {
    name.as_str().strip_prefix(EXCEPT).map(str::as_bytes)
}

/// The names as users know them: `Accept` for its first choice, and none for what stands for no one header.
pub(crate) fn plain_names(vary: &[HeaderName]) -> Vec<HeaderName> {
    let mut plain = Vec::new();
    for name in vary.iter().filter(|name| **name != OTHER_HEADERS && excepted(name).is_none()) {
        let name = match name {
            _ if *name == FIRST_TYPE => ACCEPT,
            _ if *name == FIRST_LANGUAGE => ACCEPT_LANGUAGE,
            _ => name.clone(),
        };
        vary::add(&mut plain, name);
    }
    plain
}

/// The request's headers that [`OTHER_HEADERS`] stands for among these names, sorted.
pub(crate) fn other_headers<'a>(vary: &[HeaderName], request: &'a Parts) -> SmallVec<[&'a HeaderName; 16]> {
    let counts = |name: &&HeaderName| {
        matches!(roles::of(name.as_ref(), &request.method), Role::Origin | Role::Unknown)
            && !vary.iter().filter_map(excepted).any(|excepted| read_alike(excepted, name.as_ref()))
            && !identity::header_names_user(name.as_ref())
    };
    let mut names: SmallVec<[&HeaderName; 16]> = request.headers.keys().filter(counts).collect();
    names.sort_unstable_by_key(|name| name.as_str());
    names
}

/// Appends the first choice in `Accept` or `Accept-Language`, in a form that is equal for spellings with one meaning.
pub(crate) fn write_first_choice(name: &HeaderName, request: &HeaderMap, out: &mut impl Extend<u8>) {
    let Some(first) = first_choice(request, name) else { return };
    let (choice, parameters) = syntax::cut(first, b';');
    out.extend(choice.trim_ascii().iter().map(u8::to_ascii_lowercase));
    for parameter in lists::split(parameters.unwrap_or_default(), b";").filter(|it| !it.is_empty()) {
        match parameter {
            [b'q' | b'Q', b'=', b'1', ..] => {}
            // A later choice may outweigh this one, and servers differ on which they take.
            [b'q' | b'Q', b'=', ..] => vary::write_value(name, request, out),
            _ => out.extend([b';'].iter().chain(parameter).copied()),
        }
    }
}

/// `None` if the request takes anything, as one without the header does.
fn first_choice<'a>(request: &'a HeaderMap, name: &HeaderName) -> Option<&'a [u8]> {
    let mut lines = request.get_all(name).into_iter().map(|line| line.as_bytes());
    let first_line = lines.next()?;
    let is_lone = lines.next().is_none();
    if is_lone && matches!(first_line.trim_ascii(), b"" | b"*" | b"*/*") {
        return None;
    }
    let (start, _) = syntax::cut(first_line, b',');
    // A comma within quotes ends no choice, and an empty start is none.
    let is_plain = !start.contains(&b'"') && !start.trim_ascii().is_empty();
    if is_plain { Some(start.trim_ascii()) } else { lists::list(request, name.clone()).next() }
}

fn may_be_translated(response: &impl Fields) -> bool {
    let media_type =
        syntax::agreed(response.lines(&CONTENT_TYPE).map(<[u8]>::trim_ascii)).unwrap_or_default();
    !UNTRANSLATED.iter().any(|start| {
        media_type.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start.as_bytes()))
    })
}
