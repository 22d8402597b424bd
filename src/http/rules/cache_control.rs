//! `Cache-Control` (RFC 9111 5.2) and `CDN-Cache-Control` (RFC 9213).

use std::time::Duration;

use http::header::{HeaderMap, HeaderName, HeaderValue};
use sfv::{BareItem, Dictionary, ListEntry};

use super::syntax;
use crate::common::lists;

pub(super) const CDN_CACHE_CONTROL: HeaderName = HeaderName::from_static("cdn-cache-control");

/// What any longer time counts as (RFC 9111 1.2.2).
pub(super) const FOREVER: Duration = Duration::from_secs(1 << 31);

const LONGEST_NAME: usize = "stale-while-revalidate".len();

/// The directives that a shared cache acts on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Directives {
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub public: bool,
    pub private: bool,
    pub no_cache: bool,
    pub no_store: bool,
    /// Also `proxy-revalidate`, which means the same to a shared cache (RFC 9111 5.2.2.8).
    pub must_revalidate: bool,
    pub must_understand: bool,
}

enum Slot<'a> {
    Seconds(&'a mut Option<Duration>),
    Flag(&'a mut bool),
}

impl Directives {
    /// Reads every line of a field with the syntax of `Cache-Control`.
    ///
    /// The first of a repeated time counts, and a malformed time is zero (RFC 9111 4.2.1). `private` and
    /// `no-cache` with a list of fields count as the plain directive (RFC 9111 5.2.2.4, 5.2.2.7).
    pub fn read(headers: &HeaderMap, field: HeaderName) -> Self {
        let mut directives = Self::default();
        for (name, argument) in headers.get_all(field).iter().flat_map(parse) {
            match directives.slot(name) {
                Some(Slot::Seconds(time)) => *time = time.or(Some(seconds(argument).unwrap_or_default())),
                Some(Slot::Flag(flag)) => *flag = true,
                None => {}
            }
        }
        directives
    }

    /// Reads `CDN-Cache-Control`, unless it is invalid or says nothing that we know (RFC 9213 2.1, 2.2).
    pub fn read_targeted(headers: &HeaderMap) -> Option<Self> {
        let lines: Vec<_> = headers.get_all(CDN_CACHE_CONTROL).iter().map(HeaderValue::as_bytes).collect();
        let dictionary: Dictionary = sfv::Parser::new(&lines.join(&b',')).parse().ok()?;
        let mut directives = Self::default();
        for (name, entry) in &dictionary {
            let Some(slot) = directives.slot(name.as_str().as_bytes()) else { continue };
            let ListEntry::Item(item) = entry else { return None };
            match (slot, &item.bare_item) {
                (Slot::Seconds(time), BareItem::Integer(count)) => {
                    *time = Some(capped(u64::try_from(i64::from(*count)).ok()?));
                }
                (Slot::Flag(flag), BareItem::Boolean(set)) => *flag |= *set,
                (Slot::Flag(flag), BareItem::String(_) | BareItem::Token(_))
                    if matches!(name.as_str(), "private" | "no-cache") =>
                {
                    *flag = true;
                }
                _ => return None,
            }
        }
        (directives != Self::default()).then_some(directives)
    }

    /// `s-maxage` outranks `max-age` in a shared cache (RFC 9111 4.2.1).
    pub fn lifetime(&self) -> Option<Duration> {
        self.s_maxage.or(self.max_age)
    }

    /// Takes on what `other` forbids.
    pub fn heed_bans(&mut self, other: &Self) {
        self.private |= other.private;
        self.no_store |= other.no_store;
        self.no_cache |= other.no_cache;
    }

    fn slot(&mut self, name: &[u8]) -> Option<Slot<'_>> {
        let mut lower = [0; LONGEST_NAME];
        let lower = lower.get_mut(..name.len())?;
        lower.copy_from_slice(name);
        lower.make_ascii_lowercase();
        Some(match &*lower {
            b"max-age" => Slot::Seconds(&mut self.max_age),
            b"s-maxage" => Slot::Seconds(&mut self.s_maxage),
            b"stale-while-revalidate" => Slot::Seconds(&mut self.stale_while_revalidate),
            b"stale-if-error" => Slot::Seconds(&mut self.stale_if_error),
            b"public" => Slot::Flag(&mut self.public),
            b"private" => Slot::Flag(&mut self.private),
            b"no-cache" => Slot::Flag(&mut self.no_cache),
            b"no-store" => Slot::Flag(&mut self.no_store),
            b"must-revalidate" | b"proxy-revalidate" => Slot::Flag(&mut self.must_revalidate),
            b"must-understand" => Slot::Flag(&mut self.must_understand),
            _ => return None,
        })
    }
}

/// The names and arguments in one line. A missing argument is empty.
///
/// Semicolons and spaces also separate: whoever writes `private; max-age=60` means `private`.
pub(super) fn parse(line: &HeaderValue) -> impl Iterator<Item = (&[u8], &[u8])> {
    lists::split(line.as_bytes(), b",; \t").map(|directive| {
        let (name, argument) = syntax::cut(directive, b'=');
        (name, syntax::unquoted(argument.unwrap_or_default()))
    })
}

/// Whether a line of `Cache-Control` or `Pragma` has `no-cache`.
pub(super) fn says_no_cache(line: &HeaderValue) -> bool {
    parse(line).any(|(name, _)| name.eq_ignore_ascii_case(b"no-cache"))
}

/// Reads `delta-seconds` (RFC 9111 1.2.2).
pub(super) fn seconds(digits: &[u8]) -> Option<Duration> {
    syntax::number(digits).map(capped)
}

fn capped(seconds: u64) -> Duration {
    Duration::from_secs(seconds).min(FOREVER)
}
