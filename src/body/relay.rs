//! Carries a fill's bytes to its client, so that the fill runs at the origin's pace.
//!
//! The buffer holds no more than the fill has read, which `max_body` bounds.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use super::Payload;
use crate::error::BodyError;

#[derive(Default)]
struct Buffer {
    unread: BytesMut,
    /// What follows the unread bytes, once the fill has ended.
    rest: Option<Payload>,
    reader: Option<Waker>,
}

/// The writing end. Dropping it before [`finish`](Self::finish) cuts the body.
pub(crate) struct Relay(Weak<Mutex<Buffer>>);

impl Relay {
    pub(crate) fn open(length: Option<u64>) -> (Self, Payload) {
        let buffer = Arc::default();
        (Self(Arc::downgrade(&buffer)), Payload::arriving(Reader { buffer, remaining: length }))
    }

    pub(crate) fn send(&self, data: &[u8]) {
        self.update(|buffer| buffer.unread.extend_from_slice(data));
    }

    pub(crate) fn finish(self, rest: Payload) {
        self.update(|buffer| buffer.rest = Some(rest));
    }

    /// Does nothing once the client has gone.
    fn update(&self, change: impl FnOnce(&mut Buffer)) {
        let Some(buffer) = self.0.upgrade() else { return };
        let mut buffer = buffer.lock();
        change(&mut buffer);
        if let Some(reader) = buffer.reader.take() {
            reader.wake();
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.update(|buffer| {
            buffer.rest.get_or_insert_with(|| Payload::cut("the fill was stopped"));
        });
    }
}

struct Reader {
    buffer: Arc<Mutex<Buffer>>,
    remaining: Option<u64>,
}

impl Body for Reader {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = self.get_mut();
        let mut buffer = this.buffer.lock();
        let polled = if !buffer.unread.is_empty() {
            Poll::Ready(Some(Ok(Frame::data(buffer.unread.split().freeze()))))
        } else if let Some(rest) = &mut buffer.rest {
            Pin::new(rest).poll_frame(cx)
        } else {
            buffer.reader = Some(cx.waker().clone());
            Poll::Pending
        };
        if let (Poll::Ready(Some(Ok(frame))), Some(remaining)) = (&polled, &mut this.remaining) {
            *remaining = remaining.saturating_sub(frame.data_ref().map_or(0, |data| data.len() as u64));
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        let buffer = self.buffer.lock();
        buffer.unread.is_empty() && buffer.rest.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
