//! The requests that a route covers.

use std::borrow::Cow;
use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ');

/// Enough for `tar.gz`. A request with a name full of dots costs no more.
pub const MOST_EXTENSION_PARTS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    /// In lower case, with no port.
    pub host: Option<String>,
    pub location: Location,
    /// In lower case, with no dot before it.
    pub extension: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// Otherwise it is a prefix of whole segments, kept without a closing slash.
    is_exact: bool,
    as_sent: String,
    /// Its segments as any app may read them.
    pub folded: Vec<String>,
}

impl Location {
    pub fn path(text: &str) -> Result<Self, String> {
        as_sent(text).map(|path| Self::new(true, &path))
    }

    pub fn prefix(text: &str) -> Result<Self, String> {
        as_sent(text).map(|prefix| Self::new(false, prefix.trim_end_matches('/')))
    }

    fn new(is_exact: bool, as_sent: &str) -> Self {
        Self {
            is_exact,
            as_sent: as_sent.into(),
            folded: Folded::of(as_sent).names().map(Into::into).collect(),
        }
    }

    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    pub fn matches(&self, path: &str) -> bool {
        path.strip_prefix(&self.as_sent)
            .is_some_and(|rest| rest.is_empty() || (!self.is_exact && rest.starts_with('/')))
    }
}

impl Pattern {
    /// Of the patterns that match a request, the one with the highest rank applies.
    pub fn rank(&self) -> impl Ord + use<> {
        let Location { is_exact, folded, .. } = &self.location;
        (
            self.host.is_some(),
            *is_exact,
            self.extension.is_some(),
            folded.len(),
            self.extension.as_ref().map(String::len),
        )
    }

    /// For two patterns that match one request: whether this one covers nothing that the other does not.
    pub fn lies_within(&self, other: &Self) -> bool {
        let own = &self.location;
        let others = &other.location;
        (self.host.is_some() || other.host.is_none())
            && (own.is_exact || (!others.is_exact && own.folded.len() >= others.folded.len()))
            && (own.is_exact
                || self.extension.as_ref().map(String::len) >= other.extension.as_ref().map(String::len))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Location { is_exact, as_sent, .. } = &self.location;
        if *is_exact { write!(f, "path {as_sent}") } else { write!(f, "prefix {as_sent}/") }?;
        if let Some(extension) = &self.extension {
            write!(f, " with extension {extension}")?;
        }
        if let Some(host) = &self.host {
            write!(f, " on host {host}")?;
        }
        Ok(())
    }
}

pub fn host(text: &str) -> Result<String, String> {
    let host = url::Host::parse(text.trim()).ok().map(|host| host.to_string().trim_end_matches('.').into());
    let is_plain = |host: &String| {
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_[]:".contains(&byte))
    };
    host.filter(is_plain)
        .ok_or_else(|| format!("{text:?} is not one host such as shop.test, with no port or wildcard"))
}

pub fn extension(text: &str) -> Result<String, String> {
    let extension = text.trim().trim_start_matches('*').trim_start_matches('.').to_ascii_lowercase();
    let is_plain = extension.split('.').all(|part| {
        !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    });
    if is_plain && extension.split('.').count() <= MOST_EXTENSION_PARTS {
        Ok(extension)
    } else {
        Err(format!("{text:?} is not one extension, such as css; use a list for several"))
    }
}

/// Why a path may not match what it is meant to. A path may hold each of these, so they draw only a warning.
pub fn likely_mistake(path: &str) -> Option<&'static str> {
    if is_regular_expression(path) {
        Some("looks like a regular expression, but matches only as it is written; use a list")
    } else if path.trim().split([',', ' ', ';']).skip(1).any(|rest| rest.starts_with('/')) {
        Some("looks like several paths, but is taken as one; use a list")
    } else if path.contains("/:") || path.contains('<') {
        Some("looks like a template, but matches only as it is written; use the prefix before the parameter")
    } else {
        Folded::of(path).may_climb().then_some("has a .. segment, so it matches nothing")
    }
}

fn is_regular_expression(path: &str) -> bool {
    path.contains(['|', '^', '\\', '['])
        || path.contains(".+")
        || path.contains("/(")
        || path.trim_end().ends_with('$')
}

fn as_sent(text: &str) -> Result<String, String> {
    let path = text.trim();
    if !path.starts_with('/') || path.contains(['*', '?', '#', '{']) {
        return Err(format!(
            "{text:?} is not a path such as /shops, with no wildcard, regular expression or query"
        ));
    }
    Ok(utf8_percent_encode(path, UNSENDABLE).to_string())
}

/// A path as some app may read it: one that decodes, ignores letter case, or skips empty segments.
pub struct Folded<'a>(Cow<'a, str>);

impl<'a> Folded<'a> {
    pub fn of(path: &'a str) -> Self {
        Self(lowercase(percent_decode_str(path).decode_utf8_lossy()))
    }

    /// Whether it may lead outside its prefix, like `/static/..%2Faccount`.
    pub fn may_climb(&self) -> bool {
        self.0.contains("..") && self.0.split(['/', '\\', ';']).any(|segment| segment == "..")
    }

    pub fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split(['/', '\\']).filter(|segment| !matches!(*segment, "" | "."))
    }

    /// The segments without their parameters, which servlet containers drop, as in `/account;jsessionid=1`.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.segments().map(|segment| segment.split_once(';').map_or(segment, |(name, _)| name));
        names.filter(|name| !matches!(*name, "" | "."))
    }
}

pub fn lowercase(mut text: Cow<'_, str>) -> Cow<'_, str> {
    if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        text.to_mut().make_ascii_lowercase();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::host;

    #[test]
    fn a_host_may_end_in_a_dot_but_is_more_than_dots() {
        assert_eq!(host("Shop.test."), Ok("shop.test".into()));
        assert!(host(".").is_err() && host("..").is_err());
    }
}
