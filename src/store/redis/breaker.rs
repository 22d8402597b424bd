//! The circuit breaker between callers and one shard's connection.
//!
//! A failed command only raises a doubt. The supervisor's probe decides whether the breaker opens,
//! so one slow command does not make every node fill for itself.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};

use super::fault::{Fault, Kind};
use super::health::{Address, Health};
use super::link::{Call, Link};
use super::names;
use super::pipeline::MAX_IN_FLIGHT;
use super::reply::Frame;

#[derive(Clone)]
pub(super) enum Circuit {
    /// An attempt to connect is under way and is expected to work, so callers wait for it.
    Dialing,
    Closed(Link),
    Open(Fault),
}

pub(super) struct Breaker {
    pub(super) address: Address,
    pub(super) timeout: Duration,
    circuit: watch::Sender<Circuit>,
    /// A probe key in the slot where a command last failed.
    doubt: watch::Sender<String>,
    in_flight: Semaphore,
    health: Arc<Health>,
}

impl Breaker {
    pub(super) fn new(address: Address, timeout: Duration, health: Arc<Health>) -> Self {
        Self {
            address,
            timeout,
            circuit: watch::Sender::new(Circuit::Dialing),
            doubt: watch::Sender::default(),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            health,
        }
    }

    /// Tries once more after a lost connection. Every script is safe to repeat.
    pub(super) async fn call(&self, call: &Call) -> Result<Frame, Fault> {
        let Ok(_place) = self.in_flight.try_acquire() else {
            let problem = format!("{MAX_IN_FLIGHT} Redis commands are under way already");
            return self.judge(call, Err(Fault::new(Kind::Other, problem)));
        };
        let mut link = self.link(None).await?;
        let mut retried = false;
        loop {
            match link.call(call).await {
                Err(fault) if !retried && fault.kind == Kind::Lost => match self.link(Some(&link)).await {
                    Ok(next) => (link, retried) = (next, true),
                    Err(_) => return self.judge(call, Err(fault)),
                },
                reply => return self.judge(call, reply),
            }
        }
    }

    pub(super) fn closed_link(&self) -> Option<Link> {
        match &*self.circuit.borrow() {
            Circuit::Closed(link) => Some(link.clone()),
            Circuit::Dialing | Circuit::Open(_) => None,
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
            .unwrap_or_else(|| Err(Fault::still_connecting().within(&self.address)))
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

    /// Takes note of how a call has ended.
    pub(super) fn judge(&self, call: &Call, reply: Result<Frame, Fault>) -> Result<Frame, Fault> {
        let Err(fault) = reply else {
            self.health.report_success(&self.address, call.name());
            return reply;
        };
        tracing::debug!(%fault, "a Redis command failed");
        match fault.kind {
            // Damage counts as absence, and the next write repairs it.
            Kind::WrongType if !matches!(call, Call::Script { .. }) => return Err(fault),
            // The cluster tries again, and counts it if that fails.
            Kind::Moved => {}
            Kind::WrongType | Kind::Moving | Kind::NoScript | Kind::Other => {
                self.health.count_error();
            }
            Kind::Lost | Kind::Unavailable | Kind::Rejected | Kind::ReadOnly | Kind::WriteRefused => {
                self.health.count_error();
                self.doubt(names::probe_beside(call.key()));
            }
        }
        self.health.report_failure(&self.address, call.name(), &fault);
        let is_about_connection = matches!(fault.kind, Kind::Lost | Kind::Unavailable);
        Err(if is_about_connection { fault.within(&self.address).in_doubt() } else { fault })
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
}
