//! A request body on its way upstream, and the deadline for the answer to it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tower::BoxError;

use super::failure::Failure;
use crate::message::BoxBody;

/// Whom the exchange is waiting for, and since when.
#[derive(Clone, Copy)]
enum Turn {
    Upstream(Instant),
    Client(Instant),
    ClientFailed,
}

/// Without a body to send, it is the upstream's turn from the start.
pub struct Progress {
    started: Instant,
    turn: Option<Arc<Mutex<Turn>>>,
}

impl Progress {
    fn turn(&self) -> Turn {
        self.turn.as_ref().map_or(Turn::Upstream(self.started), |turn| *turn.lock())
    }

    pub fn client_failed(&self) -> bool {
        matches!(self.turn(), Turn::ClientFailed)
    }

    /// Ends when either side has kept the other waiting for its limit. A slow upload that keeps
    /// moving counts against neither.
    pub async fn stalled(&self, upstream: Duration, client: Option<Duration>) -> Failure {
        let period = client.map_or(upstream, |client| client.min(upstream));
        let mut now = self.started;
        loop {
            let (deadline, failure) = match (self.turn(), client) {
                (Turn::Upstream(since), _) => (since + upstream, Failure::UpstreamTimeout),
                (Turn::Client(since), Some(client)) => (since + client, Failure::RequestTimeout),
                (Turn::Client(_), None) => (now + period, Failure::RequestTimeout),
                (Turn::ClientFailed, _) => (now, Failure::Request),
            };
            if deadline <= now {
                return failure;
            }
            sleep_until(deadline.min(now + period)).await;
            now = Instant::now();
        }
    }
}

/// The default is an empty one.
#[derive(Default)]
pub struct Upload {
    body: BoxBody,
    turn: Option<Arc<Mutex<Turn>>>,
}

impl Upload {
    pub fn start(body: BoxBody) -> (Self, Progress) {
        let started = Instant::now();
        let turn = (!body.is_end_stream()).then(|| Arc::new(Mutex::new(Turn::Upstream(started))));
        (Self { body, turn: turn.clone() }, Progress { started, turn })
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        let Some(turn) = &self.turn else { return frame };
        let mut turn = turn.lock();
        *turn = match (&frame, *turn) {
            (Poll::Pending, Turn::Client(since)) => Turn::Client(since),
            (Poll::Pending, _) => Turn::Client(Instant::now()),
            (Poll::Ready(Some(Err(_))), _) => Turn::ClientFailed,
            (Poll::Ready(_), _) => Turn::Upstream(Instant::now()),
        };
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
