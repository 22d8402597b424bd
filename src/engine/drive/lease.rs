//! One fill's hold on its lease, from the moment that it asks for it to its last word.

use std::convert::Infallible;
use std::future::pending;
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use crate::engine::caller::Caller;
use crate::engine::node::Node;
use crate::engine::source::Source;
use crate::error::StoreError;
use crate::store::{Lease, Parting, Put, Renewal, StoreResult, Suspect, Watch};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    /// It has not taken the lease, has stepped aside, or has lost it. Its result still counts.
    None,
    /// The store was out of reach, or refused the command.
    Failed,
    /// The store did not answer. It may have granted the lease all the same, only late.
    InDoubt,
    Held,
}

pub(super) struct Tenure<'a> {
    node: &'a Node,
    pub(super) lease: Lease,
    pub(super) hold: Hold,
    /// Another node's origin is in doubt on this key, so this fill is the second opinion.
    pub(super) suspect: Option<Suspect>,
    /// The lease is the one that only nodes with a sick origin seek.
    pub(super) is_among_sick: bool,
    /// Rings when the lease has ended or has a head.
    pub(super) push: Watch<'a>,
    /// When the store was last asked for the lease, or to renew it.
    pub(super) asked: Instant,
}

impl<'a> Tenure<'a> {
    pub(super) fn new(node: &'a Node, caller: &Caller<impl Source>) -> Self {
        let token = Uuid::from_u64_pair(node.id.as_u64_pair().0, fastrand::u64(..));
        let lease =
            Lease { place: caller.place, name: caller.lane().name(), token, length: node.limits.lease };
        let push = node.signals.watch(lease.name);
        Self {
            node,
            lease,
            hold: Hold::None,
            suspect: None,
            is_among_sick: false,
            push,
            asked: Instant::now(),
        }
    }

    pub(super) fn note_error(&mut self, error: &StoreError) {
        if self.hold != Hold::InDoubt {
            self.hold = if error.is_in_doubt { Hold::InDoubt } else { Hold::Failed };
        }
    }

    /// Whether no other node should be filling the key too.
    pub(super) fn is_alone(&self) -> bool {
        self.hold == Hold::Held && self.suspect.is_none()
    }

    /// One that follows a slow holder stays, or a slow page would cost a call on every node.
    pub(super) fn may_step_aside(&self) -> bool {
        self.hold == Hold::Held && self.suspect != Some(Suspect::Slow)
    }

    /// No healthy node waits for a sick one, yet a fleet that is sick everywhere still shares its fills.
    pub(super) fn join_the_sick(&mut self) {
        self.lease.name = Lease::name_among_sick(self.lease.name);
        self.push = self.node.signals.watch(self.lease.name);
        self.is_among_sick = true;
    }

    /// Whether the lease is one that this node should leave to the healthy.
    pub(super) fn is_unfit(&self) -> bool {
        self.node.is_origin_sick() && !self.is_among_sick
    }

    pub(super) fn next_renewal(&self) -> Instant {
        self.asked + self.lease.length / 3
    }

    /// `None` if the store could not be asked.
    pub(super) async fn renew(&mut self, head: Option<Bytes>) -> Option<Renewal> {
        self.asked = Instant::now();
        if matches!(self.hold, Hold::None | Hold::Failed) {
            return Some(Renewal::Lost);
        }
        let renewal = self.node.store.renew(&self.lease, head).await;
        let renewal =
            renewal.inspect_err(|error| tracing::debug!(%error, "the lease was not renewed")).ok()?;
        self.hold = if renewal == Renewal::Lost { Hold::None } else { Hold::Held };
        Some(renewal)
    }

    /// Runs `work`, and renews the lease meanwhile.
    pub(super) async fn hold_during<T>(&mut self, work: Pin<&mut impl Future<Output = T>>) -> T {
        let renewing = async {
            while self.hold != Hold::None {
                sleep_until(self.next_renewal()).await;
                self.renew(None).await;
            }
            pending::<Infallible>().await
        };
        tokio::select! {
            biased;
            done = work => done,
            never = renewing => match never {},
        }
    }

    /// Lets one other node try, while this fill goes on. For `suspect_for`, that node knows that it is the second.
    pub(super) async fn step_aside(&mut self, suspect_for: Duration) {
        if self.node.store.release(&self.lease, &Parting::Suspicion(Suspect::Slow, suspect_for)).await.is_ok()
        {
            self.hold = Hold::None;
        }
    }

    pub(super) async fn commit(self, put: &Put) -> StoreResult<bool> {
        self.end(self.node.store.commit(&self.lease, put)).await
    }

    pub(super) async fn release(self, parting: &Parting) {
        let _ = self.end(self.node.store.release(&self.lease, parting)).await;
    }

    /// A store that could not grant the lease, and is still in trouble, is not asked again.
    pub(super) fn is_out_of_reach(&self) -> bool {
        matches!(self.hold, Hold::Failed | Hold::InDoubt) && self.node.is_store_in_trouble()
    }

    /// Frees the lease once the store answers again, if it may have granted it.
    pub(super) fn free_later(&self) {
        if matches!(self.hold, Hold::Held | Hold::InDoubt) {
            self.node.stranded_leases.add(self.lease);
        }
    }

    async fn end<T>(&self, command: impl Future<Output = StoreResult<T>>) -> StoreResult<T> {
        let result = if self.is_out_of_reach() {
            Err(StoreError::new("the store is in trouble"))
        } else {
            command.await
        };
        if let Err(error) = &result {
            tracing::debug!(%error, "the store was not told how the fill ended");
            self.free_later();
        }
        result
    }
}
