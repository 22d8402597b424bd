//! The hashes that tie a purge to entries.

use std::borrow::Cow;
use std::sync::LazyLock;

use http::uri::Authority;
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use crate::model::ids::{Digest, Target};

/// A deeper prefix purges all that lies under its first 16 segments.
const MAX_PREFIX_DEPTH: usize = 16;

/// Every entry has this target without listing it.
pub(crate) static EVERYTHING: LazyLock<Target> = LazyLock::new(|| target(b'*', b""));

/// Its purge says that a new epoch was begun on purpose, so that no entry of an earlier one may be trusted.
pub(super) static DISTRUST: LazyLock<Target> = LazyLock::new(|| target(b'!', b""));

/// Its purge reaches no entry, but its hold is on them all. It stands for the holds of a log that is lost.
pub(crate) static LOST_HOLDS: LazyLock<Target> = LazyLock::new(|| target(b'~', b""));

/// Its purge reaches no entry, and says that the list of personal paths has changed.
pub(crate) static PERSONAL_PATHS: LazyLock<Target> = LazyLock::new(|| target(b'?', b""));

/// Every target that reaches an entry of this path, apart from its tags.
pub(crate) fn targets_of_path(path: &str) -> Vec<Target> {
    let decoded = decode(path);
    std::iter::once(target(b'p', &decoded))
        .chain(prefixes(&decoded).map(|prefix| target(b'/', prefix)))
        .collect()
}

pub(super) fn path_target(path: &str) -> Target {
    target(b'p', &decode(path))
}

pub(crate) fn write_target(path: &str) -> Target {
    target(b'w', &decode(path))
}

pub(crate) fn tag_target(tag: &[u8]) -> Target {
    target(b't', tag)
}

/// A host, whatever its letter case and port. The empty one stands for entries that all hosts share.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Host(String);

impl Host {
    pub(crate) const ANY: Self = Self(String::new());

    pub(crate) fn new(authority: &Authority) -> Self {
        Self(authority.host().trim_end_matches('.').to_ascii_lowercase())
    }

    pub(crate) fn target(&self) -> Target {
        target(b'h', self.0.as_bytes())
    }

    /// A tag on this host alone. Entries that writes purge only softly have targets of their own.
    pub(crate) fn group_target(&self, tag: Target, is_soft: bool) -> Target {
        target(if is_soft { b'G' } else { b'g' }, &[&tag.0.to_be_bytes(), self.0.as_bytes()].concat())
    }

    /// With no partition, it reaches them all.
    pub(crate) fn url_target(&self, path: &str, query: Option<Digest>, partition: &[u8]) -> Target {
        let (path, query) = (decode(path), query.map_or([0; 32], |query| query.0));
        target(
            b'u',
            &[self.0.as_bytes(), b"/", &(path.len() as u64).to_be_bytes(), &path, &query, partition].concat(),
        )
    }
}

/// It is the same for every order and encoding of the pairs.
pub(crate) fn query_digest<'a>(pairs: impl Iterator<Item = &'a str>) -> Option<Digest> {
    let mut pairs: Vec<_> = pairs
        .filter(|pair| !pair.is_empty())
        .map(|pair| decode(&pair.replace('+', " ")).into_owned())
        .collect();
    pairs.sort_unstable();
    (!pairs.is_empty()).then(|| Digest::of(&pairs.join(&b'&')))
}

/// Of one key's entries. A sliced file has it, and so has an entry that may be checked.
pub(crate) fn key_target(key: &Digest) -> Target {
    target(b'f', &key.0)
}

/// Of one cached value, by the bytes of its key.
#[cfg(feature = "values")]
pub(crate) fn value_target(key: &[u8]) -> Target {
    target(b'v', key)
}

pub(super) fn prefix_target(prefix: &str) -> Target {
    target(b'/', prefixes(&decode(prefix)).last().unwrap_or_default())
}

/// For `/a/b`: `/`, `/a`, `/a/` and `/a/b`.
fn prefixes(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let at_slash = |index: usize| path.get(index) == Some(&b'/');
    (1..=path.len())
        .filter(move |&end| end == path.len() || at_slash(end) || at_slash(end - 1))
        .filter_map(|end| path.get(..end))
        .take(2 * MAX_PREFIX_DEPTH)
}

fn decode(path: &str) -> Cow<'_, [u8]> {
    if path.contains('%') { percent_decode_str(path).into() } else { path.as_bytes().into() }
}

fn target(kind: u8, name: &[u8]) -> Target {
    let mut text = SmallVec::<[u8; 256]>::new();
    text.push(kind);
    text.extend_from_slice(name);
    let [a, b, c, d, e, f, g, h, ..] = Digest::of(&text).0;
    Target(u64::from_be_bytes([a, b, c, d, e, f, g, h]))
}
