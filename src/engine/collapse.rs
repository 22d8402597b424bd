//! The slow path from top to bottom: join the key's flight or lead it, wait, and act on its outcome.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::back_off::Pause;
use super::caller::{Caller, Setback};
use super::fill::outcome::{Failure, FillOutcome, Progress, Unshareable};
use super::flight::Flight;
use super::lead::{is_refused_by_warmed_only, lead};
use super::read::{Found, look_up};
use super::source::Source;
use crate::model::entry::{Entry, Metadata, Vary};
use crate::model::expiry::Reuse;
use crate::model::reason::Reason;
use crate::stats::counters::Event;

/// Ends the rounds of a caller whose lookups keep being overtaken by other writers.
const MAX_ROUNDS: u8 = 16;

/// What a waiter does next.
enum Action<A> {
    Answer(A),
    /// Go to the origin alone.
    Pass(Reason),
    /// Another round, with a new leader or in the flight of the caller's variant.
    Retry,
}

pub(crate) async fn serve<S: Source>(mut caller: Box<Caller<S>>, mut origin: S::Origin) -> S::Answer {
    caller.source.node().start();
    let mut failed = None;
    let mut rounds = 0;
    loop {
        caller.split = caller.split.or_else(|| caller.node().hit_for_pass.variant_of(&caller));
        // An inner layer has the entries, so this one need not ask the store for its own.
        if caller.node().hit_for_pass.reason(&caller) == Some(Reason::InnerLayer) {
            if is_refused_by_warmed_only(&caller).await {
                return caller.refuse(Reason::Absent);
            }
            return S::pass(caller, origin, Reason::InnerLayer).await;
        }

        let (flight, leader) = caller.node().flights.join(caller.lease_name(), failed.as_deref());
        if let Some(leader) = leader {
            (caller, origin) = match lead(caller, origin, leader).await {
                Break(answer) => return answer,
                Continue(unanswered) => unanswered,
            };
        }
        if let Some(reason) = caller.passed {
            return S::pass(caller, origin, reason).await;
        }
        let outcome = match wait(&mut caller, &flight).await {
            Continue(outcome) => outcome,
            Break(stale) => return stale,
        };
        let was_fill = flight.watch().borrow().filling.is_some();
        failed = matches!(outcome, FillOutcome::Failed(_) | FillOutcome::Unshareable(_)).then_some(flight);
        rounds += u8::from(!matches!(
            outcome,
            FillOutcome::LeaderLeft
                | FillOutcome::Saturated
                | FillOutcome::Pass(_)
                | FillOutcome::Outlasted(_)
        ));

        let action = match action(&mut caller, outcome, was_fill) {
            Action::Retry if rounds >= MAX_ROUNDS => Action::Pass(Reason::Outrun),
            Action::Retry if was_fill && Instant::now() >= caller.deadline => after_timeout(&caller),
            action => action,
        };
        match action {
            Action::Answer(answer) => return answer,
            Action::Pass(reason) => return S::pass(caller, origin, reason).await,
            Action::Retry => {}
        }
    }
}

/// Watches a flight until it ends, or until this caller has no need or no time to. It breaks at a soft timeout.
async fn wait<S: Source>(
    caller: &mut Caller<S>,
    flight: &Flight<Progress<S::Content>>,
) -> ControlFlow<S::Answer, FillOutcome<S::Content>> {
    let mut reports = flight.watch();
    // The store's own timeout bounds the lookup, which is no wait for a fill.
    let looked_up = reports.wait_for(|progress| progress.filling.is_some() || progress.outcome.is_some());
    let Ok(Progress { stale, was_shared, was_purged, filling, head, outcome }) =
        looked_up.await.map(|progress| progress.clone())
    else {
        return Continue(FillOutcome::LeaderLeft);
    };
    caller.stale = stale;
    caller.was_shared |= was_shared;
    caller.was_purged |= was_purged;

    let outcome = match outcome {
        Some(outcome) if filling.is_none() => return Continue(outcome),
        outcome => outcome.or_else(|| head.and_then(|head| caller.on_head(&head))),
    };
    let outcome = match (outcome, filling) {
        (Some(outcome), _) => outcome,
        (None, began) => {
            let target = caller.source.put_target().zip(began);
            let was_put = target
                .is_some_and(|(target, began)| caller.node().log.mirror.has_purged_since(target, began));
            if let Some(outcome) = without_waiting(caller, was_put).await {
                return Continue(outcome);
            }
            // The leader may be queueing for the very permit that this caller holds.
            if caller.holds_permit() {
                flight.urge();
            }
            let Some(_place) = caller.queue() else { return Continue(FillOutcome::Overloaded) };
            tokio::select! {
                biased;
                outcome = head_or_outcome(caller, reports) => outcome,
                Some(stale) = caller.soft_timeout().map(|()| caller.stale_if_error(Reason::Timeout)) => return Break(stale),
                () = sleep_until(caller.deadline) => return Continue(FillOutcome::TimedOut),
            }
        }
    };
    caller.has_awaited_fill |=
        !matches!(outcome, FillOutcome::LeaderLeft | FillOutcome::Saturated | FillOutcome::Outlasted(_));
    Continue(outcome)
}

async fn head_or_outcome<S: Source>(
    caller: &Caller<S>,
    mut reports: watch::Receiver<Progress<S::Content>>,
) -> FillOutcome<S::Content> {
    loop {
        let Progress { head, outcome, .. } = reports.borrow_and_update().clone();
        if let Some(outcome) = outcome.or_else(|| caller.on_head(head.as_ref()?)) {
            return outcome;
        }
        let patience = head.and_then(|head| caller.patience_for(&head));
        tokio::select! {
            biased;
            changed = reports.changed() => if changed.is_err() { return FillOutcome::LeaderLeft },
            () = sleep(patience.unwrap_or_default()), if patience.is_some() => {}
        }
    }
}

async fn without_waiting<S: Source>(caller: &Caller<S>, was_put: bool) -> Option<FillOutcome<S::Content>> {
    if was_put
        && let Ok(Found { entry: Some(entry), .. }) = Box::pin(look_up(caller)).await
        && caller.reuse(&entry) == Reuse::Fresh
    {
        Some(FillOutcome::Entry(entry))
    } else if let Some(stale) = caller.stale_for(Reuse::WhileRefreshing) {
        Some(FillOutcome::Entry(Arc::clone(stale)))
    } else if !caller.source.can_wait() {
        Some(FillOutcome::Pass(Reason::Partial))
    } else {
        caller.node().hit_for_pass.reason(caller).map(FillOutcome::Pass)
    }
}

/// The one table from a fill's outcome to a waiter's action, for fills on this node and on any other.
fn action<S: Source>(
    caller: &mut Caller<S>,
    outcome: FillOutcome<S::Content>,
    was_fill: bool,
) -> Action<S::Answer> {
    match outcome {
        FillOutcome::Entry(head) if caller.follow(&head.meta) && caller.awaits_end_of(&head) => Action::Retry,
        FillOutcome::Entry(entry) => match caller.follow(&entry.meta).then(|| caller.reuse(&entry)) {
            Some(reuse) if reuse >= Reuse::WhileRefreshing => {
                Action::Answer(caller.answer_with(&entry, reuse))
            }
            _ if was_fill => after_unusable(caller, &entry.meta),
            _ => Action::Retry,
        },
        FillOutcome::Unstored(entry) => match share(caller, &entry) {
            Some(answer) => Action::Answer(answer),
            None => after_unusable(caller, &entry.meta),
        },
        FillOutcome::Unshareable(answer) => after_unshareable(caller, &answer),
        FillOutcome::Failed(failure) => after_failure(caller, &failure),
        FillOutcome::TimedOut => after_timeout(caller),
        FillOutcome::Paused(pause) => Action::Answer(during_pause(caller, &pause)),
        FillOutcome::Varies(vary) => {
            caller.vary_by(&vary);
            caller.vary_confirmed = true;
            if was_fill { after_other_variant(caller) } else { Action::Retry }
        }
        FillOutcome::IndexGone if !caller.vary_confirmed => {
            caller.vary_by(&Vary::default());
            Action::Retry
        }
        FillOutcome::Outlasted(head) => {
            caller.outlasted = Some(head);
            Action::Retry
        }
        FillOutcome::Pass(Reason::Partial) if caller.source.can_wait() => Action::Retry,
        FillOutcome::Pass(reason) => Action::Pass(reason),
        FillOutcome::BackingOff => {
            caller.stale_if_error(Reason::OriginFailed).map_or(Action::Retry, Action::Answer)
        }
        FillOutcome::Overloaded => Action::Answer(caller.stale_or_refuse(Reason::Overloaded)),
        FillOutcome::Saturated if Instant::now() >= caller.deadline => {
            Action::Answer(caller.stale_or_refuse(Reason::Timeout))
        }
        FillOutcome::NotWarmed if !caller.needs.warm => Action::Answer(caller.refuse(Reason::Absent)),
        FillOutcome::IndexGone
        | FillOutcome::Saturated
        | FillOutcome::NotWarmed
        | FillOutcome::LeaderLeft => Action::Retry,
    }
}

fn share<S: Source>(caller: &mut Caller<S>, entry: &Arc<Entry<S::Content>>) -> Option<S::Answer> {
    let stale = caller
        .is_failure(entry)
        .then(|| caller.stale_in_place_of(Reason::OriginFailed, S::status_of(&entry.content)))
        .flatten();
    stale.or_else(|| {
        (caller.follow(&entry.meta) && caller.may_share(entry)).then(|| caller.answer_as_waiter(entry))
    })
}

fn after_unusable<S: Source>(caller: &mut Caller<S>, meta: &Metadata) -> Action<S::Answer> {
    // Fills that were under way when the caller arrived run side by side, under several leases, and take no
    // longer than one. Counting each would send a whole herd to the origin after a purge.
    let was_under_way = meta.life.requested_at <= caller.node().clock.at(caller.arrived);
    let is_first = (meta.variant_digest() != caller.place.variant && caller.bears(Setback::OtherVariant))
        || caller.bears(Setback::Unusable);
    if is_first || was_under_way || caller.needs.warm { Action::Retry } else { Action::Pass(Reason::Outrun) }
}

fn after_other_variant<S: Source>(caller: &mut Caller<S>) -> Action<S::Answer> {
    let is_first = caller.bears(Setback::OtherVariant) || caller.bears(Setback::Unusable);
    if is_first { Action::Retry } else { Action::Pass(Reason::Outrun) }
}

/// A page that says that it is private is believed at once, unless it was shared until now.
fn after_unshareable<S: Source>(caller: &mut Caller<S>, answer: &Unshareable) -> Action<S::Answer> {
    if let Some(variant) = &answer.variant {
        let own = caller.key_by(&variant.vary).variant_digest();
        if own != Some(variant.digest) {
            caller.split = own;
            return after_other_variant(caller);
        }
    }
    let is_in_doubt = answer.stray || (caller.was_shared && answer.reason != Reason::InnerLayer);
    if is_in_doubt && caller.bears(Setback::Stray) {
        return Action::Retry;
    }
    caller.node().hit_for_pass.mark(caller, answer);
    Action::Pass(answer.reason)
}

/// One waiter retries. If that fails too, the rest are refused, unless the failures may be others' alone.
fn after_failure<S: Source>(caller: &mut Caller<S>, failure: &Failure) -> Action<S::Answer> {
    let shared_error = || {
        let answer = caller.source.share_error(failure.error.as_ref()?)?;
        caller.source.counters().count(Event::Collapsed);
        Some(answer)
    };
    let may_be_personal = failure.may_be_personal || caller.needs.credentials;
    match caller.stale_if_error(Reason::OriginFailed).or_else(shared_error) {
        Some(answer) => Action::Answer(answer),
        None if caller.bears(if may_be_personal { Setback::Stray } else { Setback::Failure }) => {
            Action::Retry
        }
        None if may_be_personal => Action::Pass(Reason::OriginFailed),
        None => Action::Answer(caller.refuse(Reason::OriginFailed)),
    }
}

/// A signed-in user may have waited for another's private page, which says nothing of their own.
fn after_timeout<S: Source>(caller: &Caller<S>) -> Action<S::Answer> {
    if caller.needs.credentials && caller.stale.is_none() {
        Action::Pass(Reason::Timeout)
    } else {
        Action::Answer(caller.stale_or_refuse(Reason::Timeout))
    }
}

fn during_pause<S: Source>(caller: &mut Caller<S>, pause: &Pause<S::Content>) -> S::Answer {
    let answer =
        caller.stale_if_error(Reason::OriginFailed).or_else(|| share(caller, pause.failure.as_ref()?));
    answer.unwrap_or_else(|| {
        caller.source.counters().count_refusal(Reason::OriginFailed);
        S::refuse(Reason::OriginFailed, Some(pause.until.saturating_duration_since(Instant::now())))
    })
}
