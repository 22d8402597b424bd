//! One primary, with a breaker and connections that no other primary's trouble can hold up.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::breaker::Breaker;
use super::bulk::Bulk;
use super::dialer::Dialer;
use super::fault::Fault;
use super::health::Health;
use super::link::Call;
use super::reply::Frame;

pub(super) struct Shard {
    pub(super) dialer: Dialer,
    pub(super) breaker: Breaker,
    pub(super) bulk: Bulk,
    /// A scratch key in one of its slots.
    pub(super) probe_key: Mutex<String>,
    /// Cancelled once it holds no slot.
    pub(super) retired: CancellationToken,
}

#[derive(Clone, Copy)]
pub(super) enum Lane {
    Main,
    Bulk,
}

impl Shard {
    pub(super) fn new(dialer: Dialer, probe_key: String, health: Arc<Health>) -> Self {
        Self {
            breaker: Breaker::new(dialer.address(), dialer.timeout, health),
            dialer,
            bulk: Bulk::new(),
            probe_key: Mutex::new(probe_key),
            retired: CancellationToken::new(),
        }
    }

    pub(super) async fn call(&self, lane: Lane, call: &Call) -> Result<Frame, Fault> {
        match lane {
            Lane::Main => self.breaker.call(call).await,
            Lane::Bulk => Box::pin(self.bulk.call(&self.breaker, call)).await,
        }
    }

    pub(super) fn probe_key(&self) -> String {
        self.probe_key.lock().clone()
    }
}
