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

    /// It ends in an error unless it has just this many bytes. The last of them wait for its end, or a longer body
    /// could pass for a whole one.
    pub(crate) fn of_length(self, length: u64) -> Self {
        let wrong_length = || BodyError::new("the body is not as long as its Content-Length");
        let frames = stream::try_unfold((self, length), move |(mut body, left)| async move {
            let Some(frame) = body.frame().await.transpose()? else {
                return if left == 0 { Ok(None) } else { Err(wrong_length()) };
            };
            let read = frame.data_ref().map_or(0, |data| data.len() as u64);
            let left = left.checked_sub(read).ok_or_else(wrong_length)?;
            if left == 0 && read > 0 {
                let mut trailers = None;
                while let Some(next) = body.frame().await.transpose()? {
                    match next.into_data() {
                        Ok(data) if !data.is_empty() => return Err(wrong_length()),
                        Ok(_) => {}
                        Err(next) => trailers = next.into_trailers().ok(),
                    }
                }
                body = Self::whole(Bytes::new(), trailers);
            }
            Ok(Some((frame, (body, left))))
        });
        Self::streamed(frames, Some(length))
    }

    /// Waits for its first bytes, and keeps them.
    pub(crate) async fn until_begun(&mut self) -> Result<(), BodyError> {
        let length = self.size_hint().exact();
        let first = self.frame().await.transpose()?.and_then(|frame| frame.into_data().ok());
        self.put_back(first.unwrap_or_default(), length);
        Ok(())
    }

    /// Takes its next `length` bytes, and shows them to `inspect`. `None` if it ends before.
    pub(crate) async fn read_past(
        &mut self,
        mut length: u64,
        mut inspect: impl FnMut(&[u8]),
    ) -> Result<(), BodyError> {
        while length > 0 {
            tokio::task::coop::consume_budget().await;
            let data = self.frame().await.transpose()?.and_then(|frame| frame.into_data().ok());
            let mut data = data.ok_or_else(|| BodyError::new("the body ended early"))?;
            let passed = data.split_to(data.len().min(usize::try_from(length).unwrap_or(usize::MAX)));
            inspect(&passed);
            length -= passed.len() as u64;
            if !data.is_empty() {
                self.put_back(data, None);
            }
        }
        Ok(())
    }

    fn put_back(&mut self, data: Bytes, length: Option<u64>) {
        *self = Self::resumed([data, Bytes::new()], std::mem::replace(self, Self::empty()), length);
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
