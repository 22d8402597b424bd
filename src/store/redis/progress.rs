//! Judges a connection by its replies, so that this node's own queue is not taken for a fault of Redis.
//!
//! Redis answers a connection's commands in order. While replies keep coming, a command that waits is only behind others.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use fred::error::Error;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};

use super::fault::Fault;

/// The timeouts that a command may wait in all, however steadily those before it are answered.
const MOST_TIMEOUTS: u32 = 20;

/// A command's way through this process: fred's task writes it, then reads a reply, and its caller notes that. One is spare.
const ROUNDS: usize = 4;

pub(super) struct Progress {
    opened: Instant,
    /// In microseconds since `opened`.
    last_reply: AtomicU64,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self { opened: Instant::now(), last_reply: AtomicU64::new(0) }
    }

    /// Fails once the connection has been silent for `timeout` since the command was sent.
    pub(super) async fn wait_for<T>(
        &self,
        mut reply: Pin<&mut impl Future<Output = Result<T, Error>>>,
        timeout: Duration,
    ) -> Result<T, Fault> {
        let sent = Instant::now();
        let latest = sent + timeout.saturating_mul(MOST_TIMEOUTS);
        let mut deadline = sent + timeout;
        loop {
            if let Ok(reply) = timeout_at(deadline, &mut reply).await {
                return self.note(reply);
            }
            tokio::select! {
                biased;
                reply = &mut reply => return self.note(reply),
                () = let_other_tasks_run() => {}
            }
            deadline = latest.min(self.last_reply() + timeout);
            if deadline <= Instant::now() {
                return Err(Fault::too_slow());
            }
        }
    }

    fn note<T>(&self, reply: Result<T, Error>) -> Result<T, Fault> {
        let reply = reply?;
        self.last_reply.fetch_max(self.opened.elapsed().as_micros() as u64, Relaxed);
        Ok(reply)
    }

    fn last_reply(&self) -> Instant {
        self.opened + Duration::from_micros(self.last_reply.load(Relaxed))
    }
}

/// On a busy node the silence may be its own, with commands and replies waiting for their tasks. On an idle one this takes no time.
async fn let_other_tasks_run() {
    for _ in 0..ROUNDS {
        yield_now().await;
    }
}

/// A command that was sent. If its caller leaves, a task waits in its place, since the reply is progress for those behind it.
///
/// fred's futures take 7 KB each. They are boxed here, or every caller's future would copy them again.
pub(super) struct Sent<T: Send + 'static>(Option<BoxFuture<'static, T>>);

impl<T: Send> Sent<T> {
    pub(super) fn new(command: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(command.boxed()))
    }
}

impl<T: Send> Future for Sent<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some(mut command) = self.0.take() else { return Poll::Pending };
        let reply = command.poll_unpin(cx);
        if reply.is_pending() {
            self.0 = Some(command);
        }
        reply
    }
}

impl<T: Send> Drop for Sent<T> {
    fn drop(&mut self) {
        if let Some(command) = self.0.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(command.map(drop));
        }
    }
}
