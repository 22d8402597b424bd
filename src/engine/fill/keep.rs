//! Stores what a caller that went alone has brought back. It is a fill in reverse order: the response is
//! here, and the lease comes after it.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::outcome::{FillOutcome, FlightLeader};
use super::{Fill, answer_leader, commit, lease, load};
use crate::engine::caller::Caller;
use crate::engine::read::{Found, look_up};
use crate::engine::source::Source;
use crate::model::ids::Digest;
use crate::model::reason::Reason;

/// Of the callers that went alone together, one keeps its response. That counts as a fill.
pub(crate) struct Keeper<S: Source> {
    _only_one: FlightLeader<S::Content>,
    _permit: OwnedSemaphorePermit,
}

impl<S: Source> Keeper<S> {
    pub(crate) fn elect(caller: &Caller<S>) -> Option<Self> {
        let _permit = Arc::clone(&caller.node().permits.fills).try_acquire_owned().ok()?;
        let name = Digest::of(&[&caller.lease_name().0[..], b"pass"].concat());
        Some(Self { _only_one: caller.node().flights.join(name, None).1?, _permit })
    }

    /// `answered` gives the response that the caller has, in place of a call.
    pub(crate) async fn keep(
        self,
        mut caller: Box<Caller<S>>,
        answered: S::Origin,
        reason: Reason,
    ) -> S::Answer {
        (caller.passed, caller.stale) = (Some(reason), None);
        let (fill, handover) = Fill::for_client();
        Arc::clone(caller.source.node()).fills.spawn(async move {
            let (mut loaded, panic) = load(&caller, answered, &fill).await;
            let (mut lease, mut warmed) = (None, false);
            if matches!(loaded.outcome, FillOutcome::Entry(_))
                && let Ok(Found { entry, record_id }) = look_up(&caller).await
                && let Some(admitted) = caller.admit_to_fill(entry.as_deref()).await
            {
                lease = lease::claim_at_once(caller.node(), lease::lease_for(&caller), record_id).await;
                (warmed, caller.found) = (admitted, entry);
            }
            let kept = commit::commit(&caller, lease, &mut loaded, warmed, false).await;
            drop(self);
            answer_leader(&caller, fill, loaded, kept, panic);
        });
        match handover.await {
            Break(answer) => answer,
            Continue((caller, _)) => caller.refuse(Reason::OriginFailed),
        }
    }
}
