//! The service that a [`GrpcCacheLayer`] makes.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt};
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tokio::time::{Instant, timeout_at};
use tonic::body::Body as TonicBody;
use tonic::server::NamedService;
use tower::{BoxError, ServiceExt};
use tower_service::Service;

use super::future::GrpcResponseFuture;
use super::layer::GrpcCacheLayer;
use super::source::{self, Grpc, refusal};
use super::{call, message, rules};
use crate::body::{CacheBody, Payload};
use crate::common::grpc;
use crate::http::arrival::Arrival;
use crate::http::download;
use crate::http::invalidate::{Head, Write};
use crate::http::nesting::Nesting;
use crate::http::origin::repeatable;
use crate::http::pass::within_max_passes;
use crate::http::policy::Route;
use crate::http::shadow::Shadow;
use crate::http::tally::end_call;
use crate::http::tidy::tidy;
use crate::model::ids::Digest;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::stats::origin::OriginCall;
use crate::warm::{Meaning, Warming};

/// Caches the listed gRPC methods of the service `S`. See [`GrpcCacheLayer`].
///
/// It is always ready. A call that needs `S` readies a clone of it, so hits keep flowing while `S`
/// is saturated.
#[derive(Clone, Debug)]
pub struct GrpcCacheService<S> {
    pub(super) inner: S,
    pub(super) layer: GrpcCacheLayer,
}

impl<S: NamedService> NamedService for GrpcCacheService<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> GrpcCacheService<S> {
    /// The service that it caches.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The service that it caches. A change to it purges nothing.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Takes the cache off the service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, ReqB, ResB> Service<Request<ReqB>> for GrpcCacheService<S>
where
    S: Service<Request<TonicBody>, Response = Response<ResB>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    ReqB: Body<Data = Bytes> + Send + 'static,
    ReqB::Error: Into<BoxError>,
    ResB: Body<Data = Bytes> + Send + 'static,
    ResB::Error: Into<BoxError>,
{
    type Response = Response<CacheBody<ResB>>;
    type Error = S::Error;
    type Future = GrpcResponseFuture<ResB, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ReqB>) -> Self::Future {
        let (mut head, body) = request.map(TonicBody::new).into_parts();
        let (inner, route) = (self.inner.clone(), Arc::clone(&self.layer.route));
        let sent = route.rehearsal_for(&head).is_none().then(|| tidy(&route.policy, &mut head)).flatten();
        let hiding = (!route.policy.responses.hidden.is_empty()).then(|| Arc::clone(&route));
        let hide = move |mut response: Self::Response| {
            hiding.inspect(|route| route.policy.responses.hide(response.headers_mut()));
            response
        };
        if !self.layer.methods.cover(&head) {
            if let Some(sent) = sent {
                sent.restore(&mut head);
            }
            Nesting::hand_down(&route, &mut head);
            return GrpcResponseFuture(
                pass_unlisted(inner, route, Request::from_parts(head, body)).map_ok(hide).boxed(),
            );
        }
        let deadline = call::timeout(&head.headers).and_then(|timeout| Instant::now().checked_add(timeout));
        GrpcResponseFuture(
            answer(inner, route, head, body, self.layer.max_request, deadline).map_ok(hide).boxed(),
        )
    }
}

async fn answer<S, B>(
    inner: S,
    route: Arc<Route>,
    head: Parts,
    body: TonicBody,
    max_request: usize,
    deadline: Option<Instant>,
) -> Result<Response<CacheBody<B>>, S::Error>
where
    S: Service<Request<TonicBody>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    let is_warming = head.extensions.get::<Warming>().is_some();
    let inner = inner.map_response(without_unlisted_mark);
    let too_late = || {
        route.counters.count_refusal(Reason::Timeout);
        refusal(Reason::Timeout)
    };
    let message = match within(deadline, message::read(body, max_request)).await {
        Some(Ok(message)) => message,
        Some(Err(body)) => return pass_listed(inner, &route, head, body, Reason::RequestBody).await,
        None => return Ok(too_late().map(CacheBody::handled)),
    };
    let arrive = |route: &Arc<Route>, head| source::arrive(route, head, Digest::of(&message));
    if let Some(shadow) = Shadow::begin(&route, &head, arrive) {
        let call = Box::pin(pass_listed(inner, &route, head, message::body_of(&message), shadow.reason()));
        return Ok(Box::pin(shadow.observe(call, rules::passed_as_http)).await?.map(CacheBody::handled));
    }
    let mut response = match arrive(&route, head) {
        Arrival::Hit(response) => response,
        Arrival::Absent => refusal(Reason::Absent),
        // A fill runs in a task of its own, so even its leader can leave without harm to the rest.
        Arrival::Miss(miss) => {
            let answer = download::serve_unprotected(
                miss.into_caller(Grpc::new),
                repeatable(inner, message, message::body_of),
            );
            match within(deadline, answer).await {
                Some(answer) => answer?,
                None => too_late(),
            }
        }
        Arrival::Bypass(head, reason) => {
            return pass_listed(inner, &route, head, message::body_of(&message), reason).await;
        }
    };
    if is_warming && let Payload::Whole { data, trailers } = response.body() {
        let meaning = rules::meaning(response.status(), response.headers(), data, trailers.as_deref());
        response.extensions_mut().insert(Meaning(meaning));
    }
    Ok(response.map(CacheBody::handled))
}

/// A listed method only reads, so it purges nothing.
async fn pass_listed<S, B>(
    inner: S,
    route: &Arc<Route>,
    head: Parts,
    body: TonicBody,
    reason: Reason,
) -> Result<Response<CacheBody<B>>, S::Error>
where
    S: Service<Request<TonicBody>, Response = Response<B>>,
{
    let call = |mut head| {
        Nesting::descend(route, &mut head);
        route.count_bypass(head.uri.path(), reason);
        let mut tally = OriginCall::alone(&route.counters);
        inner
            .oneshot(Request::from_parts(head, body))
            .map(move |answer| end_call(&mut tally, answer, rules::meaning_of_head))
    };
    let mut response = match within_max_passes(route, head, call).await {
        Ok(answer) => answer?,
        Err(reason) => return Ok(refusal(reason).map(CacheBody::handled)),
    };
    CacheStatus::bypass(reason).attach_to(&mut response);
    Ok(response.map(CacheBody::untouched))
}

async fn within<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) => timeout_at(deadline, work).await.ok(),
        None => Some(work.await),
    }
}

/// Layers with different methods may be stacked, so a call counts here only if no other takes it.
async fn pass_unlisted<S, B>(
    inner: S,
    route: Arc<Route>,
    request: Request<TonicBody>,
) -> Result<Response<CacheBody<B>>, S::Error>
where
    S: Service<Request<TonicBody>, Response = Response<B>>,
{
    let taken_outside = request.extensions().get::<Nesting>().is_some_and(|nesting| nesting.depth > 0);
    let (mut head, body) = request.into_parts();
    let may_write = !taken_outside && grpc::is_call(&head.method, &head.headers);
    let write = may_write.then(|| Write::of(&route, &mut head)).flatten();
    let (uri, call) = (head.uri.clone(), |head| {
        let mut tally = OriginCall::alone(&route.counters);
        if taken_outside {
            tally.forget();
        }
        inner
            .oneshot(Request::from_parts(head, body))
            .map(move |answer| end_call(&mut tally, answer, rules::meaning_of_head))
    });
    let mut answer = match within_max_passes(&route, head, call).await {
        Ok(answer) => answer,
        Err(reason) => return Ok(refusal(reason).map(CacheBody::handled)),
    };
    let taken_inside =
        answer.as_ref().is_ok_and(|response| response.extensions().get::<CacheStatus>().is_some());
    let purge =
        write.filter(|_| !taken_inside).and_then(|write| write.end(answer.as_ref().ok().map(Head::of)));
    if !taken_outside && !taken_inside {
        route.count_bypass(uri.path(), Reason::Method);
        if let Ok(response) = &mut answer {
            CacheStatus::bypass(Reason::Method).attach_to(response);
        }
    }
    if let Some(purge) = purge {
        purge.await;
    }
    Ok(answer?.map(CacheBody::untouched))
}

/// A layer further in that only let the POST through must not pass for the one that caches it.
fn without_unlisted_mark<B>(mut response: Response<B>) -> Response<B> {
    if response.extensions().get::<CacheStatus>().is_some_and(|status| status.reason == Some(Reason::Method))
    {
        response.extensions_mut().remove::<CacheStatus>();
        response.headers_mut().remove("cache-status");
    }
    response
}
