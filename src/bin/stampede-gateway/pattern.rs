//! The paths that a route covers.

use std::borrow::Cow;
use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ');

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    Path(String),
    /// Whole segments, kept without a closing slash.
    Prefix(String),
}

impl Pattern {
    pub fn path(text: &str) -> Result<Self, String> {
        as_sent(text).map(Self::Path)
    }

    pub fn prefix(text: &str) -> Result<Self, String> {
        as_sent(text).map(|prefix| Self::Prefix(prefix.trim_end_matches('/').into()))
    }

    pub fn matches(&self, path: &str) -> bool {
        match self {
            Self::Path(exact) => path == exact,
            Self::Prefix(prefix) => {
                path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            }
        }
    }

    /// Whether some app would match it: one that decodes, ignores letter case, or skips empty segments.
    pub fn may_match(&self, path: &str) -> bool {
        let (Self::Path(pattern) | Self::Prefix(pattern)) = self;
        let (pattern, path) = (decoded(pattern), decoded(path));
        let mut sent = segments(&path);
        segments(&pattern).all(|wanted| sent.next().is_some_and(|sent| sent.eq_ignore_ascii_case(wanted)))
            && (matches!(self, Self::Prefix(_)) || sent.next().is_none())
    }

    /// Of the patterns that match a path, the one with the highest rank applies.
    pub fn rank(&self) -> usize {
        match self {
            Self::Path(_) => usize::MAX,
            Self::Prefix(prefix) => prefix.len(),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => write!(f, "path {path}"),
            Self::Prefix(prefix) => write!(f, "prefix {prefix}/"),
        }
    }
}

fn as_sent(text: &str) -> Result<String, String> {
    let path = text.trim();
    if !path.starts_with('/') || path.contains(['*', '?', '#', '{']) {
        return Err(format!("{text:?} is not a path such as /shops, with no wildcard or query"));
    }
    Ok(utf8_percent_encode(path, UNSENDABLE).to_string())
}

/// Whether an upstream may read the path as one outside its prefix, like `/static/..%2Faccount`.
pub fn may_climb(path: &str) -> bool {
    let path = decoded(path);
    path.contains("..") && path.split(['/', '\\', ';']).any(|segment| segment == "..")
}

fn decoded(path: &str) -> Cow<'_, str> {
    percent_decode_str(path).decode_utf8_lossy()
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split(['/', '\\']).filter(|segment| !matches!(*segment, "" | "."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_covers_whole_segments() {
        let shops = Pattern::prefix("/shops/").unwrap();
        assert!(shops.matches("/shops") && shops.matches("/shops/1"));
        assert!(!shops.matches("/shops-old/1") && !shops.matches("/"));
        assert!(Pattern::prefix("/").unwrap().matches("/any"));
        assert!(Pattern::prefix("/café").unwrap().matches("/caf%C3%A9/1"));
    }

    #[test]
    fn an_app_may_match_other_spellings() {
        let account = Pattern::prefix("/account").unwrap();
        for path in
            ["/account/me", "/%61ccount/me", "/Account/me", "//account/me", "/./account", "/account%2Fme"]
        {
            assert!(account.may_match(path), "{path}");
        }
        assert!(!account.may_match("/accounts") && !account.may_match("/a/account"));
        let checkout = Pattern::path("/checkout").unwrap();
        assert!(checkout.may_match("/checkout/") && !checkout.may_match("/checkout/help"));
    }

    #[test]
    fn every_spelling_of_a_parent_segment_may_climb() {
        for path in ["/a/../b", "/a/%2e%2E/b", "/a/..%2Fb", "/a/..\\b", "/a/..;x/b", "/a/.."] {
            assert!(may_climb(path), "{path}");
        }
        assert!(!may_climb("/compare/a..b") && !may_climb("/a/b.css"));
    }
}
