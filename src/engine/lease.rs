//! Single flight across the fleet: win the lease, or wait for whoever holds it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::lookup;
use super::node::Node;
use super::progress::{Landing, Pilot};
use super::visit::Visit;
use crate::http::policy::LONGEST_WAIT;
use crate::model::entry::Note;
use crate::purge::mirror::Horizon;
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
///
/// A node asks for the lease only with a permit in hand, and gives that back while another node fills. So
/// a busy node holds up no idle one. A refresh has a permit of its own kind, and nobody waits for it.
pub(super) async fn claim<'a>(
    node: &'a Node,
    visit: &Visit,
    pilot: &Pilot,
    mut known: Known,
    refreshing: bool,
) -> Result<(Turn, Option<SemaphorePermit<'a>>), Landing> {
    let lease = lease_for(visit);
    let push = node.signals.watch_lease(lease.name);
    let mut abort = pin!(node.abort.notified());
    let mut needs_permit = !(refreshing || visit.holds_permit());
    let (mut permit, mut place_in_queue) = (None, None);
    loop {
        if needs_permit && permit.is_none() {
            permit = node.permits.fills.try_acquire().ok();
        }
        known.only_looking = needs_permit && permit.is_none();
        let asked = Instant::now();
        let held_for = match node.store.acquire(&lease, &known).await {
            Ok(Claim::Won) => return Ok((Turn::new(node, lease, true, asked), permit)),
            Err(error) if !known.only_looking => {
                tracing::debug!(%error, "filling without a lease");
                return Ok((Turn::new(node, lease, false, asked), permit));
            }
            Ok(Claim::Free) | Err(_) => None,
            Ok(Claim::Held { holder, remaining }) => {
                (known.awaited, permit) = (Some(holder), None);
                Some(remaining.min(lease.length) + ROUNDING)
            }
            Ok(Claim::Changed(record)) => {
                known.record_id = lookup::id_of(&record);
                match lookup::interpret(visit, record).await {
                    Some(landing) => return Err(landing),
                    None => Some(Duration::ZERO),
                }
            }
            Ok(Claim::Noted(note)) => match Note::decode(note) {
                Some(note) => return Err(heed(node, note, None).await),
                None => {
                    known.awaited = None;
                    Some(Duration::ZERO)
                }
            },
            Ok(Claim::Paused { note, remaining }) => {
                let note = Note::decode(Bytes::copy_from_slice(&note)).unwrap_or(Note::Broken);
                return Err(heed(node, note, Some(remaining.min(LONGEST_WAIT))).await);
            }
        };
        if held_for != Some(Duration::ZERO) {
            if !refreshing && place_in_queue.is_none() {
                place_in_queue = Some(node.permits.waiting.try_acquire().map_err(|_| Landing::Overloaded)?);
            }
            let runs_out =
                held_for.map_or(visit.deadline, |held_for| visit.deadline.min(Instant::now() + held_for));
            tokio::select! {
                biased;
                () = &mut abort => return Err(Landing::Broken),
                granted = node.permits.fills.acquire(), if held_for.is_none() => permit = granted.ok(),
                () = pilot.urged(), if held_for.is_none() => needs_permit = false,
                () = push.ended() => {}
                () = sleep_until(runs_out) => {}
            }
        }
        if Instant::now() >= visit.deadline {
            return Err(if held_for.is_none() { Landing::Saturated } else { Landing::Abandoned });
        }
    }
}

/// For a response that has been fetched already. `None` if another fill is under way or has been stored.
pub(super) async fn claim_at_once(node: &Node, lease: Lease, record_id: Bytes) -> Option<Turn> {
    let asked = Instant::now();
    match node.store.acquire(&lease, &Known { record_id, ..Known::default() }).await {
        Ok(Claim::Won) => Some(Turn::new(node, lease, true, asked)),
        Ok(_) => None,
        Err(_) => Some(Turn::new(node, lease, false, asked)),
    }
}

pub(super) fn lease_for(visit: &Visit) -> Lease {
    Lease { place: visit.place, name: visit.lane(), token: Uuid::new_v4(), length: visit.node().limits.lease }
}

async fn heed(node: &Node, note: Note, pause: Option<Duration>) -> Landing {
    if let Note::Unstored(response) = &note {
        node.log.reach(response.scope.stamp).await;
    }
    Landing::noted(note, &Horizon::default(), pause)
}

impl Turn {
    fn new(node: &Node, lease: Lease, won: bool, asked: Instant) -> Self {
        Self { store: Arc::clone(&node.store), lease, won, renewed: asked, tried: asked }
    }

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
