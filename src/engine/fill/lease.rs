//! Single flight across the fleet: win the lease, or wait for whoever holds it.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::Start;
use super::outcome::{FillOutcome, FlightLeader};
use crate::common::limits::LONGEST_WAIT;
use crate::engine::caller::Caller;
use crate::engine::node::Node;
use crate::engine::read;
use crate::engine::source::Source;
use crate::engine::stranded_leases::StrandedLeases;
use crate::error::StoreError;
use crate::model::codec::{Content, Record};
use crate::model::entry::Entry;
use crate::model::status::Kept;
use crate::stats::RedisState;
use crate::store::{Claim, Commit, Known, Lease, Store};

/// Redis counts a lease's time in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);

/// The right to call the origin: a lease, or no more than this node's flight if the store is away.
pub(super) struct HeldLease {
    store: Arc<dyn Store>,
    stranded: Arc<StrandedLeases>,
    lease: Lease,
    grant: Grant,
    renewed: Instant,
    tried: Instant,
}

/// What came of asking the store for a lease.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Grant {
    /// It was out of reach, or refused the command.
    Failed,
    /// It did not answer. It may have granted the lease all the same, only late.
    InDoubt,
    Won,
}

impl Grant {
    fn after(error: &StoreError) -> Self {
        if error.is_in_doubt { Self::InDoubt } else { Self::Failed }
    }
}

/// Why there is no lease.
pub(super) enum Unclaimed<C> {
    /// How another node's fill ended, or why there is to be none.
    Ended(FillOutcome<C>),
    /// For [`Start::Unread`], the record that its leader has yet to judge.
    Stored(Bytes),
}

impl<C> From<FillOutcome<C>> for Unclaimed<C> {
    fn from(outcome: FillOutcome<C>) -> Self {
        Self::Ended(outcome)
    }
}

/// A node asks for the lease only with a permit in hand, and gives that back while another node fills. So
/// a busy node holds up no idle one. A refresh has a permit of its own kind, and nobody waits for it.
pub(super) async fn claim<'a, S: Source>(
    node: &'a Node,
    caller: &Caller<S>,
    leader: &FlightLeader<S::Content>,
    mut known: Known,
    start: Start,
) -> Result<(HeldLease, Option<SemaphorePermit<'a>>), Unclaimed<S::Content>> {
    let (refreshing, mut is_unread) = (start == Start::Refresh, start == Start::Unread);
    let lease = lease_for(caller);
    let push = node.signals.watch(lease.name);
    let mut abort = pin!(node.abort.notified());
    let mut needs_permit = !(refreshing || caller.holds_permit() || caller.group.is_some());
    let (mut permit, mut place_in_queue, mut announced) = (None, None, None);
    let mut grant = Grant::Failed;
    loop {
        if needs_permit && permit.is_none() {
            permit = node.permits.fills.try_acquire().ok();
        }
        let asked = Instant::now();
        known.looks_for = (needs_permit && permit.is_none()).then(|| caller.deadline.duration_since(asked));
        let mut claim = node.store.acquire(&lease, &known).await;
        if std::mem::take(&mut is_unread) {
            // One failure is no leave to call the origin. A read may work where a script does not, as in a moving slot.
            if let Err(error) = &claim {
                grant = Grant::after(error);
                claim = match node.store.read(&lease.place).await {
                    Ok(Some(record)) => Ok(Claim::Changed(record)),
                    Ok(None) => node.store.acquire(&lease, &known).await,
                    Err(error) => Err(error),
                };
            }
            if let Ok(Claim::Changed(record)) = claim {
                return Err(Unclaimed::Stored(record));
            }
            super::report_start(caller, leader);
        }
        let held_for = match claim {
            Ok(Claim::Won) => return Ok((HeldLease::new(node, lease, Grant::Won, asked), permit)),
            Err(error) if known.looks_for.is_none() => {
                tracing::debug!(%error, "filling without a lease");
                return Ok((HeldLease::new(node, lease, grant.max(Grant::after(&error)), asked), permit));
            }
            Ok(Claim::Free) | Err(_) => None,
            Ok(Claim::Held { holder, remaining, head }) => {
                if head.is_some() || known.declined.as_ref() != Some(&holder) {
                    known.declined = head.is_some().then(|| holder.clone());
                    announced = read_head(node, head.filter(|_| !refreshing)).await;
                }
                if let Some(outcome) = on_head(caller, announced.as_ref()).await {
                    return Err(outcome.into());
                }
                (known.awaited, permit) = (Some(holder), None);
                let patience = announced.as_ref().and_then(|head| caller.patience_for(head));
                Some(remaining.min(patience.unwrap_or(lease.length)).min(lease.length) + ROUNDING)
            }
            Ok(Claim::Changed(record)) => {
                known.record_id = read::id_of(&record);
                match read::interpret(caller, record).await {
                    Some(outcome) => return Err(outcome.into()),
                    None => Some(Duration::ZERO),
                }
            }
            Ok(Claim::Noted(note)) => match read_note(node, &note).await {
                Some(outcome) => return Err(outcome.into()),
                None => {
                    known.awaited = None;
                    Some(Duration::ZERO)
                }
            },
            Ok(Claim::Paused { note, remaining }) => {
                let failure = read_note(node, &note).await.unwrap_or_else(FillOutcome::failed);
                return Err(failure.paused_for(Some(remaining.min(LONGEST_WAIT))).into());
            }
        };
        if held_for != Some(Duration::ZERO) {
            // A group must hear that even a refresh waits, or it would hold up the load of the other keys.
            if (!refreshing || caller.group.is_some()) && place_in_queue.is_none() {
                place_in_queue = Some(caller.queue().ok_or(FillOutcome::Overloaded)?);
            }
            let runs_out =
                held_for.map_or(caller.deadline, |held_for| caller.deadline.min(Instant::now() + held_for));
            tokio::select! {
                biased;
                () = &mut abort => return Err(FillOutcome::failed().into()),
                granted = node.permits.fills.acquire(), if held_for.is_none() => permit = granted.ok(),
                () = leader.urged(), if held_for.is_none() => needs_permit = false,
                () = push.rung() => {}
                () = sleep_until(runs_out) => {}
            }
        }
        if Instant::now() >= caller.deadline {
            return Err(
                if held_for.is_none() { FillOutcome::Saturated } else { FillOutcome::LeaderLeft }.into()
            );
        }
    }
}

/// For a response that has been fetched already. `None` if another fill is under way or has been stored.
pub(super) async fn claim_at_once(node: &Node, lease: Lease, record_id: Bytes) -> Option<HeldLease> {
    let asked = Instant::now();
    match node.store.acquire(&lease, &Known { record_id, ..Known::default() }).await {
        Ok(Claim::Won) => Some(HeldLease::new(node, lease, Grant::Won, asked)),
        Ok(_) => None,
        Err(error) => Some(HeldLease::new(node, lease, Grant::after(&error), asked)),
    }
}

/// For a lease whose name nobody else seeks. `None` if the record changes each time that it is looked at.
pub(super) async fn claim_over_any_record(node: &Node, lease: Lease) -> Option<HeldLease> {
    let mut known = Known::default();
    for _ in 0..4 {
        let asked = Instant::now();
        match node.store.acquire(&lease, &known).await {
            Ok(Claim::Changed(record)) => known.record_id = read::id_of(&record),
            Ok(_) => return Some(HeldLease::new(node, lease, Grant::Won, asked)),
            Err(error) => return Some(HeldLease::new(node, lease, Grant::after(&error), asked)),
        }
    }
    None
}

pub(super) fn lease_for(caller: &Caller<impl Source>) -> Lease {
    Lease {
        place: caller.place,
        name: caller.lease_name(),
        token: Uuid::new_v4(),
        length: caller.node().limits.lease,
    }
}

/// A latecomer makes sure that the store has the body's start, and is still getting the rest.
async fn on_head<S: Source>(
    caller: &Caller<S>,
    head: Option<&Arc<Entry<S::Content>>>,
) -> Option<FillOutcome<S::Content>> {
    let (node, head) = (caller.node(), head?);
    let (outcome, received_at) = (caller.on_head(head)?, head.meta.life.received_at);
    let is_late = matches!(outcome, FillOutcome::Entry(_)) && received_at < node.clock.at(caller.arrived);
    match head.content.arriving() {
        Some(body) if is_late && !node.bodies.can_follow(body, node.clock.now().since(received_at)).await => {
            Some(FillOutcome::Outlasted(head.meta.id))
        }
        _ => Some(outcome),
    }
}

async fn read_head<C: Content>(node: &Node, record: Option<Bytes>) -> Option<Arc<Entry<C>>> {
    let Record::Entry(meta, content) = Record::decode(Bytes::copy_from_slice(&record?))? else { return None };
    let head = Arc::new(Entry::from_store(meta, content));
    node.log.vouch_for(&head).await;
    Some(head)
}

async fn read_note<C: Content>(node: &Node, note: &[u8]) -> Option<FillOutcome<C>> {
    // A reply is a slice of the socket's buffer, all of which a pause would keep alive.
    let outcome = FillOutcome::from_note(Bytes::copy_from_slice(note))?;
    if let FillOutcome::Unstored(entry) = &outcome {
        node.log.vouch_for(entry).await;
    }
    Some(outcome)
}

impl HeldLease {
    fn new(node: &Node, lease: Lease, grant: Grant, asked: Instant) -> Self {
        let (store, stranded) = (Arc::clone(&node.store), Arc::clone(&node.stranded_leases));
        Self { store, stranded, lease, grant, renewed: asked, tried: asked }
    }

    /// Gives a function that tells waiters on other nodes of a head, and says whether the store took it.
    pub(super) fn announcer(
        &self,
        keep_for: Duration,
    ) -> impl FnOnce(Bytes) -> BoxFuture<'static, bool> + use<> {
        let (store, lease) = (Arc::clone(&self.store), self.lease.clone());
        move |head| async move { store.announce(&lease, head, keep_for).await.unwrap_or(false) }.boxed()
    }

    /// Runs `work`, and renews the lease every third of its length meanwhile.
    pub(super) async fn hold_during<T>(&mut self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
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

    /// `commit` is called only if there is a store to tell. An entry may be kept on this node if the store
    /// could not be told and nothing shows that another node has taken over.
    pub(super) async fn commit(self, commit: impl FnOnce() -> Commit) -> Kept {
        let (lease, won) = (&self.lease, self.grant == Grant::Won);
        if !won && self.store.health().state != RedisState::Healthy {
            self.free_later();
            return Kept::OnThisNode;
        }
        match self.store.commit(lease, &commit()).await.inspect_err(|_| self.free_later()) {
            Ok(true) => Kept::InStore,
            _ if !won => Kept::OnThisNode,
            Err(error) if self.renewed.elapsed() < lease.length => {
                tracing::debug!(%error, "the store did not take the fill");
                Kept::OnThisNode
            }
            Ok(false) | Err(_) => Kept::Nowhere,
        }
    }

    fn free_later(&self) {
        if self.grant != Grant::Failed {
            self.stranded.add(self.lease.clone());
        }
    }
}
