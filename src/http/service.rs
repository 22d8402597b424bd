//! The service that a [`CacheLayer`](crate::CacheLayer) makes.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower::{BoxError, ServiceExt};
use tower_service::Service;

use super::arrival::{Arrival, arrive};
use super::future::ResponseFuture;
use super::invalidate::Write;
use super::nesting::Nesting;
use super::origin::origin;
use super::policy::Route;
use super::rules::upgrade;
use super::shadow::Shadow;
use super::source::Http;
use super::{download, encodings, key, pass, respond, shortcut, tidy};
use crate::body::CacheBody;
use crate::model::reason::Reason;
use crate::stats::origin::OriginCall;
use crate::warm::Warming;

/// Caches the responses of the service `S`. See [`CacheLayer`](crate::CacheLayer).
///
/// It is always ready. A request that needs `S` readies a clone of it, so hits keep flowing while
/// `S` is saturated.
#[derive(Clone)]
pub struct CacheService<S> {
    pub(crate) inner: S,
    pub(crate) route: Arc<Route>,
}

impl<S> CacheService<S> {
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

impl<S, ReqB, ResB> Service<Request<ReqB>> for CacheService<S>
where
    S: Service<Request<ReqB>, Response = Response<ResB>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    ReqB: Body + Send + 'static,
    ResB: Body<Data = Bytes> + Send + 'static,
    ResB::Error: Into<BoxError>,
{
    type Response = Response<CacheBody<ResB>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, ReqB>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ReqB>) -> Self::Future {
        let ((mut head, body), policy) = (request.into_parts(), &self.route.policy);
        let hiding = (!policy.responses.hidden.is_empty()).then_some(&self.route);
        let is_empty = body.is_end_stream() || body.size_hint().exact() == Some(0);
        if let Some(shadow) = Shadow::begin(&self.route, &head, |route, head| arrive(route, head, is_empty)) {
            let origin = origin(self.inner.clone(), body);
            let call = pass::bypass(Arc::clone(&self.route), head, origin, shadow.reason());
            return ResponseFuture::slow(shadow.observe(call, |head, _| head)).hiding(hiding);
        }
        let mut sent = tidy::tidy(policy, &mut head);
        if !policy.rewrites.encodings.is_empty() && is_empty && head.extensions.get::<Warming>().is_some() {
            let origin = origin(self.inner.clone(), body);
            return ResponseFuture::slow(encodings::warm_each(Arc::clone(&self.route), head, origin))
                .hiding(hiding);
        }
        let mut arrival = arrive(&self.route, head, is_empty);
        if let Arrival::Bypass(head, _) = &mut arrival
            && let Some(sent) = sent.take()
        {
            sent.restore(head);
        }
        let future = match arrival {
            Arrival::Hit(mut response) => {
                if let Some(sent) = &sent {
                    sent.complete_redirect(policy, &mut response);
                }
                download::protect_hit(&mut response, || origin(self.inner.clone(), body));
                policy.responses.hide(response.headers_mut());
                return ResponseFuture::ready(response);
            }
            Arrival::Absent => ResponseFuture::ready(respond::refusal(Reason::Absent, None)),
            Arrival::Miss(miss) => match shortcut::find(&miss) {
                Some(shortcut) => {
                    let (route, mut head, profile) = shortcut::begin(&shortcut, miss);
                    if let Some(sent) = sent {
                        sent.restore(&mut head);
                    }
                    let request = Request::from_parts(head, body);
                    ResponseFuture::slow(shortcut::call(
                        shortcut,
                        route,
                        profile,
                        self.inner.clone(),
                        request,
                    ))
                }
                None => {
                    let origin = origin(self.inner.clone(), body);
                    let answer = download::serve(Http::caller(miss, &origin), origin);
                    ResponseFuture::slow(tidy::completing_redirect(sent, &self.route, answer))
                }
            },
            Arrival::Bypass(head, reason) if self.route.node.permits.bounds_passes() => {
                let origin = origin(self.inner.clone(), body);
                ResponseFuture::slow(pass::bypass(Arc::clone(&self.route), head, origin, reason))
            }
            Arrival::Bypass(mut head, reason) => {
                upgrade::decline_offer(&mut head.headers);
                self.route.count_bypass(key::full_uri(&head).path(), reason);
                let write = Write::of(&self.route, &mut head);
                Nesting::hand_down(&self.route, &mut head);
                ResponseFuture::bypass(
                    self.inner.clone().oneshot(Request::from_parts(head, body)),
                    reason,
                    write,
                    OriginCall::alone(&self.route.counters),
                )
            }
        };
        future.hiding(hiding)
    }
}

impl<S: fmt::Debug> fmt::Debug for CacheService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheService")
            .field("inner", &self.inner)
            .field("policy", &self.route.policy)
            .finish()
    }
}
