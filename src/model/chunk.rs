//! The pieces in which a large or slow body lies in a store.

use std::ops::Range;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use http::HeaderMap;
use uuid::Uuid;

use super::codec::{self, Reader, put_headers, put_length, put_option};
use super::ids::Digest;

/// The most bytes of a body in one chunk. A body of up to this size stays in its entry's own record.
pub(crate) const CHUNK_LEN: usize = 256 << 10;

// The kinds of record. They are part of the stored format.
const DATA: u8 = b'c';
const END: u8 = b'z';
const CUT: u8 = b'x';

/// Names the chunks of one fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BodyId {
    /// That of the entry that it was fetched for, which chooses its shard.
    pub(crate) key: Digest,
    pub(crate) fetch: Uuid,
}

impl BodyId {
    pub(crate) fn new(key: Digest) -> Self {
        Self { key, fetch: Uuid::new_v4() }
    }

    /// What a follower's push to its writer carries.
    pub(crate) fn writer_digest(&self) -> Digest {
        Digest::of(&self.digest().0)
    }

    /// What a push to its followers carries.
    pub(crate) fn digest(&self) -> Digest {
        Digest::of(self.fetch.as_bytes())
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_slice(&self.key.0);
        out.put_slice(self.fetch.as_bytes());
    }

    pub(crate) fn decode(reader: &mut Reader) -> Option<Self> {
        Some(Self { key: Digest(reader.array()?), fetch: Uuid::from_bytes(reader.array()?) })
    }
}

/// A whole body, by its chunks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Chunks {
    pub(crate) body: BodyId,
    /// Each is from 1 to [`CHUNK_LEN`]. A slow body has short ones.
    pub(crate) lengths: Arc<[u32]>,
}

impl Chunks {
    pub(crate) fn indexes(&self) -> Range<u32> {
        0..u32::try_from(self.lengths.len()).unwrap_or(u32::MAX)
    }

    pub(crate) fn total(&self) -> u64 {
        self.lengths.iter().copied().map(u64::from).sum()
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.body.encode(out);
        put_length(out, self.lengths.len());
        self.lengths.iter().for_each(|length| out.put_u32(*length));
    }

    pub(crate) fn decode(reader: &mut Reader) -> Option<Self> {
        let (body, count) = (BodyId::decode(reader)?, reader.length()?);
        let length = |_| {
            Some(u32::from_be_bytes(reader.array()?)).filter(|length| (1..=CHUNK_LEN as u32).contains(length))
        };
        Some(Self { body, lengths: (0..count).map(length).collect::<Option<_>>()? })
    }
}

/// What a store holds under one index. Only nodes that follow a fill need the last two.
#[derive(Debug, PartialEq)]
pub(crate) enum Chunk {
    Data(Bytes),
    End { trailers: Option<HeaderMap> },
    Cut,
}

impl Chunk {
    /// The record, and the same bytes as a part of it.
    pub(crate) fn seal_data(data: &[u8]) -> (Bytes, Bytes) {
        let record = codec::seal(DATA, |out| {
            out.reserve_exact(data.len() + 4);
            out.put_slice(data);
        });
        (record.clone(), record.slice(4..4 + data.len()))
    }

    pub(crate) fn encode(&self) -> Bytes {
        match self {
            Self::Data(data) => Self::seal_data(data).0,
            Self::End { trailers } => codec::seal(END, |out| put_option(out, trailers.as_ref(), put_headers)),
            Self::Cut => codec::seal(CUT, |_| ()),
        }
    }

    pub(crate) fn decode(record: Bytes) -> Option<Self> {
        match codec::unseal(record)? {
            (DATA, reader) => {
                Some(reader.rest()).filter(|data| (1..=CHUNK_LEN).contains(&data.len())).map(Self::Data)
            }
            (END, mut reader) => Some(Self::End { trailers: reader.option(Reader::headers)? }),
            (CUT, _) => Some(Self::Cut),
            _ => None,
        }
    }
}
