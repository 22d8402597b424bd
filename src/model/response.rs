//! The content of an HTTP or gRPC entry.

use bytes::{BufMut, Bytes};
use http::header::{ETAG, LAST_MODIFIED};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::chunk::{BodyId, Chunks};
use super::codec::{Content, Reader, put_bytes, put_headers, put_option};

/// What a header costs in memory beyond its text.
const HEADER_OVERHEAD: usize = 160;

// The kinds of body. They are part of the stored format.
const WHOLE: u8 = b'w';
const CHUNKED: u8 = b'c';
const ARRIVING: u8 = b'a';
const SLICED: u8 = b's';

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredResponse {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) trailers: Option<HeaderMap>,
    pub(crate) body: StoredBody,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoredBody {
    Whole(Bytes),
    Chunked(Chunks),
    /// Its fill is under way. Such an entry goes to the fill's waiters, and is never stored.
    Arriving {
        id: BodyId,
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
            Self::Chunked(Chunks { body: id, .. }) | Self::Arriving { id, .. } => Some(id),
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
            [CHUNKED] => Chunks::decode(reader).map(Self::Chunked),
            [ARRIVING] => {
                Some(Self::Arriving { id: BodyId::decode(reader)?, length: reader.option(Reader::number)? })
            }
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
        out.reserve(self.body.bytes().len() + 1024);
        out.put_u16(self.status.as_u16());
        put_headers(out, &self.headers);
        put_option(out, self.trailers.as_ref(), put_headers);
        self.body.encode(out);
    }

    fn decode(reader: &mut Reader) -> Option<Self> {
        Some(Self {
            status: StatusCode::from_u16(u16::from_be_bytes(reader.array()?)).ok()?,
            headers: reader.headers()?,
            trailers: reader.option(Reader::headers)?,
            body: StoredBody::decode(reader)?,
        })
    }

    fn weight(&self) -> usize {
        let fields = self.headers.iter().chain(self.trailers.iter().flatten());
        let fields = fields.map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD);
        self.body.bytes().len() + fields.sum::<usize>()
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
pub(crate) fn has_validator(headers: &HeaderMap) -> bool {
    headers.contains_key(ETAG) || headers.contains_key(LAST_MODIFIED)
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
