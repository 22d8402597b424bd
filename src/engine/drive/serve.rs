//! The slow path from top to bottom: each event goes to the caller's state machine, and each action is carried out.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::Instrument;
use uuid::Uuid;

use super::lead::{self, Job, Start};
use super::read::{Lookup, Search};
use super::{commit, upkeep, verify, watch};
use crate::engine::caller::Caller;
use crate::engine::decide::ending::{Certainty, Ending, Failure};
use crate::engine::decide::key_memory::Lesson;
use crate::engine::decide::waiter::{Action, Event};
use crate::engine::fill::Handover;
use crate::engine::flight::{Outcome, Seat};
use crate::engine::source::Source;
use crate::engine::upstream::Upstream;
use crate::model::codec::Content;
use crate::model::entry::Entry;
use crate::model::expiry::Reuse;
use crate::model::ids::Digest;
use crate::model::reason::Reason;
use crate::store::{Known, Stance};

/// A caller's stay in one flight.
struct Round<C: Content> {
    seat: Seat<C>,
    /// What the store had at this caller's own read, and the failed fill that it retries.
    known: Known,
    /// Whether a new entry is to count as warmed.
    warmed: bool,
    /// What the last event spoke of.
    heard: Option<Ending<C>>,
}

impl<C: Content> Round<C> {
    fn retried(&self) -> Option<(Uuid, Stance)> {
        let Some(Ending::Failed(failure)) = &self.heard else { return None };
        Some((failure.token?, Stance::Retries))
    }
}

/// Its rarer steps are boxed, or each hit from the store would allocate and copy room for them.
pub(crate) async fn serve<S: Upstream>(mut caller: Box<Caller<S>>, mut origin: S::Origin) -> S::Answer {
    caller.node().start();
    // A warm-up often follows a purge on another node, and would be void if it were stamped before that. A sync can
    // take a second, so it comes before any flight, where others would read in its place and send it round again.
    if caller.needs.warm {
        let _ = Box::pin(caller.node().log.confirm()).await;
    }
    if let Some(entry) = observed_hit(&mut caller) {
        let answer = caller.answer_from_near(&entry);
        verify::behind(caller, origin, entry);
        return answer;
    }
    let mut failed: Option<Round<S::Content>> = None;
    // The caller is in no flight here. Its state machine bounds the rounds by their number and by its deadline.
    loop {
        if let Some(reason) = choose_lane(&mut caller) {
            return Box::pin(pass_unread(caller, origin, reason)).await;
        }
        let flights = &caller.node().flights;
        let name = flight_name(&caller);
        let known = Known { awaited: failed.as_ref().and_then(Round::retried), ..Known::default() };
        let seat =
            failed.take().map_or_else(|| flights.join(name), |failed| flights.join_after(&failed.seat, name));
        let is_cold = seat.is_reader() && is_cold(&caller);
        let is_likely_absent = is_cold && caller.node().cold_keys_are_absent();
        let mut event = if seat.is_reader() { Event::TurnToRead { is_likely_absent } } else { Event::Joined };
        let mut round = Round { seat, known, warmed: false, heard: None };

        // The caller has its call to the origin and no answer, and `event` is the latest that has happened to it.
        loop {
            let action = caller.step(event);
            let leads_on = matches!(action, Action::Fill { .. } | Action::Serve { refreshes: true });
            if matches!(event, Event::Read { .. }) && !leads_on {
                round.seat.end_read(caller.found.entry.as_ref(), Outcome::Read);
            }
            event = match action {
                Action::Read => read(&mut caller, &mut round, is_cold).await,
                Action::Follow => watch::follow(&mut caller, &mut round.seat, &mut round.heard).await,
                Action::Wait => {
                    let span = tracing::debug_span!(
                        "wait",
                        route = &*caller.counters().name,
                        path = caller.source.label()
                    );
                    Box::pin(watch::wait(&mut caller, &round.seat, &mut round.heard).instrument(span)).await
                }
                Action::RecallPause => watch::recall_pause(&mut caller, &mut round.heard),
                Action::Fill { has_read } => match fill(caller, origin, &mut round, has_read).await {
                    Handover::Answer(answer) => return answer,
                    Handover::Panic(panic) => std::panic::resume_unwind(panic),
                    Handover::Unanswered(returned, unused, event) => {
                        caller = returned;
                        origin = unused;
                        event
                    }
                },
                Action::Rejoin => break,
                Action::Serve { refreshes } => return serve_found(caller, origin, round, refreshes),
                Action::Take(reuse) => return take(&caller, round.heard, reuse),
                Action::Cover(reason) | Action::Refuse(reason) => {
                    return stand_in(&caller, round.heard, reason, action == Action::Cover(reason));
                }
                Action::GoAlone { reason, marks_key } => {
                    if let (true, Some(Ending::Unshareable(answer))) = (marks_key, &round.heard) {
                        caller.learn(Lesson::WentAlone(answer));
                    }
                    drop(round);
                    return Box::pin(S::pass(caller, origin, reason)).await;
                }
            };
        }
        failed = matches!(round.heard, Some(Ending::Failed(_) | Ending::Unshareable(_))).then_some(round);
    }
}

fn observed_hit<S: Source>(caller: &mut Caller<S>) -> Option<Arc<Entry<S::Content>>> {
    std::mem::take(&mut caller.needs.is_observed).then_some(())?;
    let node = caller.node();
    let is_hit =
        |entry: &Arc<Entry<_>>| caller.reuse(entry) == Reuse::Fresh && node.is_all_nearby(&entry.content);
    node.near.get(&caller.key).filter(is_hit)
}

/// Warm-ups that insist share a flight of their own, since a visitor who led them would wait for the lease.
fn flight_name<S: Source>(caller: &Caller<S>) -> Digest {
    let name = caller.lane().name();
    if caller.waiter.insists() { Digest::of(&[name.0.as_slice(), b"warm"].concat()) } else { name }
}

/// Returns the reason if the caller is to go alone with no read of the store.
fn choose_lane<S: Source>(caller: &mut Caller<S>) -> Option<Reason> {
    if caller.node().key_memory.is_blank() {
        return None;
    }
    let now = Instant::now();
    let variant_by = |vary: &_| caller.key_by(vary).variant_digest();
    caller.variant.split =
        caller.variant.split.or_else(|| caller.node().key_memory.split_for(caller.lane(), variant_by, now));
    let (reason, certainty) = caller.advice().pass?;
    (certainty == Certainty::Certain && !caller.needs.warm).then_some(reason)
}

async fn pass_unread<S: Upstream>(
    mut caller: Box<Caller<S>>,
    origin: S::Origin,
    reason: Reason,
) -> S::Answer {
    if caller.lifetimes().strategy.is_warmed_only() {
        let nearby = caller.node().near.get(&caller.key);
        if caller.admit_to_fill(nearby.as_deref()).await.is_none() {
            return caller.refuse(Reason::Absent, None);
        }
    }
    caller.step(Event::NeedsOwnCall(reason));
    S::pass(caller, origin, reason).await
}

/// Whether this node knows nothing of the key, so that it will fill unless the store has a record.
fn is_cold<S: Source>(caller: &Caller<S>) -> bool {
    let node = caller.node();
    !(caller.needs.warm || caller.lifetimes().strategy.is_warmed_only() || caller.key.is_varied())
        && caller.group.is_none()
        && node.log.was_read()
        && !node.near.has(&caller.key)
}

/// It runs in the caller's own future, so that a hit from the store spawns no task.
async fn read<S: Upstream>(caller: &mut Caller<S>, round: &mut Round<S::Content>, is_cold: bool) -> Event {
    let lookup = Search::of(caller).look_up().await;
    if is_cold {
        caller.node().note_cold_key(matches!(lookup, Lookup::Found { entry: None, .. }));
    }
    let entry = match lookup {
        Lookup::Found { entry, record_id } => {
            round.known.record_id = record_id;
            entry
        }
        Lookup::Elsewhere(vary) => {
            round.seat.end_read(None, Outcome::Elsewhere(vary.clone()));
            return watch::move_to(caller, vary);
        }
    };
    caller.see(entry);
    let found = caller.found.entry.as_deref();
    if let Some(entry) = found.filter(|_| caller.found.reuse >= Reuse::WhileRefreshing) {
        // A warm-up lists the entry again, in case the store has lost the list.
        if !caller.needs.warm || Box::pin(commit::list_warmed(caller, entry)).await {
            round.warmed = entry.meta.warmed;
            return Event::Read { is_due_early: upkeep::is_due_for(caller, entry) };
        }
    }
    let Some(warmed) = caller.admit_to_fill(found).await else {
        round.seat.end_read(None, Outcome::Refused(Reason::Absent));
        return Event::Refused(Reason::Absent);
    };
    round.warmed = warmed;
    caller.found.reuse = caller.found.reuse.min(Reuse::OnError);
    Event::Read { is_due_early: false }
}

async fn fill<S: Upstream>(
    caller: Box<Caller<S>>,
    origin: S::Origin,
    round: &mut Round<S::Content>,
    has_read: bool,
) -> Handover<S> {
    let Some(leader) = round.seat.take_lead() else {
        return Handover::Unanswered(caller, origin, Event::Joined);
    };
    let start = if has_read { Start::Miss } else { Start::Unread };
    let known = std::mem::take(&mut round.known);
    lead::for_client(Job { caller, origin, known, warmed: round.warmed, start }, leader).await
}

/// A refresh takes over the caller that started it, which has been answered.
fn serve_found<S: Upstream>(
    caller: Box<Caller<S>>,
    origin: S::Origin,
    round: Round<S::Content>,
    refreshes: bool,
) -> S::Answer {
    let Some(entry) = &caller.found.entry else { return caller.refuse(Reason::OriginFailed, None) };
    let answer = caller.answer_with(entry, caller.found.reuse);
    if caller.found.reuse == Reuse::Fresh && round.seat.is_reader() {
        caller.learn(Lesson::Hit(entry.meta.variant_digest()));
    }
    if !refreshes {
        if verify::is_drawn(&caller) {
            let entry = Arc::clone(entry);
            verify::behind(caller, origin, entry);
        }
        return answer;
    }
    verify::beside_refresh(&caller, &origin, entry);
    let Round { seat, known, warmed, .. } = round;
    let permit = Arc::clone(&caller.node().permits.refreshes).try_acquire_owned();
    match permit.ok().filter(|_| caller.budget().takes_refreshes()) {
        Some(permit) => {
            if let Some(leader) = seat.take_lead() {
                lead::behind(Job { caller, origin, known, warmed, start: Start::Refresh(permit) }, leader);
            }
        }
        None => seat.end_read(Some(entry), Outcome::Read),
    }
    answer
}

fn take<S: Source>(caller: &Caller<S>, heard: Option<Ending<S::Content>>, reuse: Reuse) -> S::Answer {
    let shared_error = match heard {
        Some(Ending::Entry(entry)) => return caller.answer_with(&entry, reuse),
        Some(Ending::Unstored(entry) | Ending::Failed(Failure { response: Some(entry), .. })) => {
            return caller.answer_as_waiter(&entry);
        }
        Some(Ending::Failed(Failure { error: Some(error), .. })) => caller.source.share_error(&error),
        _ => None,
    };
    let answer = shared_error.inspect(|_| caller.count_shared_error());
    answer.unwrap_or_else(|| caller.refuse(Reason::OriginFailed, None))
}

/// Answers in the origin's place: with the stale entry if that `covers`, or else with a refusal.
fn stand_in<S: Source>(
    caller: &Caller<S>,
    heard: Option<Ending<S::Content>>,
    reason: Reason,
    covers: bool,
) -> S::Answer {
    let (status, paused_until) = match heard {
        Some(Ending::Failed(failure)) => (failure.status, failure.paused_until),
        _ => (None, None),
    };
    let retry_after = paused_until.map(|until| until.saturating_duration_since(Instant::now()));
    covers
        .then(|| caller.cover(reason, status))
        .flatten()
        .unwrap_or_else(|| caller.refuse(reason, retry_after))
}
