//! The future of a [`CacheService`](crate::CacheService).

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use pin_project::pin_project;
use tower::util::Oneshot;
use tower_service::Service;

use super::invalidate::{Head, Write};
use super::origin::Answer;
use super::policy::Route;
use super::tally::{end_call, own_status};
use crate::body::{CacheBody, Metered, Payload};
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::stats::origin::{OriginBody, OriginCall};

/// The response future of a [`CacheService`](crate::CacheService) around `S`, for a request body `B`.
#[pin_project]
#[must_use = "a future does nothing unless it is polled"]
pub struct ResponseFuture<S: Service<Request<B>>, B> {
    #[pin]
    state: State<S, B>,
    /// The route, if it hides any header.
    hiding: Option<Arc<Route>>,
}

#[pin_project(project = StateProjection)]
enum State<S: Service<Request<B>>, B> {
    Ready(Option<Response<Payload>>),
    Slow(BoxFuture<'static, Answer<S::Error>>),
    Bypass {
        #[pin]
        call: Oneshot<S, Request<B>>,
        reason: Reason,
        write: Option<Box<Write>>,
        tally: OriginCall,
    },
    Purging {
        purge: BoxFuture<'static, ()>,
        answer: Option<Result<S::Response, S::Error>>,
        tally: Option<OriginBody>,
    },
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    pub(super) fn ready(response: Response<Payload>) -> Self {
        Self { state: State::Ready(Some(response)), hiding: None }
    }

    pub(super) fn slow(answer: impl Future<Output = Answer<S::Error>> + Send + 'static) -> Self {
        Self { state: State::Slow(answer.boxed()), hiding: None }
    }

    pub(super) fn hiding(self, route: Option<&Arc<Route>>) -> Self {
        Self { hiding: route.cloned(), ..self }
    }

    pub(super) fn bypass(
        call: Oneshot<S, Request<B>>,
        reason: Reason,
        write: Option<Box<Write>>,
        tally: OriginCall,
    ) -> Self {
        Self { state: State::Bypass { call, reason, write, tally }, hiding: None }
    }
}

impl<S, B, ResB> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<ResB>>,
{
    type Output = Result<Response<CacheBody<ResB>>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut state = this.state;
        let mut response = loop {
            match state.as_mut().project() {
                StateProjection::Ready(response) => {
                    break response.take().map(|response| response.map(CacheBody::handled));
                }
                StateProjection::Slow(answer) => {
                    break Some(ready!(answer.poll_unpin(cx))?.map(CacheBody::handled));
                }
                StateProjection::Bypass { call, reason, write, tally } => {
                    if let Some(write) = write {
                        write.begin();
                    }
                    let mut answer = end_call(tally, ready!(call.poll(cx)), own_status);
                    let head = answer.as_ref().ok().map(Head::of);
                    let purge = write.take().and_then(|write| write.end(head));
                    if let Ok(response) = &mut answer {
                        CacheStatus::bypass(*reason).attach_to(response);
                    }
                    let Some(purge) = purge else { break Some(answer?.map(CacheBody::untouched)) };
                    let tally = answer.as_mut().ok().and_then(|response| response.body_mut().tally.take());
                    let answer = Some(answer.map(|response| response.map(|metered| metered.body)));
                    state.set(State::Purging { purge: purge.boxed(), answer, tally });
                }
                StateProjection::Purging { purge, answer, tally } => {
                    ready!(purge.poll_unpin(cx));
                    let metered = |body| CacheBody::untouched(Metered { body, tally: tally.take() });
                    break answer.take().transpose()?.map(|response| response.map(metered));
                }
            }
        };
        if let (Some(route), Some(response)) = (this.hiding, &mut response) {
            route.policy.responses.hide(response.headers_mut());
        }
        // Only a future that is polled again after it has finished has no response left.
        response.map_or(Poll::Pending, |response| Poll::Ready(Ok(response)))
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
