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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_that_shadow_mode_stores_for_a_body_stay() {
        let bytes = |headers: &[(http::HeaderName, &str)]| {
            let mut sum = Checksum::default();
            sum.add(b"page");
            let headers = headers.iter().map(|(name, value)| (name.clone(), value.parse().unwrap()));
            sum.finish(&headers.collect()).to_bytes()
        };
        assert_eq!(bytes(&[]), b"\0\0\0\0\0\0\0\x04\x14\x0a\xb6\x20");
        assert_eq!(
            bytes(&[(CONTENT_ENCODING, "br"), (LOCATION, "/")]),
            b"\xa8\x19\x0b\xca\x00\x00\x00\x04\x6d\xd9\x64\xf4"
        );
        assert_eq!(BodySum::from_bytes(&bytes(&[])), Some(BodySum { coding: 0, sum: 0x4_140a_b620 }));
    }
}
