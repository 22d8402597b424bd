//! A connection's place under the limit, and the work that may outlive the connection.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;

/// The most requests that one connection may have under way.
pub const MAX_STREAMS: u32 = 256;

/// It is free again once the socket has closed and the last of its work has ended.
pub struct Place {
    _permit: OwnedSemaphorePermit,
    /// A stream that is reset no longer counts against HTTP/2's limit, so its work counts here.
    tasks: Arc<Semaphore>,
    /// What a drain waits for.
    drain: TaskTracker,
}

impl Place {
    pub(super) fn new(permit: OwnedSemaphorePermit, drain: TaskTracker) -> Arc<Self> {
        Arc::new(Self { _permit: permit, tasks: Arc::new(Semaphore::new(MAX_STREAMS as usize)), drain })
    }

    /// Once `work` has had its turn to start, it runs to its end even if the future is dropped. That gives `None` if it
    /// panicked.
    ///
    /// With a free turn it needs no first poll, which never comes if the client has sent and closed.
    pub fn see_through<F>(self: &Arc<Self>, work: F) -> impl Future<Output = Option<F::Output>> + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let place = self.clone();
        match self.tasks.clone().try_acquire_owned() {
            Ok(turn) => Either::Left(place.start(turn, work)),
            Err(_) => Either::Right(Box::pin(async move {
                let turn = place.tasks.clone().acquire_owned().await.ok()?;
                place.start(turn, work).await
            })),
        }
    }

    fn start<T: Send + 'static>(
        self: Arc<Self>,
        turn: OwnedSemaphorePermit,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Started<Option<T>> {
        let held = (turn, self.drain.token(), self);
        let work = AssertUnwindSafe(work).catch_unwind().map(move |outcome| {
            drop(held);
            outcome.ok()
        });
        Started(Some(work.boxed()))
    }
}

/// Work that runs in its caller's task, and gets a task of its own only if it is dropped before its end.
struct Started<T: Send + 'static>(Option<BoxFuture<'static, T>>);

impl<T: Send> Future for Started<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some(work) = &mut self.0 else { return Poll::Pending };
        let outcome = ready!(work.poll_unpin(cx));
        self.0 = None;
        Poll::Ready(outcome)
    }
}

impl<T: Send> Drop for Started<T> {
    fn drop(&mut self) {
        if let Some(work) = self.0.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}
