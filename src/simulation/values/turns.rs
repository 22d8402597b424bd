//! Keeps a run replayable when a loader reads other values.
//!
//! Such a read waits in its fill's task, and tokio wakes a flight's waiters in an order that no seed controls.
//! So it waits with the waker of the task that runs the process's callers, which then wakes it in its turn.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use tokio::sync::mpsc;

use crate::simulation::process::Process;

tokio::task_local! {
    /// The callers' task wakes this future already. A second relay would wake that task for ever.
    static HAS_TURN: ();
}

impl Process {
    pub(in crate::simulation) fn host_value_caller<F: Future + Send + 'static>(
        &self,
        caller: impl FnOnce(Self) -> F,
    ) {
        self.host(|node| HAS_TURN.scope((), caller(node)));
    }

    pub(super) async fn in_turn<F: Future>(&self, work: F) -> F::Output {
        if HAS_TURN.try_with(|()| ()).is_ok() {
            return work.await;
        }
        let (relay, mut turns) = mpsc::unbounded_channel();
        self.host(|_| {
            poll_fn(
                move |cx| {
                    if relay.send(cx.waker().clone()).is_ok() { Poll::Pending } else { Poll::Ready(()) }
                },
            )
        });
        let mut work = pin!(HAS_TURN.scope((), work));
        loop {
            let waker = turns.recv().await.expect("the relay outlives the work");
            if let Poll::Ready(done) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return done;
            }
        }
    }
}
