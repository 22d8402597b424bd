//! Single flight across the fleet: win the lease, or wait for whoever holds it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::lookup;
use super::progress::Landing;
use super::visit::Visit;
use crate::entry::Note;
use crate::stats::RedisState;
use crate::store::{Claim, Ending, Known, Lease, Store};

/// Redis counts a lease's time in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);

/// The right to call the origin: a lease, or no more than this node's flight if the store is away.
pub(super) struct Turn {
    store: Arc<dyn Store>,
    lease: Lease,
    /// Otherwise the store did not answer. It may have granted the lease all the same, only late.
    won: bool,
    renewed: Instant,
    tried: Instant,
}

pub(super) enum Finished {
    InStore,
    /// The store could not be told, and nothing shows that another node has taken over.
    Locally,
    /// Another node may have stored something newer.
    Superseded,
}

/// Returns the turn to fill, or else how the fill of another node ended.
pub(super) async fn claim(visit: &Visit, mut known: Known, queues: bool) -> Result<Turn, Landing> {
    let node = visit.node();
    let lease =
        Lease { place: visit.place, name: visit.lane(), token: Uuid::new_v4(), length: node.limits.lease };
    let push = node.signals.watch_lease(lease.name);
    let mut abort = pin!(node.abort.notified());
    let mut place_in_queue = None;
    loop {
        let asked = Instant::now();
        let turn =
            |lease, won| Turn { store: Arc::clone(&node.store), lease, won, renewed: asked, tried: asked };
        match node.store.acquire(&lease, &known).await {
            Ok(Claim::Won) => return Ok(turn(lease, true)),
            Err(error) => {
                tracing::debug!(%error, "filling without a lease");
                return Ok(turn(lease, false));
            }
            Ok(Claim::Changed(record)) => {
                known.record_id = lookup::id_of(&record);
                if let Some(landing) = lookup::interpret(visit, record).await {
                    return Err(landing);
                }
            }
            Ok(Claim::Noted(note)) => match Note::decode(note) {
                Some(note) => return Err(Landing::Noted(note)),
                None => known.awaited = None,
            },
            Ok(Claim::Held { holder, remaining }) => {
                if queues && place_in_queue.is_none() {
                    place_in_queue =
                        Some(node.waiting_permits.try_acquire().map_err(|_| Landing::Overloaded)?);
                }
                known.awaited = Some(holder);
                let runs_out = Instant::now() + remaining.min(lease.length) + ROUNDING;
                tokio::select! {
                    biased;
                    () = &mut abort => return Err(Landing::Noted(Note::Broken)),
                    () = push.ended() => {}
                    () = sleep_until(runs_out.min(visit.deadline)) => {}
                }
            }
        }
        if Instant::now() >= visit.deadline {
            return Err(Landing::Abandoned);
        }
    }
}

impl Turn {
    /// Runs `work`, and renews the lease every third of its length meanwhile.
    pub(super) async fn hold_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        tokio::select! {
            biased;
            done = &mut work => return done,
            () = self.renew_until_lost() => {}
        }
        work.await
    }

    async fn renew_until_lost(&mut self) {
        let lease = &self.lease;
        loop {
            sleep_until(self.tried + lease.length / 3).await;
            self.tried = Instant::now();
            match self.store.renew(lease).await {
                Ok(true) => self.renewed = self.tried,
                Ok(false) => return tracing::debug!("the lease was lost during its fill"),
                Err(error) => tracing::debug!(%error, "the lease was not renewed"),
            }
        }
    }

    /// `ending` is called only if there is a store to tell.
    pub(super) async fn finish(self, ending: impl FnOnce() -> Ending) -> Finished {
        let lease = &self.lease;
        if !self.won && self.store.health().state != RedisState::Healthy {
            return Finished::Locally;
        }
        match self.store.finish(lease, &ending()).await {
            Ok(true) => Finished::InStore,
            _ if !self.won => Finished::Locally,
            Err(error) if self.renewed.elapsed() < lease.length => {
                tracing::debug!(%error, "the store did not take the fill");
                Finished::Locally
            }
            Ok(false) | Err(_) => Finished::Superseded,
        }
    }
}
