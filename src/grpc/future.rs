//! The future of a [`GrpcCacheService`](crate::GrpcCacheService).

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Response;

use crate::body::{CacheBody, Payload};

/// The response future of a [`GrpcCacheService`](crate::GrpcCacheService), whose inner service has
/// the response body `B` and the error `E`.
#[must_use = "a future does nothing unless it is polled"]
pub struct GrpcResponseFuture<B, E>(State<B, E>);

enum State<B, E> {
    Ready(Option<Response<Payload>>),
    Slow(BoxFuture<'static, Result<Response<CacheBody<B>>, E>>),
}

impl<B, E> GrpcResponseFuture<B, E> {
    pub(super) fn ready(response: Response<Payload>) -> Self {
        Self(State::Ready(Some(response)))
    }

    pub(super) fn slow(
        answer: impl Future<Output = Result<Response<CacheBody<B>>, E>> + Send + 'static,
    ) -> Self {
        Self(State::Slow(answer.boxed()))
    }
}

impl<B, E> Future for GrpcResponseFuture<B, E> {
    type Output = Result<Response<CacheBody<B>>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            // Only a future that is polled again after it has finished has no response left.
            State::Ready(response) => response
                .take()
                .map_or(Poll::Pending, |response| Poll::Ready(Ok(response.map(CacheBody::handled)))),
            State::Slow(answer) => answer.poll_unpin(cx),
        }
    }
}

impl<B, E> fmt::Debug for GrpcResponseFuture<B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcResponseFuture").finish_non_exhaustive()
    }
}
