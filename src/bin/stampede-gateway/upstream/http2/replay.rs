//! A request body that can start again, for as long as little of it has been read.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};
use tower::BoxError;

use crate::upstream::upload::Upload;

/// It is held only until the response has a head.
const MAX_COPY: usize = 256 << 10;

#[derive(Clone, Default)]
struct Frames {
    /// Copied, since a slice would keep the whole of a socket's buffer alive.
    data: Vec<u8>,
    trailers: Option<HeaderMap>,
}

impl Frames {
    fn with(mut self, frame: &Frame<Bytes>) -> Option<Self> {
        match frame.data_ref() {
            Some(data) if self.data.len() + data.len() > MAX_COPY => return None,
            Some(data) => self.data.extend_from_slice(data),
            None => self.trailers = frame.trailers_ref().cloned(),
        }
        Some(self)
    }

    fn pop(&mut self) -> Option<Frame<Bytes>> {
        if self.data.is_empty() {
            self.trailers.take().map(Frame::trailers)
        } else {
            Some(Frame::data(std::mem::take(&mut self.data).into()))
        }
    }
}

pub struct Replay {
    upload: Upload,
    /// All that was read of the upload. `None` once it cannot start again.
    copy: Option<Frames>,
    /// What this try has yet to send of the copy.
    due: Frames,
}

impl Replay {
    pub fn new(upload: Upload) -> Self {
        Self { upload, copy: Some(Frames::default()), due: Frames::default() }
    }

    pub fn rewound(self) -> Option<Self> {
        Some(Self { due: self.copy.clone()?, ..self })
    }

    pub fn stop_copying(&mut self) {
        self.copy = None;
    }
}

impl Body for Replay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(frame) = self.due.pop() {
            return Poll::Ready(Some(Ok(frame)));
        }
        let frame = ready!(Pin::new(&mut self.upload).poll_frame(cx));
        match &frame {
            Some(Ok(frame)) => self.copy = self.copy.take().and_then(|copy| copy.with(frame)),
            Some(Err(_)) => self.stop_copying(),
            // A body that has ended must not be polled again.
            None => self.upload = Upload::default(),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.due.data.is_empty() && self.due.trailers.is_none() && self.upload.is_end_stream()
    }
}
