//! Watches a flight for one caller, and turns what happens in it into that caller's events.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, sleep_until, timeout};

use super::read::Search;
use crate::engine::caller::Caller;
use crate::engine::decide::ending::{Ending, Failure};
use crate::engine::decide::reuse::HeadUse;
use crate::engine::decide::waiter::{Event, Fit};
use crate::engine::flight::{Outcome, Progress, Seat};
use crate::engine::source::Source;
use crate::model::entry::{Entry, Vary};
use crate::model::expiry::Reuse;
use crate::model::reason::Reason;
use crate::purge::mirror::Validity;

/// A read runs in its caller's own future, which may not be polled. After this long another caller reads too.
const READER_PATIENCE: Duration = Duration::from_millis(100);

/// Waits until the flight has ended or has gone on to a fill.
pub(super) async fn follow<S: Source>(
    caller: &mut Caller<S>,
    seat: &mut Seat<S::Content>,
    heard: &mut Option<Ending<S::Content>>,
) -> Event {
    // Somebody is reading the store or asking it for the lease, which the store's own timeout bounds.
    let (found, is_filling, outcome) = loop {
        let relief_readers = seat.relief_readers();
        let report = seat.next_report();
        if let Some(news) = end_of_read(&seat.progress()) {
            break news;
        }
        if timeout(READER_PATIENCE, report).await.is_err() && seat.relieve_reader(relief_readers) {
            return Event::TurnToRead { is_likely_absent: false };
        }
    };
    // A caller that came by a split has yet to learn that the store knows its variant.
    if let Some(entry) = &found {
        caller.follow(&entry.meta);
    }
    // A leader has judged the entry already.
    if found.as_ref().map(Arc::as_ptr) != caller.found.entry.as_ref().map(Arc::as_ptr) {
        caller.see(found);
    }
    match outcome {
        Some(outcome) if !is_filling => hear(caller, outcome, heard),
        outcome => Event::Filling { is_over: outcome.is_some() },
    }
}

/// What was found, whether a fill follows, and how the flight has ended.
type EndOfRead<C> = (Option<Arc<Entry<C>>>, bool, Option<Outcome<C>>);

fn end_of_read<C>(Progress { found, filling, outcome, .. }: &Progress<C>) -> Option<EndOfRead<C>> {
    (filling.is_some() || outcome.is_some()).then(|| (found.clone(), filling.is_some(), outcome.clone()))
}

/// Waits until the flight's fill has something for this caller, or the caller has no more time.
pub(super) async fn wait<S: Source>(
    caller: &mut Caller<S>,
    seat: &Seat<S::Content>,
    heard: &mut Option<Ending<S::Content>>,
) -> Event {
    let outcome = match news(caller, seat) {
        Ok(outcome) => outcome,
        Err(_) => match stored_meanwhile(caller, seat).await {
            Some(stored) => stored,
            None => {
                // The leader may be queueing for the very place that this caller holds.
                if caller.holds_place() {
                    seat.urge();
                }
                let Some(_place) = caller.queue() else { return Event::Refused(Reason::Overloaded) };
                tokio::select! {
                    biased;
                    outcome = next_news(caller, seat) => outcome,
                    () = caller.soft_timeout() => return Event::TimedOut,
                    () = sleep_until(caller.deadline()) => return Event::TimedOut,
                }
            }
        },
    };
    hear(caller, outcome, heard)
}

/// The flight's outcome, or a head that ends this caller's wait. The error is when to look again, short of a report.
fn news<S: Source>(
    caller: &Caller<S>,
    seat: &Seat<S::Content>,
) -> Result<Outcome<S::Content>, Option<Duration>> {
    let head = match &*seat.progress() {
        Progress { outcome: Some(outcome), .. } => return Ok(outcome.clone()),
        Progress { head, .. } => head.clone().ok_or(None)?,
    };
    match caller.head_use(&head) {
        HeadUse::Take => Ok(Outcome::Filled(Ending::Entry(head))),
        HeadUse::Wait(patience) => Err(patience),
        HeadUse::GiveUp => {
            seat.close_to_newcomers();
            Ok(Outcome::Filled(Ending::Abandoned))
        }
    }
}

async fn next_news<S: Source>(caller: &Caller<S>, seat: &Seat<S::Content>) -> Outcome<S::Content> {
    // The flight has a leader, who reports an outcome even if it is dropped.
    loop {
        let report = seat.next_report();
        let patience = match news(caller, seat) {
            Ok(outcome) => return outcome,
            Err(patience) => patience,
        };
        tokio::select! {
            biased;
            () = report => {}
            () = sleep(patience.unwrap_or_default()), if patience.is_some() => {}
        }
    }
}

/// A lease does not keep out every writer: a value may be put, and a node that knows of no split fills the whole key.
/// What they have stored is there for the taking, however long this fill lasts.
async fn stored_meanwhile<S: Source>(
    caller: &Caller<S>,
    seat: &Seat<S::Content>,
) -> Option<Outcome<S::Content>> {
    let began = seat.progress().filling?;
    let was_put = caller
        .needs
        .put_target
        .is_some_and(|target| caller.node().log.mirror.has_purged_since(target, began));
    (was_put || caller.variant.split.is_some()).then_some(())?;
    let entry = Box::pin(Search::fresh_entry(caller)).await?;
    Some(Outcome::Filled(Ending::Entry(entry)))
}

pub(super) fn recall_pause<S: Source>(
    caller: &mut Caller<S>,
    heard: &mut Option<Ending<S::Content>>,
) -> Event {
    let ending = caller.node().key_memory.pause(caller.lane()).map_or(Ending::Abandoned, Ending::Failed);
    hear(caller, Outcome::Filled(ending), heard)
}

/// With no `vary`, other nodes will seek the lease of the whole key. So this caller does too, unless it knows better.
pub(super) fn move_to<S: Source>(caller: &mut Caller<S>, vary: Option<Vary>) -> Event {
    if vary.is_some() || !caller.variant.is_confirmed {
        caller.variant.is_confirmed = vary.is_some();
        caller.vary_by(&vary.unwrap_or_default());
    }
    Event::Moved
}

/// What an outcome means for this caller. It is the same for fills on this node and on any other.
fn hear<S: Source>(
    caller: &mut Caller<S>,
    outcome: Outcome<S::Content>,
    heard: &mut Option<Ending<S::Content>>,
) -> Event {
    let ending = match outcome {
        Outcome::Read => return Event::Read { is_due_early: false },
        Outcome::Elsewhere(vary) => return move_to(caller, vary),
        Outcome::Overlooked(entry) => {
            return match hear(caller, Outcome::Filled(Ending::Entry(entry)), heard) {
                Event::Offered(Fit::Unusable { .. }) => Event::Overlooked,
                event => event,
            };
        }
        Outcome::Refused(reason) => return Event::Refused(reason),
        Outcome::Filled(ending) => heard.insert(ending),
    };
    match ending {
        Ending::Entry(entry) => Event::Offered(
            caller.fit(entry, |caller| Some(caller.reuse(entry)).filter(|it| *it >= Reuse::WhileRefreshing)),
        ),
        Ending::Unstored(entry) => Event::Offered(
            caller.fit(entry, |caller| Some(caller.reuse(entry)).filter(|it| *it == Reuse::Fresh)),
        ),
        Ending::Unshareable(answer) => {
            let own =
                answer.variant.as_ref().and_then(|variant| caller.key_by(&variant.vary).variant_digest());
            if own == answer.variant.as_ref().map(|variant| variant.digest) {
                return Event::Unshareable(answer.reason, answer.certainty);
            }
            caller.variant.split = own;
            Event::Moved
        }
        Ending::Failed(failure) => Event::Failed {
            reason: failure.reason,
            blame: failure.blame,
            answer: fit_of_failure(caller, failure),
            is_paused: failure.paused_until.is_some(),
        },
        Ending::Abandoned => Event::Abandoned,
    }
}

/// A failure has no age, so only its audience and the purges count.
fn fit_of_failure<S: Source>(caller: &mut Caller<S>, failure: &Failure<S::Content>) -> Option<Fit> {
    // Following the failure's variant would lose the stale entry that covers for it.
    if caller.stale_for(Reuse::OnError).is_some() {
        return None;
    }
    let Some(response) = &failure.response else {
        return caller.source.share_error(failure.error.as_ref()?).map(|_| Fit::Usable(Reuse::Fresh));
    };
    Some(caller.fit(response, |caller| {
        (caller.source.may_use(response) && caller.validity(response, true) == Validity::Current)
            .then_some(Reuse::Fresh)
    }))
}
