//! A connection's place under the limit, and the work that may outlast the connection.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;

use super::MAX_STREAMS;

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

    /// Once `work` has had its turn to start, it runs to its end even if this future is dropped.
    /// `None` if it panicked.
    pub async fn see_through<T: Send + 'static>(
        self: Arc<Self>,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let held = (self.tasks.clone().acquire_owned().await.ok()?, self.clone());
        let task = self.drain.spawn(async move {
            let _held = held;
            work.await
        });
        task.await.ok()
    }
}
