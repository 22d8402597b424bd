//! What a flight's leader does: read the store, and then answer, refresh behind or fill.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use super::caller::Caller;
use super::fill::outcome::{FillOutcome, FlightLeader};
use super::fill::{self, Handover, Job, commit};
use super::read::{self, Found, look_up};
use super::source::Source;
use crate::model::entry::Entry;
use crate::model::expiry::{self, Reuse};
use crate::model::reason::Reason;
use crate::purge::mirror::Validity;
use crate::store::Known;

/// It breaks with the leader's answer. Otherwise the origin was not called, and the leader carries on as
/// its waiters do. The read runs in the caller's own future, so that a hit from the store spawns no task.
pub(super) async fn lead<S: Source>(
    mut caller: Box<Caller<S>>,
    mut origin: S::Origin,
    mut leader: FlightLeader<S::Content>,
) -> Handover<S> {
    let (is_cold, mut record) = (is_cold(&caller), None);
    if is_cold && caller.node().cold_keys.are_likely_absent() {
        let job = Job { caller, origin, leader, known: Known::default(), warmed: false };
        (caller, origin) = fill::unless_stored(job).await?;
        let Some((handed_back, stored)) = caller.handed_back.take() else {
            return Continue((caller, origin));
        };
        (leader, record) = (handed_back, Some(stored));
    }
    let found = match record {
        Some(record) => Box::pin(read::weigh(&caller, Ok(Some(record)))).await,
        None => look_up(&caller).await,
    };
    if is_cold {
        caller.node().cold_keys.note(matches!(found, Ok(Found { entry: None, .. })));
    }
    let Found { entry: found, record_id } = match found {
        Ok(found) => found,
        Err(elsewhere) => {
            leader.end_with(elsewhere);
            return Continue((caller, origin));
        }
    };
    let reuse = judge(&caller, found.as_deref()).await;
    caller.found.clone_from(&found);
    caller.was_shared = found.as_ref().is_some_and(|found| caller.source.may_use(found));
    let validity = found
        .as_ref()
        .filter(|_| reuse < Reuse::Fresh)
        .map(|found| caller.node().log.mirror.judge(found, caller.node().clock.now()));
    caller.was_purged = matches!(validity, Some(Validity::Purged | Validity::SoftlyPurged { .. }));
    caller.stale = found.clone().filter(|_| reuse > Reuse::Never);
    let keep_for =
        caller.stale.as_ref().and_then(|stale| expiry::keep_when_asked(&stale.meta.life, caller.lifetimes()));
    let known = Known { record_id, keep_for, ..Known::default() };

    if let Some(entry) = found.clone().filter(|_| reuse >= Reuse::WhileRefreshing) {
        let answer = caller.answer_with(&entry, reuse);
        if reuse == Reuse::Fresh {
            caller.node().hit_for_pass.clear(&caller, &entry.meta);
        }
        if (reuse == Reuse::WhileRefreshing || is_due_early(&caller, &entry))
            && caller.source.can_fill()
            && !caller.node().back_offs.is_backing_off(&caller.lease_name())
            && let Ok(permit) = Arc::clone(&caller.node().permits.refreshes).try_acquire_owned()
        {
            let warmed = entry.meta.warmed;
            fill::refresh_behind(Job { caller, origin, leader, known, warmed }, permit);
        } else {
            leader.end_with(FillOutcome::Entry(entry));
        }
        return Break(answer);
    }

    match may_fill(&caller, found.as_deref(), reuse).await {
        Ok(warmed) if caller.source.can_wait() => {
            fill::and_wait(Job { caller, origin, leader, known, warmed }).await
        }
        Ok(_) => {
            leader.end_with(FillOutcome::Pass(Reason::Partial));
            Break(S::pass(caller, origin, Reason::Partial).await)
        }
        Err(outcome) => {
            leader.report(|progress| progress.stale.clone_from(&caller.stale));
            leader.end_with(outcome);
            Continue((caller, origin))
        }
    }
}

/// Whether this node knows nothing of the key, so that it will fill unless the store has a record.
fn is_cold<S: Source>(caller: &Caller<S>) -> bool {
    let node = caller.node();
    !(caller.needs.warm || caller.lifetimes().strategy.is_warmed_only() || caller.key.is_varied())
        && caller.group.is_none()
        && caller.source.can_wait()
        && node.log.was_read()
        && node.hit_for_pass.reason(caller).is_none()
        && !node.back_offs.is_backing_off(&caller.lease_name())
        && !node.near.has(&caller.key)
}

async fn judge<S: Source>(caller: &Caller<S>, found: Option<&Entry<S::Content>>) -> Reuse {
    let Some(entry) = found else { return Reuse::Never };
    match caller.reuse(entry) {
        // A warm-up lists the entry again, in case the store has lost the list.
        Reuse::Fresh if caller.needs.warm && !commit::list_warmed(caller, entry).await => {
            Reuse::AfterRevalidation
        }
        reuse => reuse,
    }
}

fn is_due_early<S: Source>(caller: &Caller<S>, entry: &Entry<S::Content>) -> bool {
    let now = caller.node().clock.at(caller.arrived);
    caller.needs.refresh_early == Some(entry.meta.id)
        || read::is_due_early(caller.node(), entry, caller.lifetimes(), now)
}

/// Whether the new entry will count as warmed, or else why there is to be no fill.
async fn may_fill<S: Source>(
    caller: &Caller<S>,
    found: Option<&Entry<S::Content>>,
    reuse: Reuse,
) -> Result<bool, FillOutcome<S::Content>> {
    let (node, name) = (caller.node(), caller.lease_name());
    if reuse == Reuse::OnError && node.back_offs.is_backing_off(&name) {
        return Err(FillOutcome::BackingOff);
    }
    let warmed = caller.admit_to_fill(found).await.ok_or(FillOutcome::NotWarmed)?;
    let paused = node.back_offs.pause(&name).map(FillOutcome::Paused);
    paused.or_else(|| node.hit_for_pass.reason(caller).map(FillOutcome::Pass)).map_or(Ok(warmed), Err)
}

/// For a caller that goes alone with no read of the store.
pub(super) async fn is_refused_by_warmed_only<S: Source>(caller: &Caller<S>) -> bool {
    caller.lifetimes().strategy.is_warmed_only()
        && caller.admit_to_fill(caller.node().near.get(&caller.key).as_deref()).await.is_none()
}
