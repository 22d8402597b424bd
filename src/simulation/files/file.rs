//! The files, one for each way in which a body travels.

use bytes::Bytes;
use fastrand::Rng;

use crate::model::chunk::CHUNK_LEN;

pub(in crate::simulation) const SLICE: usize = 400;

/// A prime, so that bytes from the wrong chunk or slice do not match.
const PERIOD: usize = 251;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum File {
    /// Has a length and a validator.
    Measured,
    /// Has a stated lifetime, and no length.
    Dated,
    /// Has neither, so it may be a live feed. It differs on each fetch.
    Bare,
    /// As `Measured`, but longer than a chunk.
    Large,
    /// As `Dated`, but it outgrows `max_body`.
    Overgrown,
    /// As `Measured`, but over `max_body` on a route with `slice`.
    Sliced,
}

impl File {
    pub(super) fn path(self) -> String {
        format!("/files/{self:?}")
    }

    pub(in crate::simulation) fn length(self) -> usize {
        match self {
            Self::Measured | Self::Dated | Self::Bare => 600,
            Self::Large => CHUNK_LEN + 9_000,
            Self::Overgrown => 2 * self.max_body(),
            Self::Sliced => 3 * SLICE + 100,
        }
    }

    pub(super) fn max_body(self) -> usize {
        if self == Self::Large { 2 * CHUNK_LEN } else { 1_000 }
    }

    /// It lies on a disk, so it has a length, a validator and ranges.
    pub(in crate::simulation) fn is_static(self) -> bool {
        matches!(self, Self::Measured | Self::Large | Self::Sliced)
    }

    pub(super) fn content(self, version: usize) -> Bytes {
        let mut pattern = [0; PERIOD];
        Rng::with_seed((version as u64) << 8 | self as u64).fill(&mut pattern);
        Bytes::from(pattern.repeat(self.length().div_ceil(PERIOD))).slice(..self.length())
    }
}
