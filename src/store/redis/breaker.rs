//! The circuit breaker between callers and the connection.
//!
//! A failed command only raises a doubt. The supervisor's probe decides whether the breaker opens,
//! so one slow command does not make every node fill for itself.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fred::types::Resp3Frame as Frame;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use super::fault::{Fault, Kind};
use super::link::{Call, Link, MAX_IN_FLIGHT};
use super::names;
use crate::stats::{RedisHealth, RedisState};

#[derive(Clone)]
pub(super) enum Circuit {
    /// An attempt to connect is under way and is expected to work, so callers wait for it.
    Dialing,
    Closed(Link),
    Open(Fault),
}

pub(super) struct Breaker {
    pub(super) timeout: Duration,
    circuit: watch::Sender<Circuit>,
    /// The probe key on the shard where a command last failed.
    doubt: watch::Sender<String>,
    in_flight: Semaphore,
    condition: Mutex<(RedisState, Option<String>)>,
    errors: AtomicU64,
}

impl Breaker {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            circuit: watch::Sender::new(Circuit::Dialing),
            doubt: watch::Sender::default(),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            condition: Mutex::new((RedisState::Connecting, None)),
            errors: AtomicU64::new(0),
        }
    }

    /// Tries once more after a redirection or a lost connection. Every script is safe to repeat.
    pub(super) async fn call(&self, call: &Call) -> Result<Frame, Fault> {
        let _place = self.in_flight.try_acquire().map_err(|_| {
            self.count(Fault::new(
                Kind::Other,
                format!("{MAX_IN_FLIGHT} Redis commands are under way already"),
            ))
        })?;
        let mut link = self.link(None).await?;
        let mut retried = false;
        loop {
            match link.call(call).await {
                Ok(frame) => return Ok(frame),
                Err(fault) if !retried && fault.kind == Kind::Redirected => {}
                Err(fault) if !retried && fault.kind == Kind::Lost => {
                    link = self.link(Some(&link)).await.map_err(|_| self.count(fault))?;
                }
                Err(fault) => return Err(self.suspect(call, fault)),
            }
            retried = true;
        }
    }

    pub(super) async fn link(&self, dead: Option<&Link>) -> Result<Link, Fault> {
        let verdict = |circuit: &Circuit| match circuit {
            Circuit::Closed(link) if !dead.is_some_and(|dead| dead.is(link)) => Some(Ok(link.clone())),
            Circuit::Open(fault) => Some(Err(fault.clone())),
            Circuit::Closed(_) | Circuit::Dialing => None,
        };
        if let Some(verdict) = verdict(&self.circuit.borrow()) {
            return verdict;
        }
        let mut circuit = self.circuit.subscribe();
        let decided = circuit.wait_for(|circuit| verdict(circuit).is_some());
        let decided = tokio::time::timeout(self.timeout, decided).await.ok().and_then(Result::ok);
        decided
            .and_then(|circuit| verdict(&circuit))
            .unwrap_or_else(|| Err(Fault::new(Kind::Unavailable, "still connecting to Redis")))
    }

    /// Ends when the breaker is open.
    pub(super) async fn opened(&self) -> Fault {
        let mut circuit = self.circuit.subscribe();
        loop {
            if let Circuit::Open(fault) = &*circuit.borrow_and_update() {
                return fault.clone();
            }
            // The sender lives in `self`.
            let _ = circuit.changed().await;
        }
    }

    pub(super) fn suspect(&self, call: &Call, fault: Fault) -> Fault {
        tracing::debug!(%fault, "a Redis command failed");
        match fault.kind {
            // Damage counts as absence, and the next write repairs it.
            Kind::WrongType => return fault,
            Kind::Redirected | Kind::NoScript | Kind::NoSentinel | Kind::Other => {}
            Kind::Lost | Kind::Unavailable | Kind::Rejected | Kind::ReadOnly | Kind::WriteRefused => {
                self.doubt(names::probe_beside(call.key()));
            }
        }
        self.count(fault)
    }

    fn count(&self, fault: Fault) -> Fault {
        self.errors.fetch_add(1, Ordering::Relaxed);
        fault
    }

    pub(super) fn doubt(&self, probe_key: String) {
        self.doubt.send_replace(probe_key);
    }

    /// Yields the doubts raised from now on.
    pub(super) fn doubts(&self) -> watch::Receiver<String> {
        self.doubt.subscribe()
    }

    /// Returns whether the breaker was open before.
    pub(super) fn set(&self, circuit: Circuit) -> bool {
        matches!(self.circuit.send_replace(circuit), Circuit::Open(_))
    }

    /// Returns whether the state is another than before.
    pub(super) fn report(&self, state: RedisState, problem: Option<&Fault>) -> bool {
        let condition = (state, problem.map(Fault::to_string));
        std::mem::replace(&mut *self.condition.lock(), condition).0 != state
    }

    pub(super) fn health(&self) -> RedisHealth {
        let (state, problem) = self.condition.lock().clone();
        RedisHealth { state, problem, errors: self.errors.load(Ordering::Relaxed) }
    }
}
