//! A body with its type erased, so that the engine is compiled once for all services.

use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream};
use parking_lot::Mutex;
use pin_project::pin_project;
use tower::BoxError;

use crate::error::BodyError;

pub(crate) enum Payload {
    Whole {
        data: Bytes,
        trailers: Option<Box<HeaderMap>>,
    },
    /// The lock is never contended. It makes the body `Sync`, which axum's and tonic's are not.
    Arriving(Mutex<UnsyncBoxBody<Bytes, BodyError>>),
    Cut(Option<BodyError>),
}

impl Payload {
    pub(crate) fn empty() -> Self {
        Self::whole(Bytes::new(), None)
    }

    pub(crate) fn whole(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        Self::Whole { data, trailers: trailers.map(Box::new) }
    }

    pub(crate) fn arriving<B>(body: B) -> Self
    where
        B: Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        Self::Arriving(Mutex::new(body.map_err(BodyError::new).boxed_unsync()))
    }

    pub(crate) fn streamed(
        frames: impl Stream<Item = Result<Frame<Bytes>, BodyError>> + Send + 'static,
        length: Option<u64>,
    ) -> Self {
        Self::Arriving(Mutex::new(UnsyncBoxBody::new(Streamed { frames: frames.fuse(), remaining: length })))
    }

    /// What has been read of a body, and then the rest of it.
    pub(crate) fn resumed(read: [Bytes; 2], rest: Self, length: Option<u64>) -> Self {
        let read = read.into_iter().filter(|data| !data.is_empty()).map(|data| Ok(Frame::data(data)));
        Self::streamed(stream::iter(read).chain(BodyStream::new(rest)), length)
    }

    /// A range of it, which it must have.
    pub(crate) fn part(self, range: Range<u64>) -> Self {
        let Range { start, end } = range;
        let frames = stream::try_unfold((self, 0), move |(mut body, offset)| async move {
            if offset >= end {
                return Ok(None);
            }
            let frame = body.frame().await.unwrap_or_else(|| Err(BodyError::new("the body ended early")))?;
            let data = frame.into_data().unwrap_or_default();
            let within = |at: u64| at.saturating_sub(offset).min(data.len() as u64) as usize;
            Ok(Some((
                Frame::data(data.slice(within(start)..within(end))),
                (body, offset + data.len() as u64),
            )))
        });
        Self::streamed(frames, Some(end - start))
    }

    pub(crate) fn cut(cause: impl Into<BoxError>) -> Self {
        Self::Cut(Some(BodyError::new(cause)))
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        match self.get_mut() {
            Self::Whole { data, .. } if !data.is_empty() => {
                Poll::Ready(Some(Ok(Frame::data(std::mem::take(data)))))
            }
            Self::Whole { trailers, .. } => {
                Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(*trailers))))
            }
            Self::Arriving(body) => Pin::new(body.get_mut()).poll_frame(cx),
            Self::Cut(error) => Poll::Ready(error.take().map(Err)),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole { data, trailers } => data.is_empty() && trailers.is_none(),
            Self::Arriving(body) => body.lock().is_end_stream(),
            Self::Cut(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole { data, trailers: None } => SizeHint::with_exact(data.len() as u64),
            Self::Arriving(body) => body.lock().size_hint(),
            // With an exact size, HTTP/1 would send `Content-Length` and have nowhere to put trailers.
            Self::Whole { .. } | Self::Cut(_) => SizeHint::default(),
        }
    }
}

#[pin_project]
struct Streamed<S> {
    #[pin]
    frames: S,
    remaining: Option<u64>,
}

impl<S: Stream<Item = Result<Frame<Bytes>, BodyError>>> Body for Streamed<S> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let this = self.project();
        let polled = this.frames.poll_next(cx);
        if let (Poll::Ready(Some(Ok(frame))), Some(remaining)) = (&polled, this.remaining) {
            *remaining = remaining.saturating_sub(frame.data_ref().map_or(0, |data| data.len() as u64));
        }
        polled
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
