//! A response's fingerprint, which is the same however its body was cut into frames or gzipped.

use http::StatusCode;
use http::header::{CONTENT_ENCODING, HeaderMap, LOCATION};

use super::{syntax, verdict};
use crate::model::expiry::Class;
use crate::model::fingerprint::{BodySum, Fingerprint};

/// The CRC-32 and the length of a body. A gzip stream ends in those of its content (RFC 1952 §2.3.1), so it need not
/// be unpacked, and its time stamp and any padding against BREACH do not count.
#[derive(Clone, Default)]
pub(crate) struct Checksum {
    crc: crc32fast::Hasher,
    length: u64,
    /// The last eight bytes, with the latest highest.
    tail: u64,
}

impl Checksum {
    pub(crate) fn add(&mut self, data: &[u8]) {
        self.crc.update(data);
        self.length += data.len() as u64;
        for byte in data.iter().skip(data.len().saturating_sub(8)) {
            self.tail = self.tail >> 8 | u64::from(*byte) << 56;
        }
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    /// The target of a redirect counts as a part of its body.
    pub(crate) fn finish(self, headers: &HeaderMap) -> BodySum {
        let own = self.length << 32 | u64::from(self.crc.finalize());
        let coding =
            syntax::single(headers, CONTENT_ENCODING).unwrap_or_default().trim_ascii().to_ascii_lowercase();
        let (coding, sum) = match &*coding {
            b"" | b"identity" => (0, own),
            b"gzip" | b"x-gzip" => (0, self.tail),
            other => (crc32fast::hash(other), own),
        };
        let location = headers.get(LOCATION).map_or(0, |target| crc32fast::hash(target.as_bytes()));
        BodySum { coding, sum: sum ^ u64::from(location) }
    }
}

/// `None` for an answer that says nothing of the page: the origin has failed, or could not read the request.
pub(crate) fn fingerprint(status: StatusCode, body: Option<BodySum>) -> Option<Fingerprint> {
    let is_malformed =
        matches!(status, StatusCode::BAD_REQUEST | StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
    (!is_malformed && verdict::class(status) != Class::Failure)
        .then_some(Fingerprint { status: status.as_u16(), body })
}
