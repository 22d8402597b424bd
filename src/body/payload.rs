//! A body with its type erased, so that the engine is compiled once for all services.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;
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
