//! A response body on its way from the upstream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};
use tower::BoxError;
use tower_stampede::internal::throttle::Throttle;

use super::failure::Failure;
use super::pool::UpstreamBody;
use crate::text::causes;

#[derive(Clone, Copy)]
pub enum Kind {
    /// Cut after this long a silence.
    Document(Duration),
    /// A document that refuses an upload, and ends where its connection does. Closing on the unread upload
    /// is a reset, so a reset is its normal end.
    Refusal(Duration),
    Endless,
    /// A failure becomes the call's status.
    Grpc,
}

pub struct Download {
    /// `None` after a failure.
    body: Option<UpstreamBody>,
    kind: Kind,
    /// Runs only while the upstream is awaited, so a slow client does not count against it.
    silence: Option<Pin<Box<Sleep>>>,
}

impl Download {
    pub fn new(body: UpstreamBody, kind: Kind) -> Self {
        Self { body: Some(body), kind, silence: None }
    }

    fn fail(&mut self, failure: Failure) -> Result<Frame<Bytes>, BoxError> {
        static WARNINGS: Throttle = Throttle::new();
        if let Some(failures) = WARNINGS.admit() {
            tracing::warn!(cause = causes(&failure), failures, "a response body was cut");
        }
        self.body = None;
        match self.kind {
            Kind::Grpc => Ok(Frame::trailers(failure.grpc_trailers())),
            Kind::Document(_) | Kind::Refusal(_) | Kind::Endless => Err(failure.into()),
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        if let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) {
            self.silence = None;
            if matches!((self.kind, &frame), (Kind::Refusal(_), Some(Err(_)))) {
                self.body = None;
                return Poll::Ready(None);
            }
            return Poll::Ready(
                frame.map(|frame| frame.or_else(|error| self.fail(Failure::upstream(error)))),
            );
        }
        let (Kind::Document(limit) | Kind::Refusal(limit)) = self.kind else { return Poll::Pending };
        ready!(self.silence.get_or_insert_with(|| Box::pin(sleep(limit))).as_mut().poll(cx));
        Poll::Ready(Some(self.fail(Failure::UpstreamTimeout)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
