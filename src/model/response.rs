//! The content of an HTTP or gRPC entry.

use bytes::{BufMut, Bytes};
use http::header::{ETAG, LAST_MODIFIED};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::codec::{Content, Reader, put_bytes, put_length, put_option};

/// What a header costs in memory beyond its text.
const HEADER_OVERHEAD: usize = 160;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredResponse {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) trailers: Option<HeaderMap>,
    pub(crate) body: Bytes,
}

impl Content for StoredResponse {
    const KIND: u8 = b'e';

    fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.body.len() + 1024);
        out.put_u16(self.status.as_u16());
        put_headers(out, &self.headers);
        put_option(out, self.trailers.as_ref(), put_headers);
        put_bytes(out, &self.body);
    }

    fn decode(reader: &mut Reader) -> Option<Self> {
        Some(Self {
            status: StatusCode::from_u16(u16::from_be_bytes(reader.array()?)).ok()?,
            headers: headers(reader)?,
            trailers: reader.option(headers)?,
            body: reader.bytes()?,
        })
    }

    fn weight(&self) -> usize {
        let fields = self.headers.iter().chain(self.trailers.iter().flatten());
        let fields = fields.map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD);
        self.body.len() + fields.sum::<usize>()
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

fn put_headers(out: &mut Vec<u8>, headers: &HeaderMap) {
    put_length(out, headers.len());
    for (name, value) in headers {
        put_bytes(out, name.as_ref());
        put_bytes(out, value.as_bytes());
    }
}

fn headers(reader: &mut Reader) -> Option<HeaderMap> {
    let count = reader.length()?;
    let mut headers = HeaderMap::with_capacity(count.min(64));
    for _ in 0..count {
        headers.try_append(reader.name()?, HeaderValue::from_maybe_shared(reader.bytes()?).ok()?).ok()?;
    }
    Some(headers)
}
