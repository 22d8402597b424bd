//! A connection's place under the limit, and the work that may outlive the connection.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

/// The most requests that one connection may have under way.
pub const MAX_STREAMS: u32 = 256;

/// It is free again once the socket has closed and the last of its tasks has ended.
pub struct Place {
    _permit: OwnedSemaphorePermit,
    /// A stream that is reset no longer counts against HTTP/2's limit, so its task counts here.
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
    /// With a free turn it starts before the first poll, which never comes if the client has sent and closed.
    pub fn see_through<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl Future<Output = T> + Send + 'static,
    ) -> BoxFuture<'static, Option<T>> {
        let place = self.clone();
        match self.tasks.clone().try_acquire_owned() {
            Ok(turn) => place.start(turn, work).map(Result::ok).boxed(),
            Err(_) => Box::pin(async move {
                let turn = place.tasks.clone().acquire_owned().await.ok()?;
                place.start(turn, work).await.ok()
            }),
        }
    }

    fn start<T: Send + 'static>(
        self: Arc<Self>,
        turn: OwnedSemaphorePermit,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.drain.clone().spawn(async move {
            let _held = (turn, self);
            work.await
        })
    }
}
