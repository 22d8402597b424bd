//! What tells one caller from another (RFC 9111 3.5, widened from `Authorization` to every credential).

use http::header::{HeaderName, HeaderValue};

use super::{cookies, identity};
use crate::common::header_names::{API_KEY, is_routine, read_alike};

/// Headers that are credentials under every policy, even where they are in the key.
const TOKEN_HEADERS: [&str; 8] = [
    "api-key",
    "apikey",
    "authorization",
    "private-token",
    "proxy-authorization",
    "x-access-token",
    API_KEY,
    "x-auth-token",
];

/// A layer's additions to the usual credentials.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credentials {
    pub headers: Vec<HeaderName>,
    /// If there are any, only these cookies count. A trailing `*` matches a prefix.
    pub cookies: Vec<String>,
    /// Their values are in the key, so they need not keep a request from sharing.
    pub keyed_cookies: Vec<String>,
    /// The same holds for these, in the order of the key.
    pub keyed_headers: Vec<HeaderName>,
}

/// The most telling credential of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Credential {
    #[default]
    None,
    /// A cookie that counts only because no identity cookie is named.
    AnyCookie,
    IdentityCookie,
    /// A header that counts only because of what its name says.
    Named,
    /// It may sign the request, method and all.
    Header,
}

impl Credentials {
    pub(crate) fn names_any(&self) -> bool {
        !self.headers.is_empty() || !self.cookies.is_empty()
    }

    #[inline]
    pub(crate) fn in_header(&self, name: &HeaderName, value: &HeaderValue) -> Credential {
        if is_routine(name) && self.headers.is_empty() {
            Credential::None
        } else if self.counts_header(name.as_ref()) {
            if self.counts_only_by_name(name.as_ref()) { Credential::Named } else { Credential::Header }
        } else if name != http::header::COOKIE {
            Credential::None
        } else if self.cookies.is_empty() {
            if self.are_all_harmless(value) { Credential::None } else { Credential::AnyCookie }
        } else if cookies::may_hold(&self.cookies, value.as_bytes()) {
            Credential::IdentityCookie
        } else {
            Credential::None
        }
    }

    /// What a credential that an outer layer found counts as in this one.
    pub(crate) fn inherited(&self, outer: Credential) -> Credential {
        if outer == Credential::AnyCookie && !self.cookies.is_empty() { Credential::None } else { outer }
    }

    pub(crate) fn counts_header(&self, name: &[u8]) -> bool {
        self.is_added(name)
            || if self.is_keyed_header(name) {
                is_token_header(name)
            } else {
                identity::header_names_user(name)
            }
    }

    /// For a header that counts: whether it signs nothing, and would not count if it were in the key.
    pub(crate) fn counts_only_by_name(&self, name: &[u8]) -> bool {
        !(self.is_added(name) || is_token_header(name) || identity::header_names_signature(name))
    }

    fn is_added(&self, name: &[u8]) -> bool {
        self.headers.iter().any(|added| read_alike(added.as_ref(), name))
    }

    pub(crate) fn is_keyed_header(&self, name: &[u8]) -> bool {
        self.keyed_headers.iter().any(|keyed| keyed.as_str().as_bytes() == name)
    }

    /// Whether this cookie keeps its request from sharing.
    pub(crate) fn counts_cookie(&self, pair: &[u8]) -> bool {
        if self.cookies.is_empty() { !self.is_harmless(pair) } else { cookies::may_hold(&self.cookies, pair) }
    }

    pub(crate) fn is_identity_cookie(&self, name: &[u8]) -> bool {
        cookies::may_be_one_of(&self.cookies, name)
    }

    pub(super) fn are_all_harmless(&self, line: &HeaderValue) -> bool {
        cookies::pairs_in(line.as_bytes()).all(|pair| self.is_harmless(pair))
    }

    fn is_harmless(&self, pair: &[u8]) -> bool {
        cookies::is_analytics(pair)
            || (!self.keyed_cookies.is_empty() && cookies::may_hold(&self.keyed_cookies, pair))
    }
}

fn is_token_header(name: &[u8]) -> bool {
    TOKEN_HEADERS.iter().any(|token| read_alike(token.as_bytes(), name))
}
