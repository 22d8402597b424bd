//! The paths that a route covers.

use std::borrow::Cow;
use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ');

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    kind: Kind,
    as_sent: String,
    decoded: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Path,
    /// Whole segments, kept without a closing slash.
    Prefix,
}

impl Pattern {
    pub fn path(text: &str) -> Result<Self, String> {
        as_sent(text).map(|path| Self::new(Kind::Path, &path))
    }

    pub fn prefix(text: &str) -> Result<Self, String> {
        as_sent(text).map(|prefix| Self::new(Kind::Prefix, prefix.trim_end_matches('/')))
    }

    fn new(kind: Kind, as_sent: &str) -> Self {
        Self { kind, as_sent: as_sent.into(), decoded: Decoded::of(as_sent).0.into() }
    }

    pub fn matches(&self, path: &str) -> bool {
        path.strip_prefix(&self.as_sent)
            .is_some_and(|rest| rest.is_empty() || (self.kind == Kind::Prefix && rest.starts_with('/')))
    }

    /// Whether some app would match it: one that decodes, ignores letter case, or skips empty segments.
    pub fn may_match(&self, path: &Decoded<'_>) -> bool {
        let mut sent = segments(&path.0);
        segments(&self.decoded)
            .all(|wanted| sent.next().is_some_and(|sent| sent.eq_ignore_ascii_case(wanted)))
            && (self.kind == Kind::Prefix || sent.next().is_none())
    }

    /// Of the patterns that match a path, the one with the highest rank applies.
    pub fn rank(&self) -> usize {
        match self.kind {
            Kind::Path => usize::MAX,
            Kind::Prefix => self.as_sent.len(),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Path => write!(f, "path {}", self.as_sent),
            Kind::Prefix => write!(f, "prefix {}/", self.as_sent),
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

/// A path without its percent-encoding, as an upstream may read it.
pub struct Decoded<'a>(Cow<'a, str>);

impl<'a> Decoded<'a> {
    pub fn of(path: &'a str) -> Self {
        Self(percent_decode_str(path).decode_utf8_lossy())
    }

    /// Whether it may lead outside its prefix, like `/static/..%2Faccount`.
    pub fn may_climb(&self) -> bool {
        self.0.contains("..") && self.0.split(['/', '\\', ';']).any(|segment| segment == "..")
    }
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
            assert!(account.may_match(&Decoded::of(path)), "{path}");
        }
        assert!(
            !account.may_match(&Decoded::of("/accounts")) && !account.may_match(&Decoded::of("/a/account"))
        );
        let checkout = Pattern::path("/checkout").unwrap();
        assert!(
            checkout.may_match(&Decoded::of("/checkout/"))
                && !checkout.may_match(&Decoded::of("/checkout/help"))
        );
    }

    #[test]
    fn every_spelling_of_a_parent_segment_may_climb() {
        for path in ["/a/../b", "/a/%2e%2E/b", "/a/..%2Fb", "/a/..\\b", "/a/..;x/b", "/a/.."] {
            assert!(Decoded::of(path).may_climb(), "{path}");
        }
        assert!(!Decoded::of("/compare/a..b").may_climb() && !Decoded::of("/a/b.css").may_climb());
    }
}
