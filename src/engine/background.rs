//! Where a cache's background work runs.
//!
//! It starts on the first runtime that uses the cache, so that it shares that runtime's clock and threads.
//! A cache that a second runtime uses may outlive the first, or find it idle, so the work then moves to a
//! thread of its own.

use std::future::poll_fn;
use std::sync::{Arc, Once, OnceLock, Weak, mpsc};
use std::task::Poll;
use std::{io, thread};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

type Work = BoxFuture<'static, ()>;

/// Dropping it ends the work, the next time that its runtime turns.
pub(super) struct Background {
    first_runtime: OnceLock<runtime::Id>,
    moved: Once,
    state: Mutex<State>,
}

enum State {
    NotStarted,
    Running { work: Weak<Mutex<Option<Work>>>, _stop: DropGuard },
    Stopped,
}

impl Background {
    pub(super) fn new() -> Self {
        Self { first_runtime: OnceLock::new(), moved: Once::new(), state: Mutex::new(State::NotStarted) }
    }

    /// Makes sure that the work runs where the caller can count on it. Outside a runtime it does nothing.
    pub(super) fn ensure(&self, work: impl Fn() -> Work) {
        let Ok(runtime) = Handle::try_current() else { return };
        let first = self.first_runtime.get_or_init(|| {
            self.restart(|task| drop(runtime.spawn(task)), &work);
            runtime.id()
        });
        if *first != runtime.id() {
            self.moved.call_once(|| {
                let run = |task| {
                    if let Err(error) = run_on_own_thread(task) {
                        tracing::error!(%error, "the cache cannot start its thread, so it works without Redis");
                    }
                };
                self.restart(run, &work);
            });
        }
    }

    pub(super) fn stop(&self) {
        self.state.lock().end(State::Stopped);
    }

    fn restart(&self, run: impl FnOnce(Work), work: impl Fn() -> Work) {
        let mut state = self.state.lock();
        if matches!(*state, State::Stopped) {
            return;
        }
        let (slot, stop) = (Arc::new(Mutex::new(Some(work()))), CancellationToken::new());
        state.end(State::Running { work: Arc::downgrade(&slot), _stop: stop.clone().drop_guard() });
        let polled =
            poll_fn(move |cx| slot.lock().as_mut().map_or(Poll::Ready(()), |work| work.poll_unpin(cx)));
        run(stop.run_until_cancelled_owned(polled).map(drop).boxed());
    }
}

impl State {
    /// Drops the work here and now, since an idle runtime never would.
    fn end(&mut self, next: Self) {
        if let Self::Running { work, .. } = std::mem::replace(self, next)
            && let Some(work) = work.upgrade()
        {
            work.lock().take();
        }
    }
}

/// Returns once the work has begun, so that the caller finds Redis being dialled and not given up.
fn run_on_own_thread(mut work: Work) -> io::Result<()> {
    let (report, begun) = mpsc::channel();
    thread::Builder::new().name("tower-stampede".into()).spawn(move || {
        match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(async {
                let is_over = (&mut work).now_or_never().is_some();
                let _ = report.send(Ok(()));
                if !is_over {
                    work.await;
                }
            }),
            Err(error) => _ = report.send(Err(error)),
        }
    })?;
    begun.recv().map_err(io::Error::other)?
}
