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
use super::message::Unread;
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
        let route = &self.layer.route;
        let sent = route.rehearsal_for(&head).is_none().then(|| tidy(&route.policy, &mut head)).flatten();
        let hiding = (!route.policy.responses.hidden.is_empty()).then(|| Arc::clone(route));
        let hide = move |mut response: Self::Response| {
            hiding.inspect(|route| route.policy.responses.hide(response.headers_mut()));
            response
        };
        if !self.layer.methods.cover(&head) {
            if let Some(sent) = sent {
                sent.restore(&mut head);
            }
            Nesting::hand_down(route, &mut head);
            let answer =
                pass_unlisted(self.inner.clone(), Arc::clone(route), Request::from_parts(head, body));
            return GrpcResponseFuture::slow(answer.map_ok(hide));
        }

        let timeout = call::timeout(&head.headers);
        let deadline = || timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut body = Unread::new(body, self.layer.max_request);
        let Some(message) = body.read_now() else {
            let answer = read_and_answer(self.inner.clone(), Arc::clone(route), head, body, deadline());
            return GrpcResponseFuture::slow(answer.map_ok(hide));
        };
        match Call::arrive(route, head, message) {
            Call { way: Way::Cache(Arrival::Hit(mut response)), is_warming: false, .. } => {
                route.policy.responses.hide(response.headers_mut());
                GrpcResponseFuture::ready(response)
            }
            call => {
                let answer = answer(self.inner.clone(), Arc::clone(route), call, deadline());
                GrpcResponseFuture::slow(answer.map_ok(hide))
            }
        }
    }
}

/// A listed call whose message has been read.
struct Call {
    way: Way,
    message: Bytes,
    is_warming: bool,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each hit an allocation")]
enum Way {
    Cache(Arrival),
    Shadow(Box<Shadow>, Parts),
}

impl Call {
    fn arrive(route: &Arc<Route>, head: Parts, message: Bytes) -> Self {
        let is_warming = head.extensions.get::<Warming>().is_some();
        let arrive = |route: &Arc<Route>, head| source::arrive(route, head, Digest::of(&message));
        let way = match Shadow::begin(route, &head, arrive) {
            Some(shadow) => Way::Shadow(shadow, head),
            None => Way::Cache(arrive(route, head)),
        };
        Self { way, message, is_warming }
    }
}

async fn read_and_answer<S, B>(
    inner: S,
    route: Arc<Route>,
    head: Parts,
    body: Unread,
    deadline: Option<Instant>,
) -> Result<Response<CacheBody<B>>, S::Error>
where
    S: Service<Request<TonicBody>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    match within(deadline, body.read()).await {
        Some(Ok(message)) => {
            let call = Call::arrive(&route, head, message);
            answer(inner, route, call, deadline).await
        }
        Some(Err(body)) => {
            pass_listed(inner.map_response(without_unlisted_mark), &route, head, body, Reason::RequestBody)
                .await
        }
        None => Ok(too_late(&route).map(CacheBody::handled)),
    }
}

async fn answer<S, B>(
    inner: S,
    route: Arc<Route>,
    Call { way, message, is_warming }: Call,
    deadline: Option<Instant>,
) -> Result<Response<CacheBody<B>>, S::Error>
where
    S: Service<Request<TonicBody>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    B: Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    let inner = inner.map_response(without_unlisted_mark);
    let mut response = match way {
        Way::Shadow(shadow, head) => {
            let call =
                Box::pin(pass_listed(inner, &route, head, message::body_of(&message), shadow.reason()));
            return Ok(Box::pin(shadow.observe(call, rules::passed_as_http)).await?.map(CacheBody::handled));
        }
        Way::Cache(Arrival::Hit(response)) => response,
        Way::Cache(Arrival::Absent) => refusal(Reason::Absent),
        // A fill runs in a task of its own, so even its leader can leave without harm to the rest.
        Way::Cache(Arrival::Miss(miss)) => {
            let answer = download::serve_unprotected(
                miss.into_caller(Grpc::new),
                repeatable(inner, message, message::body_of),
            );
            match within(deadline, answer).await {
                Some(answer) => answer?,
                None => too_late(&route),
            }
        }
        Way::Cache(Arrival::Bypass(head, reason)) => {
            return pass_listed(inner, &route, head, message::body_of(&message), reason).await;
        }
    };
    if is_warming && let Payload::Whole { data, trailers } = response.body() {
        let meaning = rules::meaning(response.status(), response.headers(), data, trailers.as_deref());
        response.extensions_mut().insert(Meaning(meaning));
    }
    Ok(response.map(CacheBody::handled))
}

fn too_late(route: &Route) -> Response<Payload> {
    route.counters.count_refusal(Reason::Timeout);
    refusal(Reason::Timeout)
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
