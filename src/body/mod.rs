//! Bodies in transit, and the body of a response that has passed through the cache.

mod attendance;
mod audience;
mod chunk_store;
mod follower;
mod memory;
mod metered;
mod payload;
mod pump;
mod reader;
mod replay;
mod spool;
mod transit;
mod write_through;
mod writer;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;
use tower::BoxError;

#[cfg(feature = "gateway")]
pub use self::memory::BodyMemory;
pub(crate) use self::metered::Metered;
pub(crate) use self::payload::Payload;
pub(crate) use self::pump::{Terms, Written};
pub use self::replay::ReplayBody;
pub(crate) use self::transit::Bodies;
pub(crate) use self::writer::Writer;
use crate::error::BodyError;

/// The response body of a [`CacheService`](crate::CacheService): stored bytes, or the inner
/// service's body `B` as it arrives.
#[pin_project]
pub struct CacheBody<B>(#[pin] Kind<B>);

#[pin_project(project = KindProjection)]
enum Kind<B> {
    Untouched(#[pin] Metered<B>),
    Handled(#[pin] Payload),
}

impl<B> CacheBody<B> {
    pub(crate) fn untouched(body: Metered<B>) -> Self {
        Self(Kind::Untouched(body))
    }

    pub(crate) fn handled(payload: Payload) -> Self {
        Self(Kind::Handled(payload))
    }
}

/// An empty body, which middleware outside the cache needs for responses of its own.
impl<B> Default for CacheBody<B> {
    fn default() -> Self {
        Self::handled(Payload::empty())
    }
}

impl<B> fmt::Debug for CacheBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBody").finish_non_exhaustive()
    }
}

impl<B> Body for CacheBody<B>
where
    B: Body<Data = Bytes>,
    B::Error: Into<BoxError>,
{
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        match self.project().0.project() {
            KindProjection::Untouched(body) => body.poll_frame(cx).map_err(BodyError::new),
            KindProjection::Handled(payload) => payload.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Untouched(body) => body.is_end_stream(),
            Kind::Handled(payload) => payload.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Untouched(body) => body.size_hint(),
            Kind::Handled(payload) => payload.size_hint(),
        }
    }
}
