//! A connection of its own for chunks, so that a lease, a sync, a probe or a small hit never waits behind one.
//!
//! It is dialled when first needed, and dropped with the main connection. Only a few chunks are on it at once.
//! The rest wait here, where no timeout runs, so this node's own queue is never taken for a fault of Redis.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::breaker::Breaker;
use super::dialer::Dialer;
use super::fault::{Fault, Kind};
use super::link::{Call, Connection, Link};
use super::reply::Frame;

const CHUNKS_IN_FLIGHT: usize = 8;

/// Redis may be working through the chunks of a whole fleet. If it has stopped, the breaker ends the wait sooner.
const LEAST_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Bulk {
    window: Semaphore,
    /// `None` while there is no main connection.
    line: Mutex<Option<Arc<Line>>>,
}

struct Line {
    dialer: Dialer,
    /// The supervisor's. A connection on a caller's runtime would stall, timeouts and all, whenever that is left idle.
    runtime: Handle,
    connection: tokio::sync::Mutex<Option<Connection>>,
}

impl Bulk {
    pub(super) fn new() -> Self {
        Self { window: Semaphore::new(CHUNKS_IN_FLIGHT), line: Mutex::default() }
    }

    /// Call it whenever the main connection changes, since the primary may have moved, and when the login does.
    pub(super) fn follow(&self, dialer: Option<Dialer>) {
        *self.line.lock() = dialer.map(|dialer| {
            Arc::new(Line { dialer, runtime: Handle::current(), connection: Default::default() })
        });
    }

    /// Tries once more after a lost connection.
    pub(super) async fn call(&self, breaker: &Breaker, call: &Call) -> Result<Frame, Fault> {
        let sending = async {
            let (_place, mut dead) = (self.window.acquire().await, None);
            loop {
                breaker.link(None).await?;
                let line = self
                    .line
                    .lock()
                    .clone()
                    .ok_or_else(|| Fault::new(Kind::Unavailable, "not connected to Redis"))?;
                let link = line.link(dead.as_ref()).await?;
                match link.call(call).await {
                    Err(fault) if dead.is_none() && fault.kind == Kind::Lost => dead = Some(link),
                    // A connection that has fallen silent alone would otherwise never be replaced.
                    Err(fault) if fault.kind == Kind::Unavailable => {
                        line.connection
                            .lock()
                            .await
                            .take_if(|connection| connection.link(LEAST_TIMEOUT).is(&link));
                        return Err(fault);
                    }
                    reply => return reply,
                }
            }
        };
        tokio::select! {
            biased;
            fault = breaker.opened() => Err(fault),
            reply = sending => breaker.judge(call, reply),
        }
    }
}

impl Line {
    async fn link(&self, dead: Option<&Link>) -> Result<Link, Fault> {
        let (mut slot, timeout) = (self.connection.lock().await, self.dialer.patience().max(LEAST_TIMEOUT));
        slot.take_if(|connection| {
            connection.has_ended() || dead.is_some_and(|dead| connection.link(timeout).is(dead))
        });
        let connection = match slot.take() {
            Some(connection) => connection,
            None => self.dial().await?,
        };
        Ok(slot.insert(connection).link(timeout))
    }

    async fn dial(&self) -> Result<Connection, Fault> {
        let dialer = self.dialer.clone();
        let dialing = AbortOnDropHandle::new(self.runtime.spawn(async move { dialer.dial().await }));
        dialing.await.unwrap_or_else(|_| Err(Fault::disconnected()))
    }
}
