//! The site's items. Every body says whom it is for and which version it is, and every block where it belongs.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

const BLOCK: usize = 4096;
const TAGS: u32 = 50;

/// Among these, three items in every 13 are not small. Nine of them are hot.
const MIXED_KEYS: u32 = 130;

/// Files outgrow this, and nothing else does.
pub const MAX_BODY: &str = "1MiB";

/// A chunk and a half, so that the bounds of chunks and of slices differ.
pub const SLICE: &str = "384KiB";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// It has a new version for each fetch. That of any other item lasts until it is changed.
    Small,
    /// Stored as chunks.
    Large,
    /// Streamed to its waiters while it is filled.
    Slow,
    /// Stored as slices.
    File,
}

#[derive(Clone, Copy, Debug)]
pub struct Item(pub u32);

#[derive(Debug)]
pub struct Visitor {
    pub language: String,
    pub cookie: String,
}

impl Item {
    pub fn path(self) -> String {
        format!("/items/{}", self.0)
    }

    pub fn tag(self) -> String {
        format!("tag-{}", self.0 % TAGS)
    }

    pub fn kind(self) -> Kind {
        match self.0 % 13 {
            _ if self.0 >= MIXED_KEYS => Kind::Small,
            1 => Kind::Large,
            2 => Kind::Slow,
            3 => Kind::File,
            _ => Kind::Small,
        }
    }

    pub fn length(self) -> usize {
        match self.kind() {
            Kind::Small => BLOCK,
            Kind::Large => 700_000,
            Kind::Slow => 300_000,
            Kind::File => 2_000_000,
        }
    }

    /// One item in three varies by language, and one in four greets its user.
    pub fn label(self, visitor: &Visitor, version: Duration) -> String {
        let language = if self.varies() { &visitor.language[..] } else { "" };
        let cookie = if self.is_personal() { &visitor.cookie[..] } else { "" };
        format!("{}:{}:{language}:{cookie}", version.as_micros(), self.path())
    }

    pub fn body(self, visitor: &Visitor, version: Duration, bytes: Range<usize>) -> Bytes {
        let label = self.label(visitor, version);
        let mut blocks = Vec::with_capacity(bytes.len() + 2 * BLOCK);
        for index in bytes.start / BLOCK..bytes.end.div_ceil(BLOCK) {
            let line = format!("{label}:{index}\n");
            blocks.extend_from_slice(&line.repeat(BLOCK.div_ceil(line.len())).as_bytes()[..BLOCK]);
        }
        Bytes::from(blocks).slice(bytes.start % BLOCK..).slice(..bytes.len())
    }

    pub fn content_range(self, bytes: &Range<usize>) -> String {
        format!("bytes {}-{}/{}", bytes.start, bytes.end - 1, self.length())
    }

    pub fn varies(self) -> bool {
        self.0.is_multiple_of(3)
    }

    fn is_personal(self) -> bool {
        self.0.is_multiple_of(4)
    }

    pub fn cache_control(self) -> String {
        let public = if self.is_personal() { "" } else { "public, " };
        let lifetime = match self.0 % 5 {
            0 => "max-age=2",
            1 => "max-age=2, stale-while-revalidate=300",
            _ => "max-age=300",
        };
        format!("{public}{lifetime}")
    }
}
