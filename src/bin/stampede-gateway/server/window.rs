//! Resets an HTTP/2 stream whose client grants no window.
//!
//! Such a client still reads its socket, so its connection looks well. hyper takes a piece of the body,
//! waits for room, and only then asks for the next. So the body notes when it gave a piece, and the
//! stream's task ends if that is too long ago. A stream that never waits touches no timer.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};

use super::backlog::{Backlog, Charge};

/// One HTTP/2 frame. With larger pieces, a slow reader would look like a stalled one.
const PIECE: usize = 16 << 10;
/// Smaller data is not counted in the backlog. On every stream at once, it would come to 1 MiB.
const LEAST_COUNTED: usize = 4 << 10;

tokio::task_local! {
    /// When the body gave the piece that hyper holds.
    static HELD_SINCE: Cell<Option<Instant>>;
}

/// Runs each stream of a connection. One that has to wait gets a task, which a small hit never needs.
#[derive(Clone, Copy)]
pub struct StreamExecutor {
    pub client_timeout: Duration,
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let mut watched =
            Watched { stream: Box::pin(stream), held_since: None, limit: self.client_timeout, timer: None };
        // As in a task, a panic ends this stream and not its connection.
        if AssertUnwindSafe(&mut watched).catch_unwind().now_or_never().is_none() {
            tokio::spawn(watched);
        }
    }
}

struct Watched<F> {
    stream: Pin<Box<F>>,
    /// The value of [`HELD_SINCE`] between two polls.
    held_since: Option<Instant>,
    limit: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<F: Future> Future for Watched<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let has_ended = HELD_SINCE.sync_scope(Cell::new(this.held_since), || {
            let outcome = this.stream.as_mut().poll(cx);
            this.held_since = HELD_SINCE.with(Cell::get);
            outcome.is_ready()
        });
        if has_ended {
            return Poll::Ready(());
        }
        let Some(since) = this.held_since else { return Poll::Pending };
        let deadline = since + this.limit;
        let timer = this.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        timer.as_mut().reset(deadline);
        ready!(timer.as_mut().poll(cx));
        tracing::debug!("reset a stream that its client did not read");
        Poll::Ready(())
    }
}

/// A response body that tells its stream's task how it is getting on. On HTTP/1 it does nothing.
#[pin_project]
pub struct WatchedBody<B> {
    #[pin]
    body: B,
    /// HTTP/1 has none.
    backlog: Option<Arc<Backlog>>,
    /// What is left of the last frame.
    rest: Piece,
}

/// Data that counts in its connection's backlog until hyper has written it, which may be after its stream's task has ended.
#[derive(Default)]
pub struct Piece {
    data: Bytes,
    charge: Option<Charge>,
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.data
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
    }
}

impl<B> WatchedBody<B> {
    pub fn new(body: B, backlog: Option<Arc<Backlog>>) -> Self {
        Self { body, backlog, rest: Piece::default() }
    }
}

impl<B: Body<Data = Bytes>> Body for WatchedBody<B> {
    type Data = Piece;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Piece>, B::Error>>> {
        let this = self.project();
        let Some(backlog) = this.backlog else {
            return this
                .body
                .poll_frame(cx)
                .map_ok(|frame| frame.map_data(|data| Piece { data, charge: None }));
        };
        let frame = if this.rest.data.is_empty() {
            let counted = |data: Bytes| {
                let charge = (data.len() >= LEAST_COUNTED).then(|| backlog.charge(data.len()));
                Piece { data, charge }
            };
            this.body.poll_frame(cx).map_ok(|frame| frame.map_data(counted))
        } else {
            Poll::Ready(Some(Ok(Frame::data(std::mem::take(this.rest)))))
        };
        let _ = HELD_SINCE.try_with(|since| since.set(frame.is_ready().then(Instant::now)));
        frame.map_ok(|frame| {
            frame.map_data(|mut piece| {
                if piece.data.len() > PIECE {
                    // Any piece keeps the whole frame alive, so the last one bears the charge.
                    let charge = piece.charge.replace(backlog.charge(0));
                    *this.rest = Piece { data: piece.data.split_off(PIECE), charge };
                }
                piece
            })
        })
    }

    fn is_end_stream(&self) -> bool {
        self.rest.data.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let inner = self.body.size_hint();
        let rest = self.rest.data.len() as u64;
        let mut hint = SizeHint::new();
        hint.set_lower(inner.lower().saturating_add(rest));
        if let Some(upper) = inner.upper() {
            hint.set_upper(upper.saturating_add(rest));
        }
        hint
    }
}
