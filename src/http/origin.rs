//! The inner service, bound to one request's body and with its types erased.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use http_body_util::{Empty, Full};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tower::{BoxError, ServiceExt};
use tower_service::Service;

use super::nesting::Nesting;
use super::request::ResponseSource;
use super::rules::fields;
use super::tally::{Meaning, end_call, own_status};
use crate::body::{Payload, ReplayBody};
use crate::engine::{Ending, FetchStart, Loaded};
use crate::model::reason::Reason;
use crate::purge::inherit::{self, Inherited};
use crate::stats::counters::Counters;
use crate::stats::origin::OriginCall;

pub(crate) type Answer<E> = Result<Response<Payload>, E>;

/// It can be called once, since a request body cannot be copied.
pub(crate) struct Origin<E>(State<E>);

enum State<E> {
    Uncalled(Box<dyn Call<E>>),
    /// A request that went alone has its response, and a fill is to keep it.
    Answered(Box<Reply>),
}

/// A response from the origin, with what its entry must know of the call.
pub(crate) struct Reply {
    pub(super) head: http::response::Parts,
    pub(super) body: Payload,
    pub(super) start: FetchStart,
    pub(super) inherited: Inherited,
}

impl Reply {
    pub(super) fn length(&self) -> Option<u64> {
        let has_body = self.head.status != StatusCode::NO_CONTENT;
        fields::content_length(&self.head.headers)
            .filter(|_| has_body)
            .or_else(|| self.body.size_hint().exact())
    }
}

trait Call<E>: Send {
    fn call(
        self: Box<Self>,
        head: Parts,
        tally: OriginCall,
        meaning: Meaning,
    ) -> BoxFuture<'static, Answer<E>>;

    fn spare(&self) -> Option<Origin<E>>;

    fn has_spare(&self) -> bool;
}

/// The service is readied only when it is called, so a waiter holds none of its permits.
pub(crate) fn origin<S, ReqB, ResB>(service: S, body: ReqB) -> Origin<S::Error>
where
    S: Service<Request<ReqB>, Response = Response<ResB>, Future: Send> + Clone + Send + 'static,
    ReqB: Send + 'static,
    ResB: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Origin(State::Uncalled(Box::new((service, body))))
}

impl<S, ReqB, ResB> Call<S::Error> for (S, ReqB)
where
    S: Service<Request<ReqB>, Response = Response<ResB>, Future: Send> + Clone + Send + 'static,
    ReqB: Send + 'static,
    ResB: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    fn call(
        self: Box<Self>,
        head: Parts,
        mut tally: OriginCall,
        meaning: Meaning,
    ) -> BoxFuture<'static, Answer<S::Error>> {
        let (service, body) = *self;
        let erase = move |answer| Ok(end_call(&mut tally, answer, meaning)?.map(Payload::arriving));
        service.oneshot(Request::from_parts(head, body)).map(erase).boxed()
    }

    fn spare(&self) -> Option<Origin<S::Error>> {
        Some(origin(self.0.clone(), empty_body::<ReqB>()?))
    }

    fn has_spare(&self) -> bool {
        empty_body::<ReqB>().is_some()
    }
}

/// The same for a request whose body is at hand, so that each spare call has it too.
#[cfg(feature = "tonic")]
pub(crate) fn repeatable<S, ReqB, ResB>(
    service: S,
    data: Bytes,
    body_of: fn(&Bytes) -> ReqB,
) -> Origin<S::Error>
where
    S: Service<Request<ReqB>, Response = Response<ResB>, Future: Send> + Clone + Send + 'static,
    ReqB: Send + 'static,
    ResB: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Origin(State::Uncalled(Box::new((service, data, body_of))))
}

#[cfg(feature = "tonic")]
impl<S, ReqB, ResB> Call<S::Error> for (S, Bytes, fn(&Bytes) -> ReqB)
where
    S: Service<Request<ReqB>, Response = Response<ResB>, Future: Send> + Clone + Send + 'static,
    ReqB: Send + 'static,
    ResB: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    fn call(
        self: Box<Self>,
        head: Parts,
        tally: OriginCall,
        meaning: Meaning,
    ) -> BoxFuture<'static, Answer<S::Error>> {
        let (service, data, body_of) = *self;
        Box::new((service, body_of(&data))).call(head, tally, meaning)
    }

    fn spare(&self) -> Option<Origin<S::Error>> {
        Some(Origin(State::Uncalled(Box::new(self.clone()))))
    }

    fn has_spare(&self) -> bool {
        true
    }
}

impl<E> Origin<E> {
    pub(super) fn answered(reply: Reply) -> Self {
        Self(State::Answered(Box::new(reply)))
    }

    /// Sends `head` on behalf of `source`.
    pub(super) async fn call<S: ResponseSource>(
        self,
        source: &S,
        mut head: Parts,
        start: FetchStart,
        tally: fn(&Arc<Counters>) -> OriginCall,
    ) -> Result<Reply, E> {
        let service = match self.0 {
            State::Uncalled(service) => service,
            State::Answered(reply) => return Ok(*reply),
        };
        let route = &source.request().route;
        Nesting::descend(route, &mut head);
        let (response, inherited) =
            inherit::collect(async { service.call(head, tally(&route.counters), S::meaning).await }).await;
        let (mut head, body) = response?.into_parts();
        route.policy.responses.strip(&mut head);
        Ok(Reply { head, body, start, inherited })
    }

    /// The same for a fill. The error is how the fill ends.
    pub(crate) async fn call_within<T, S: ResponseSource<Fetched = Result<T, E>>>(
        self,
        deadline: Instant,
        source: &S,
        head: Parts,
        start: FetchStart,
    ) -> Result<Reply, Loaded<S>> {
        match timeout_at(deadline, self.call(source, head, start, OriginCall::fill)).await {
            Ok(reply) => {
                reply.map_err(|error| Loaded::new(Ending::failed(Reason::OriginFailed), Some(Err(error))))
            }
            Err(_) => Err(Loaded::new(Ending::failed(Reason::Timeout), None)),
        }
    }

    /// For a call that is no business of the cache's.
    pub(super) async fn call_as_it_is(self, head: Parts, counters: &Arc<Counters>) -> Answer<E> {
        match self.0 {
            State::Uncalled(service) => service.call(head, OriginCall::alone(counters), own_status).await,
            State::Answered(reply) => Ok(Response::from_parts(reply.head, reply.body)),
        }
    }

    /// One more call, if its body can be made. That is empty, unless this call is `repeatable`.
    pub(super) fn spare(&self) -> Option<Self> {
        if let State::Uncalled(service) = &self.0 { service.spare() } else { None }
    }

    /// Whether [`spare`](Self::spare) would give one. It does not clone the service.
    pub(super) fn has_spare(&self) -> bool {
        matches!(&self.0, State::Uncalled(service) if service.has_spare())
    }
}

type Home<E> = Arc<Mutex<Option<Box<dyn Call<E>>>>>;

/// The means to send a request after its response has begun.
pub(crate) struct Reserve<E>(Kept<E>);

enum Kept<E> {
    /// A GET has no body, so it can be sent any number of times.
    Repeatable(Origin<E>),
    /// Any other call is here only if it was dropped without being made, as it is for a hit or a waiter.
    Unused(Home<E>),
}

impl<E: 'static> Origin<E> {
    /// Also returns itself, to be used as before.
    pub(super) fn with_reserve(self, method: &Method) -> (Self, Reserve<E>) {
        if let Some(spare) = (method == Method::GET).then(|| self.spare()).flatten() {
            return (self, Reserve(Kept::Repeatable(spare)));
        }
        let home = Arc::default();
        let origin = match self.0 {
            State::Uncalled(call) => Lent::origin(call, &home),
            answered => Self(answered),
        };
        (origin, Reserve(Kept::Unused(home)))
    }
}

impl<E: 'static> Reserve<E> {
    pub(super) fn take(&mut self) -> Option<Origin<E>> {
        match &self.0 {
            Kept::Repeatable(origin) => origin.spare(),
            Kept::Unused(home) => {
                let call = home.lock().take()?;
                Some(Lent::origin(call, home))
            }
        }
    }
}

/// A call that goes back to its [`Reserve`] unless it is made.
struct Lent<E> {
    /// It is taken only as this is consumed.
    call: Option<Box<dyn Call<E>>>,
    home: Home<E>,
}

impl<E: 'static> Lent<E> {
    fn origin(call: Box<dyn Call<E>>, home: &Home<E>) -> Origin<E> {
        Origin(State::Uncalled(Box::new(Self { call: Some(call), home: Arc::clone(home) })))
    }
}

impl<E: 'static> Call<E> for Lent<E> {
    fn call(
        mut self: Box<Self>,
        head: Parts,
        tally: OriginCall,
        meaning: Meaning,
    ) -> BoxFuture<'static, Answer<E>> {
        self.call
            .take()
            .map_or_else(|| std::future::pending().boxed(), |call| call.call(head, tally, meaning))
    }

    fn spare(&self) -> Option<Origin<E>> {
        self.call.as_ref()?.spare()
    }

    fn has_spare(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.has_spare())
    }
}

impl<E> Drop for Lent<E> {
    fn drop(&mut self) {
        *self.home.lock() = self.call.take();
    }
}

/// The layer cannot ask for `Default`, which hyper's own request body lacks. So it knows the usual types.
fn empty_body<B: 'static>() -> Option<B> {
    fn make<Known: Body<Data = Bytes> + Default + 'static, B: 'static>() -> Option<B> {
        let cast = |body: &mut dyn Any| body.downcast_mut::<Option<B>>()?.take();
        cast(&mut Some(Known::default())).or_else(|| cast(&mut Some(ReplayBody::new(Known::default()))))
    }
    let usual = make::<UnsyncBoxBody<Bytes, BoxError>, B>()
        .or_else(make::<BoxBody<Bytes, BoxError>, B>)
        .or_else(make::<Empty<Bytes>, B>)
        .or_else(make::<Full<Bytes>, B>)
        .or_else(make::<String, B>);
    #[cfg(feature = "axum")]
    let usual = usual.or_else(make::<axum::body::Body, B>);
    usual
}
