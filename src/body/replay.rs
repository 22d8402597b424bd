//! A request body whose start the cache has read.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;

/// The request body that a [`BodyCacheService`](crate::BodyCacheService) gives its inner service: the client's
/// body `B`, from its first byte.
pub struct ReplayBody<B: Body> {
    read: Bytes,
    /// The trailers or the error that ended the reading.
    last: Option<Box<Result<Frame<Bytes>, B::Error>>>,
    rest: Option<Pin<Box<B>>>,
}

impl<B: Body<Data = Bytes>> ReplayBody<B> {
    pub(crate) fn new(body: B) -> Self {
        Self { read: Bytes::new(), last: None, rest: (!body.is_end_stream()).then(|| Box::pin(body)) }
    }

    /// Reads to the end, or until `is_enough` says so of the bytes so far. Dropping the future loses nothing.
    pub(crate) async fn read_ahead(&mut self, is_enough: impl Fn(&[u8]) -> bool) {
        while let Some(rest) = self.rest.as_mut().filter(|_| !is_enough(&self.read)) {
            match rest.frame().await.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(chunk))) => append(&mut self.read, chunk),
                Some(Ok(Err(trailers))) => (self.last, self.rest) = (Some(Box::new(Ok(trailers))), None),
                Some(Err(error)) => (self.last, self.rest) = (Some(Box::new(Err(error))), None),
                None => self.rest = None,
            }
            // Endless empty frames would otherwise starve a timer.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// All of it, if it has been read to a plain end.
    pub(crate) fn whole(&self) -> Option<&Bytes> {
        (self.rest.is_none() && self.last.is_none()).then_some(&self.read)
    }
}

/// Most bodies come in one piece, which needs no copy.
fn append(read: &mut Bytes, chunk: Bytes) {
    if read.is_empty() {
        *read = chunk;
    } else {
        let mut joined = BytesMut::from(std::mem::take(read));
        joined.extend_from_slice(&chunk);
        *read = joined.freeze();
    }
}

impl<B: Body<Data = Bytes>> Body for ReplayBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Self { read, last, rest } = self.get_mut();
        match rest {
            _ if !read.is_empty() => Poll::Ready(Some(Ok(Frame::data(std::mem::take(read))))),
            Some(rest) => rest.as_mut().poll_frame(cx),
            None => Poll::Ready(last.take().map(|last| *last)),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty()
            && self.last.is_none()
            && self.rest.as_ref().is_none_or(|rest| rest.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Some(rest) => rest.size_hint().exact(),
            None => self.last.is_none().then_some(0),
        };
        rest.map(|rest| SizeHint::with_exact(rest.saturating_add(self.read.len() as u64))).unwrap_or_default()
    }
}

impl<B: Body> fmt::Debug for ReplayBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplayBody").finish_non_exhaustive()
    }
}
