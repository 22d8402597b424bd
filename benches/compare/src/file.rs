//! The bytes of bodies that are too long to keep: made, and checked, piece by piece.

use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;

/// A prime, so that a chunk or a slice in the wrong place shows.
const PERIOD: u64 = 1_000_003;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(2);
    (0..PERIOD).map(|_| random.u8(..)).collect()
});

/// Each key has its own bytes.
#[derive(Clone, Copy, Debug)]
pub struct File {
    pub folder: Folder,
    pub key: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Folder {
    Small,
    Slow,
    Large,
}

impl File {
    pub fn at(path: &str) -> Option<Self> {
        let (folder, key) = match path.rsplit_once('/')? {
            ("/small", key) => (Folder::Small, key),
            ("/slow", key) => (Folder::Slow, key),
            ("/large", key) => (Folder::Large, key),
            _ => return None,
        };
        Some(Self { folder, key: key.parse().ok()? })
    }

    pub fn path(self) -> String {
        match self.folder {
            Folder::Small => format!("/small/{}", self.key),
            Folder::Slow => format!("/slow/{}", self.key),
            Folder::Large => format!("/large/{}", self.key),
        }
    }

    pub fn length(self) -> u64 {
        match self.folder {
            Folder::Small => 1_000,
            Folder::Slow => 1_000_000,
            Folder::Large => 200_000_000,
        }
    }

    pub fn pieces(self, mut bytes: Range<u64>, longest: u64) -> impl Iterator<Item = Bytes> {
        std::iter::from_fn(move || {
            let start = (bytes.start + self.key) % PERIOD;
            let length = (bytes.end - bytes.start).min(longest).min(PERIOD - start);
            bytes.start += length;
            (length > 0).then(|| Bytes::from_static(&NOISE[start as usize..][..length as usize]))
        })
    }

    pub fn has_at(self, offset: u64, mut data: &[u8]) -> bool {
        self.pieces(offset..offset + data.len() as u64, PERIOD)
            .all(|piece| data.split_off(..piece.len()) == Some(&piece))
    }

    pub fn content_range(self, bytes: &Range<u64>) -> String {
        format!("bytes {}-{}/{}", bytes.start, bytes.end - 1, self.length())
    }
}
