//! A layer that also caches POST and QUERY requests, by their bodies.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use pin_project::pin_project;
use tower::{BoxError, Layer};
use tower_service::Service;

use super::future::ResponseFuture;
use super::invalidate::IsHarmless;
use super::layer::CacheLayer;
use super::request::BodyDigest;
use super::rules::fields;
use super::rules::request::traits;
use super::service::CacheService;
use crate::body::{CacheBody, ReplayBody};
use crate::model::ids::Digest;
use crate::model::reason::Reason;

/// A client that states no length may be waiting for a reply before it sends more.
const PATIENCE: Duration = Duration::from_secs(1);

type IsRead = dyn Fn(&Parts, &[u8]) -> bool + Send + Sync;

/// Caches GET requests, and the POST and QUERY requests that only read. [`CacheLayer::by_body`] makes it.
#[derive(Clone)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct BodyCacheLayer {
    layer: CacheLayer,
    max_request: usize,
    is_read: Arc<IsRead>,
}

/// # Reads with a body
impl CacheLayer {
    /// Also caches each POST or QUERY of up to `max_request` bytes that `is_read` picks by its head and body.
    /// Call it after the other settings.
    ///
    /// The method, the body's bytes, `Content-Type` and `Content-Encoding` join the key. Such a read purges nothing,
    /// under an outer layer too. Any other POST is a write as usual, and purges the reads of its path. That includes
    /// one over the limit, so set [`purge_on_write(false)`](Self::purge_on_write) for a route that never writes.
    ///
    /// ```
    /// use axum::{Router, routing::post};
    /// use tower_stampede::{Cache, CacheLayer};
    ///
    /// let cached = CacheLayer::new(&Cache::in_memory()).by_body(16 << 10, |head, _body| head.uri.path() == "/search");
    /// let app: Router = Router::new().route("/search", post(|words: String| async { words })).layer(cached);
    /// ```
    pub fn by_body(
        self,
        max_request: usize,
        is_read: impl Fn(&Parts, &[u8]) -> bool + Send + Sync + 'static,
    ) -> BodyCacheLayer {
        BodyCacheLayer { layer: self, max_request, is_read: Arc::new(is_read) }
    }
}

impl<S> Layer<S> for BodyCacheLayer {
    type Service = BodyCacheService<S>;

    fn layer(&self, inner: S) -> BodyCacheService<S> {
        BodyCacheService { cached: self.layer.layer(inner), settings: Arc::new(self.clone()) }
    }
}

impl BodyCacheLayer {
    /// A POST that stands for another method, or has a precondition, may write whatever its body says.
    fn may_be_read(&self, head: &Parts, length: Option<u64>) -> bool {
        let bypass = || traits(&head.headers, &self.layer.route.policy.credentials).bypass;
        matches!(head.method, Method::POST | Method::QUERY)
            && length.is_none_or(|length| length <= self.max_request as u64)
            && matches!(bypass(), None | Some(Reason::RequestBody))
    }

    async fn digest_of_read<B: Body<Data = Bytes>>(
        &self,
        head: &Parts,
        body: &mut ReplayBody<B>,
        length: Option<u64>,
    ) -> Option<Digest> {
        let reading = body.read_ahead(|read| read.len() > self.max_request);
        match length {
            Some(_) => reading.await,
            None => tokio::time::timeout(PATIENCE, reading).await.ok()?,
        }
        body.whole().filter(|body| (self.is_read)(head, body)).map(|body| Digest::of(body))
    }
}

impl fmt::Debug for BodyCacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodyCacheLayer")
            .field("layer", &self.layer)
            .field("max_request", &self.max_request)
            .finish_non_exhaustive()
    }
}

/// The service that a [`BodyCacheLayer`] makes. Like a [`CacheService`], it is always ready.
#[derive(Clone, Debug)]
pub struct BodyCacheService<S> {
    cached: CacheService<S>,
    settings: Arc<BodyCacheLayer>,
}

impl<S> BodyCacheService<S> {
    /// The service that it caches.
    pub fn get_ref(&self) -> &S {
        &self.cached.inner
    }

    /// The service that it caches. A change to it purges nothing.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.cached.inner
    }

    /// Takes the cache off the service.
    pub fn into_inner(self) -> S {
        self.cached.inner
    }
}

impl<S, ReqB, ResB> Service<Request<ReqB>> for BodyCacheService<S>
where
    S: Service<Request<ReplayBody<ReqB>>, Response = Response<ResB>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    ReqB: Body<Data = Bytes> + Send + 'static,
    ReqB::Error: Send,
    ResB: Body<Data = Bytes> + Send + 'static,
    ResB::Error: Into<BoxError>,
{
    type Response = Response<CacheBody<ResB>>;
    type Error = S::Error;
    type Future = BodyResponseFuture<S, ReqB, ResB>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ReqB>) -> Self::Future {
        let (mut head, mut body) = request.map(ReplayBody::new).into_parts();
        // The innermost layer caches, so an outer one's verdict does not count here.
        head.extensions.remove::<BodyDigest>();
        let length = fields::content_length(&head.headers).or(body.size_hint().exact());
        if !self.settings.may_be_read(&head, length) {
            IsHarmless::set(&head, false);
            return BodyResponseFuture(Either::Left(self.cached.call(Request::from_parts(head, body))));
        }
        let Self { mut cached, settings } = self.clone();
        let answer = async move {
            // Nothing has been written while the body is read, so a client that hangs up purges nothing.
            IsHarmless::set(&head, true);
            let digest = settings.digest_of_read(&head, &mut body, length).await;
            IsHarmless::set(&head, digest.is_some());
            if let Some(digest) = digest {
                head.extensions.insert(BodyDigest(digest));
            }
            cached.call(Request::from_parts(head, body)).await
        };
        BodyResponseFuture(Either::Right(answer.boxed()))
    }
}

type AfterReading<B, E> = BoxFuture<'static, Result<Response<CacheBody<B>>, E>>;
type AtOnceOrAfterReading<S, ReqB, ResB> =
    Either<ResponseFuture<S, ReqB>, AfterReading<ResB, <S as Service<Request<ReqB>>>::Error>>;

/// The response future of a [`BodyCacheService`] around `S`, for the request body `ReqB` and the response body `ResB`.
#[pin_project]
#[must_use = "a future does nothing unless it is polled"]
pub struct BodyResponseFuture<S: Service<Request<ReplayBody<ReqB>>>, ReqB: Body, ResB>(
    #[pin] AtOnceOrAfterReading<S, ReplayBody<ReqB>, ResB>,
);

impl<S, ReqB: Body, ResB> Future for BodyResponseFuture<S, ReqB, ResB>
where
    S: Service<Request<ReplayBody<ReqB>>, Response = Response<ResB>>,
{
    type Output = Result<Response<CacheBody<ResB>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().0.poll(cx)
    }
}

impl<S: Service<Request<ReplayBody<ReqB>>>, ReqB: Body, ResB> fmt::Debug
    for BodyResponseFuture<S, ReqB, ResB>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodyResponseFuture").finish_non_exhaustive()
    }
}
