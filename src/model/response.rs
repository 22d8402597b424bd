//! The content of an HTTP or gRPC entry.

use bytes::{BufMut, Bytes};
use http::header::{ETAG, LAST_MODIFIED};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::chunk::{BodyId, Chunks};
use super::codec::{Content, Reader, put_bytes, put_headers, put_option};
use super::headers::{Fields, PackedHeaders};
use super::memory::{allocated, allocated_with_count};

/// What a trailer costs in memory beyond its text.
const TRAILER_OVERHEAD: usize = 160;

/// What it costs in memory to keep track of a record that the store has lent.
const LOAN_OVERHEAD: usize = 128;

/// A body of up to this size lies right behind its headers, so that a hit fetches less from memory.
const LARGEST_ADJOINED: usize = 4 << 10;

// The kinds of body. They are part of the stored format.
const WHOLE: u8 = b'w';
const CHUNKED: u8 = b'c';
const ARRIVING: u8 = b'a';
const SLICED: u8 = b's';

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredResponse {
    pub(crate) status: StatusCode,
    pub(crate) headers: PackedHeaders,
    pub(crate) trailers: Option<Box<HeaderMap>>,
    pub(crate) body: StoredBody,
    /// If the body lies in a record that is shared with the store, the bytes that this keeps alive beside it.
    pub(super) beside_body: u32,
}

impl StoredResponse {
    pub(crate) fn new(
        status: StatusCode,
        headers: &HeaderMap,
        body: StoredBody,
        trailers: Option<&HeaderMap>,
    ) -> Self {
        let trailers = trailers.map(|trailers| Box::new(detached(trailers)));
        let mut response =
            Self { status, headers: PackedHeaders::of(headers), trailers, body, beside_body: 0 };
        if response.has_small_body() {
            response.detach();
        }
        response
    }

    fn has_small_body(&self) -> bool {
        (1..=LARGEST_ADJOINED).contains(&self.body.bytes().len())
    }

    fn trailers_weight(&self) -> usize {
        let fields = self.trailers.as_deref().into_iter().flatten();
        fields.map(|(name, value)| name.as_str().len() + value.len() + TRAILER_OVERHEAD).sum()
    }
}

/// What only a large body needs is boxed, so that every entry is smaller.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoredBody {
    Whole(Bytes),
    Chunked(Box<Chunks>),
    /// Its fill is under way. Such an entry goes to the fill's waiters, and is never stored.
    Arriving {
        id: Box<BodyId>,
        length: Option<u64>,
    },
    /// Each slice is an entry of its own.
    Sliced {
        length: u64,
        slice: u64,
    },
}

impl StoredBody {
    pub(crate) fn length(&self) -> Option<u64> {
        match self {
            Self::Whole(bytes) => Some(bytes.len() as u64),
            Self::Chunked(chunks) => Some(chunks.total()),
            Self::Arriving { length, .. } => *length,
            Self::Sliced { length, .. } => Some(*length),
        }
    }

    /// Of its chunks, if it has any.
    #[inline]
    pub(crate) fn id(&self) -> Option<&BodyId> {
        match self {
            Self::Chunked(chunks) => Some(&chunks.body),
            Self::Arriving { id, .. } => Some(id),
            Self::Whole(_) | Self::Sliced { .. } => None,
        }
    }

    /// Empty unless it is whole.
    pub(crate) fn bytes(&self) -> &Bytes {
        static EMPTY: Bytes = Bytes::new();
        if let Self::Whole(bytes) = self { bytes } else { &EMPTY }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Whole(bytes) => {
                out.put_u8(WHOLE);
                put_bytes(out, bytes);
            }
            Self::Chunked(chunks) => {
                out.put_u8(CHUNKED);
                chunks.encode(out);
            }
            Self::Arriving { id, length } => {
                out.put_u8(ARRIVING);
                id.encode(out);
                put_option(out, *length, |out, length| out.put_u64(length));
            }
            Self::Sliced { length, slice } => {
                out.put_u8(SLICED);
                [*length, *slice].into_iter().for_each(|number| out.put_u64(number));
            }
        }
    }

    fn decode(reader: &mut Reader) -> Option<Self> {
        // Version 1 has only whole bodies, and names no kind.
        if reader.version == 1 {
            return reader.bytes().map(Self::Whole);
        }
        match reader.array()? {
            [WHOLE] => reader.bytes().map(Self::Whole),
            [CHUNKED] => Chunks::decode(reader).map(Box::new).map(Self::Chunked),
            [ARRIVING] => Some(Self::Arriving {
                id: BodyId::decode(reader)?.into(),
                length: reader.option(Reader::number)?,
            }),
            [SLICED] => Some(Self::Sliced {
                length: reader.number()?,
                slice: reader.number().filter(|slice| *slice > 0)?,
            }),
            _ => None,
        }
    }
}

impl Content for StoredResponse {
    const KIND: u8 = b'e';

    fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.encoded_len() + 256);
        out.put_u16(self.status.as_u16());
        self.headers.encode(out);
        put_option(out, self.trailers.as_deref(), put_headers);
        self.body.encode(out);
    }

    fn decode(reader: &mut Reader) -> Option<Self> {
        Some(Self {
            status: StatusCode::from_u16(u16::from_be_bytes(reader.array()?)).ok()?,
            headers: PackedHeaders::decode(reader)?,
            trailers: reader.option(Reader::headers)?.as_ref().map(detached).map(Box::new),
            body: StoredBody::decode(reader)?,
            beside_body: 0,
        })
    }

    fn weight(&self) -> usize {
        let body = match &self.body {
            StoredBody::Whole(bytes) if self.has_small_body() && self.beside_body == 0 => {
                allocated(bytes.len())
            }
            StoredBody::Whole(bytes) => allocated_with_count(bytes.len() + self.beside_body as usize),
            StoredBody::Chunked(chunks) => allocated(size_of::<Chunks>() + size_of_val(&*chunks.lengths)),
            StoredBody::Arriving { .. } | StoredBody::Sliced { .. } => 0,
        };
        allocated_with_count(self.headers.packed_len()) + body + self.trailers_weight()
    }

    fn encoded_len(&self) -> usize {
        self.headers.encoded_len() + self.body.bytes().len() + self.trailers_weight()
    }

    fn detach(&mut self) {
        let is_small = self.has_small_body();
        if let StoredBody::Whole(body) = &mut self.body {
            *body = if is_small { self.headers.adjoin(body) } else { Bytes::copy_from_slice(body) };
        }
    }

    fn share(&mut self, record: &Bytes, end: usize) -> bool {
        let StoredBody::Whole(body) = &mut self.body else { return false };
        let place = end.saturating_sub(body.len())..end;
        let is_same = !body.is_empty() && record.get(place.clone()) == Some(body);
        if is_same {
            *body = record.slice(place);
            // The headers would keep the old body alive.
            self.headers.adjoin(&[]);
            self.beside_body = u32::try_from(record.len() - body.len() + LOAN_OVERHEAD).unwrap_or(u32::MAX);
        }
        is_same
    }

    fn chunks(&self) -> Option<&Chunks> {
        if let StoredBody::Chunked(chunks) = &self.body { Some(chunks) } else { None }
    }

    fn arriving(&self) -> Option<&BodyId> {
        if let StoredBody::Arriving { id, .. } = &self.body { Some(id) } else { None }
    }

    fn lacks_length(&self) -> bool {
        self.body.length().is_none()
    }

    fn failing_status(&self) -> Option<u16> {
        (!self.status.is_success()).then_some(self.status.as_u16())
    }

    fn can_be_revalidated(&self) -> bool {
        has_validator(&self.headers)
    }
}

/// Whether a 304 could renew the response (RFC 9110 §8.8).
pub(crate) fn has_validator(headers: &impl Fields) -> bool {
    headers.has(&ETAG) || headers.has(&LAST_MODIFIED)
}

/// A copy that shares no memory with the original. Parsed values are slices of the connection's read
/// buffer, all of which an entry would otherwise keep alive.
pub(crate) fn detached(headers: &HeaderMap) -> HeaderMap {
    let mut copy = HeaderMap::with_capacity(headers.keys_len().min(64));
    for (name, value) in headers {
        let name = HeaderName::from_bytes(name.as_ref()).unwrap_or_else(|_| name.clone());
        let value = HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
        // The copy is no larger than the original, so it has room.
        let _ = copy.try_append(name, value);
    }
    copy
}
