//! The future of a [`GrpcCacheService`](crate::GrpcCacheService).

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Response;

use crate::body::CacheBody;

/// The response future of a [`GrpcCacheService`](crate::GrpcCacheService), whose inner service has
/// the response body `B` and the error `E`.
#[must_use = "a future does nothing unless it is polled"]
pub struct GrpcResponseFuture<B, E>(pub(super) BoxFuture<'static, Result<Response<CacheBody<B>>, E>>);

impl<B, E> Future for GrpcResponseFuture<B, E> {
    type Output = Result<Response<CacheBody<B>>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx)
    }
}

impl<B, E> fmt::Debug for GrpcResponseFuture<B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcResponseFuture").finish_non_exhaustive()
    }
}
