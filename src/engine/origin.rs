//! The inner service, bound to one request's body and with its types erased.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use http_body_util::{Empty, Full};
use tower::{BoxError, ServiceExt};
use tower_service::Service;

use super::nesting::Nesting;
use super::node::Route;
use crate::body::Payload;

pub(crate) type Answer<E> = Result<Response<Payload>, E>;

/// It can be called once, since a request body cannot be copied.
pub(crate) struct Origin<E>(Box<dyn Call<E>>);

trait Call<E>: Send {
    fn call(self: Box<Self>, head: Parts) -> BoxFuture<'static, Answer<E>>;

    fn spare(&self) -> Option<Origin<E>>;
}

/// The service is readied only when it is called, so a waiter holds none of its permits.
pub(crate) fn origin<S, ReqB, ResB>(service: S, body: ReqB) -> Origin<S::Error>
where
    S: Service<Request<ReqB>, Response = Response<ResB>, Future: Send> + Clone + Send + 'static,
    ReqB: Send + 'static,
    ResB: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Origin(Box::new((service, body)))
}

impl<S, ReqB, ResB> Call<S::Error> for (S, ReqB)
where
    S: Service<Request<ReqB>, Response = Response<ResB>, Future: Send> + Clone + Send + 'static,
    ReqB: Send + 'static,
    ResB: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    fn call(self: Box<Self>, head: Parts) -> BoxFuture<'static, Answer<S::Error>> {
        let (service, body) = *self;
        service
            .oneshot(Request::from_parts(head, body))
            .map_ok(|response| response.map(Payload::arriving))
            .boxed()
    }

    fn spare(&self) -> Option<Origin<S::Error>> {
        Some(origin(self.0.clone(), empty_body::<ReqB>()?))
    }
}

impl<E> Origin<E> {
    pub(super) fn call(self, route: &Arc<Route>, mut head: Parts) -> BoxFuture<'static, Answer<E>> {
        Nesting::descend(route, &mut head);
        self.0.call(head)
    }

    /// For a call that is no business of the cache's.
    pub(super) fn call_as_it_is(self, head: Parts) -> BoxFuture<'static, Answer<E>> {
        self.0.call(head)
    }

    /// One more call, with an empty body, if the body's type lets one be made.
    pub(super) fn spare(&self) -> Option<Self> {
        self.0.spare()
    }
}

/// The layer cannot ask for `Default`, which hyper's own request body lacks. So it knows the usual types.
fn empty_body<B: 'static>() -> Option<B> {
    fn make<Known: Default + 'static, B: 'static>() -> Option<B> {
        (&mut Some(Known::default()) as &mut dyn Any).downcast_mut::<Option<B>>()?.take()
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
