//! Reads the items of an array reply in order.

use std::str::FromStr;

use bytes::Bytes;
pub(super) use redis_protocol::resp2::types::BytesFrame as Frame;

use super::fault::Fault;

pub(super) struct Items(std::vec::IntoIter<Frame>);

/// The bytes are a slice of the socket's buffer, so whoever keeps them for long must copy them.
pub(super) fn bytes_of(frame: Frame) -> Option<Bytes> {
    match frame {
        Frame::BulkString(data) => Some(data),
        _ => None,
    }
}

/// For the reply to `PTTL`.
pub(super) fn is_no_expiry(frame: &Frame) -> bool {
    matches!(frame, Frame::Integer(-1))
}

impl Items {
    pub(super) fn of(frame: Frame) -> Result<Self, Fault> {
        match frame {
            Frame::Array(data) => Ok(Self(data.into_iter())),
            _ => Err(Fault::unexpected_reply()),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.as_slice().is_empty()
    }

    pub(super) fn number(&mut self) -> Result<u64, Fault> {
        match self.0.next() {
            Some(Frame::Integer(data)) => u64::try_from(data).map_err(|_| Fault::unexpected_reply()),
            _ => Err(Fault::unexpected_reply()),
        }
    }

    pub(super) fn bytes(&mut self) -> Result<Bytes, Fault> {
        self.0.next().and_then(bytes_of).ok_or_else(Fault::unexpected_reply)
    }

    /// Takes one item, whether or not `parse` accepts it.
    pub(super) fn text<T>(&mut self, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Fault> {
        let parsed = match self.0.next() {
            Some(Frame::BulkString(data)) => str::from_utf8(&data).ok().and_then(parse),
            // Dragonfly gives a script whole scores as numbers.
            Some(Frame::Integer(data)) => parse(itoa::Buffer::new().format(data)),
            _ => None,
        };
        parsed.ok_or_else(Fault::unexpected_reply)
    }

    pub(super) fn parse<T: FromStr>(&mut self) -> Result<T, Fault> {
        self.text(|text| text.parse().ok())
    }

    pub(super) fn array(&mut self) -> Result<Self, Fault> {
        self.0.next().ok_or_else(Fault::unexpected_reply).and_then(Self::of)
    }
}
