//! The inner service, bound to one request's body and with its types erased.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tower::{BoxError, ServiceExt};
use tower_service::Service;

use super::nesting::Nesting;
use super::node::Route;
use crate::body::Payload;

pub(crate) type Answer<E> = Result<Response<Payload>, E>;

/// It can be called once, since a request body cannot be copied.
pub(crate) struct Origin<E>(Box<dyn FnOnce(Parts) -> BoxFuture<'static, Answer<E>> + Send>);

/// The service is readied only when it is called, so a waiter holds none of its permits.
pub(crate) fn origin<S, ReqB, ResB>(service: S, body: ReqB) -> Origin<S::Error>
where
    S: Service<Request<ReqB>, Response = Response<ResB>> + Send + 'static,
    S::Future: Send,
    ReqB: Send + 'static,
    ResB: Body<Data = Bytes> + Send + 'static,
    ResB::Error: Into<BoxError>,
{
    Origin(Box::new(move |head| {
        service
            .oneshot(Request::from_parts(head, body))
            .map_ok(|response| response.map(Payload::arriving))
            .boxed()
    }))
}

impl<E> Origin<E> {
    pub(super) fn call(self, route: &Arc<Route>, mut head: Parts) -> BoxFuture<'static, Answer<E>> {
        Nesting::descend(route, &mut head);
        (self.0)(head)
    }
}
