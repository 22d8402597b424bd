//! A fill or a background refresh: claim the lease, load, commit. It runs in a task of its own, so it outlives its
//! client.

use std::any::Any;
use std::convert::Infallible;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::lease::{Hold, Tenure};
use super::read::Search;
use super::{claim, commit};
use crate::engine::budget::{CallEnd, Place};
use crate::engine::caller::Caller;
use crate::engine::decide::ending::Ending;
use crate::engine::decide::waiter::Event;
use crate::engine::fill::{Fill, Handover};
use crate::engine::flight::{Leader, Outcome};
use crate::engine::source::Source;
use crate::engine::upstream::{Loaded, Upstream};
use crate::model::codec;
use crate::model::expiry::{self, Reuse};
use crate::model::reason::Reason;
use crate::model::status::Kept;
use crate::stats::counters;
use crate::store::{Known, Parting, Suspect};

/// An origin that has sent no head after this long may be hung, so another node may try its own. An answer that
/// takes 10 s still costs one call.
const SUSPECT_AFTER: Duration = Duration::from_millis(10_250);

pub(super) struct Job<S: Source> {
    pub(super) caller: Box<Caller<S>>,
    pub(super) origin: S::Origin,
    pub(super) known: Known,
    /// Whether the new entry is to count as warmed, judging by the entry that the caller found.
    pub(super) warmed: bool,
    pub(super) start: Start,
}

pub(super) enum Start {
    /// The store had nothing usable.
    Miss,
    /// Asking for the lease is the first read too.
    Unread,
    Refresh(#[expect(dead_code, reason = "it is held until the fill ends")] OwnedSemaphorePermit),
    /// The caller went alone and has its response, so there is no need of a lease.
    Answered,
}

pub(super) fn for_client<S: Upstream>(
    job: Job<S>,
    leader: Leader<S::Content>,
) -> impl Future<Output = Handover<S>> {
    let (client, handover) = oneshot::channel();
    spawn(job, Fill::new(leader, Some(client)));
    handover.map(|handover| {
        handover
            .unwrap_or_else(|_runtime_is_stopping| Handover::Answer(S::refuse(Reason::OriginFailed, None)))
    })
}

pub(super) fn behind<S: Upstream>(job: Job<S>, leader: Leader<S::Content>) {
    spawn(job, Fill::new(leader, None));
}

fn spawn<S: Upstream>(job: Job<S>, fill: Fill<S>) {
    let caller = &job.caller;
    if !matches!(job.start, Start::Unread) {
        fill.leader.report(|progress| {
            progress.filling = Some(caller.known_purges);
            progress.found.clone_from(&caller.found.entry);
        });
    }
    // Without a subscriber for this level, the handler still runs within its request's span.
    let span = tracing::debug_span!(
        "fill",
        route = &*caller.counters().name,
        path = caller.source.label(),
        refresh = fill.is_refresh
    );
    let node = Arc::clone(caller.node());
    // Boxed, so that the wrappers round a task do not each copy it.
    node.fills.spawn(Box::pin(run(job, fill)).instrument(span.or_current()));
}

async fn run<S: Upstream>(Job { caller, origin, known, mut warmed, start }: Job<S>, fill: Fill<S>) {
    let node = Arc::clone(caller.node());
    let mut abort = pin!(node.abort.notified());
    node.personal.until_read(&node.log).await;
    let mut tenure = Tenure::new(&node, &caller);
    let is_answered = matches!(start, Start::Answered);
    let mut place = None;
    if !is_answered {
        let is_unread = matches!(start, Start::Unread);
        let claimed =
            with_soft_timeout(&caller, &fill, pin!(begin(&caller, &fill, &mut tenure, known, is_unread)))
                .await;
        let admitted = match claimed {
            Ok(claimed) => {
                place = claimed;
                admit_again(&caller, &mut tenure, warmed).await.ok_or(Outcome::Refused(Reason::Absent))
            }
            Err(outcome) => Err(outcome),
        };
        warmed = match admitted {
            Ok(warmed) => warmed,
            Err(outcome) => {
                drop(place);
                return stand_down(caller, origin, &fill, tenure, outcome).await;
            }
        };
        caller.counters().count(counters::Event::Fetch);
        if fill.is_refresh {
            caller.counters().count(counters::Event::Refresh);
        }
    }

    let started = Instant::now();
    let under_way = (!fill.is_refresh).then(|| node.loads.token());
    *fill.place.lock() = place.map(Place::begun);
    let loaded = {
        let loading = pin!(node.permits.holding(
            &caller.held,
            caller.budget(),
            AssertUnwindSafe(S::load(&caller, origin, &fill)).catch_unwind()
        ));
        let loading = pin!(with_soft_timeout(&caller, &fill, loading));
        tokio::select! {
            biased;
            () = &mut abort => None,
            loaded = loading => Some(loaded),
            never = accompany(&caller, &fill, &mut tenure), if !is_answered => match never {},
        }
    };
    if !is_answered {
        node.figures.fill_time.record(started.elapsed());
    }
    drop(under_way);

    // A node that is shutting down confirms nothing, and a quick failure does not confirm that another origin hangs.
    let was_quick = started.elapsed() < SUSPECT_AFTER;
    tenure.suspect.take_if(|suspect| loaded.is_none() || (*suspect == Suspect::Slow && was_quick));
    let (mut loaded, panic) = match loaded {
        Some(Ok(loaded)) => (loaded, None),
        broken => (Loaded::new(Ending::failed(Reason::OriginFailed), None), broken.and_then(Result::err)),
    };
    // A load that was given up says nothing of the origin's pace.
    if matches!(loaded.ending, Ending::Abandoned) {
        drop(fill.place.lock().take());
    }
    fill.free_place(match &loaded.ending {
        Ending::Failed(failure) if failure.reason == Reason::Timeout => CallEnd::TimedOut,
        Ending::Failed(failure) => CallEnd::failure(failure.status),
        _ => CallEnd::Answered,
    });
    let kept = commit::commit(&caller, tenure, &mut loaded, warmed, fill.is_refresh).await;
    fill.leader.end(Outcome::Filled(loaded.ending.clone()));
    drop(start);
    answer_leader(caller, &fill, loaded, kept, panic);
}

/// Claims the lease. Winning it also extends the stay of a stale entry that would otherwise be dropped as idle.
async fn begin<S: Source>(
    caller: &Caller<S>,
    fill: &Fill<S>,
    tenure: &mut Tenure<'_>,
    known: Known,
    is_unread: bool,
) -> Result<Option<Place>, Outcome<S::Content>> {
    let keep_for =
        caller.stale().and_then(|stale| expiry::keep_when_asked(&stale.meta.life, caller.lifetimes()));
    let place = claim::claim(caller, fill, tenure, Known { keep_for, ..known }, is_unread).await?;
    // A 304 would renew a body that is no longer there.
    if let Some(stale) = caller.stale()
        && let Some(chunks) = stale.chunks()
        && !caller.node().bodies.chunks.keep_at_least(chunks, keep_for.unwrap_or_default()).await
    {
        stale.local.in_store.store(false, SeqCst);
    }
    Ok(place)
}

/// A purge during the wait for the lease would otherwise leave a warmed entry that is newer than the purge.
async fn admit_again<S: Source>(caller: &Caller<S>, tenure: &mut Tenure<'_>, warmed: bool) -> Option<bool> {
    if warmed {
        tenure.hold_during(pin!(caller.admit_to_fill(caller.found.entry.as_deref()))).await
    } else {
        Some(false)
    }
}

/// Ends a flight that has not called the origin. Its leader goes on as the waiters do.
async fn stand_down<S: Source>(
    caller: Box<Caller<S>>,
    origin: S::Origin,
    fill: &Fill<S>,
    tenure: Tenure<'_>,
    outcome: Outcome<S::Content>,
) {
    if tenure.hold == Hold::Held {
        tenure.release(&Parting::Nothing).await;
    }
    match &outcome {
        Outcome::Filled(ending) => commit::remember(&caller, ending, fill.is_refresh),
        Outcome::Overlooked(entry) => {
            commit::remember(&caller, &Ending::Entry(Arc::clone(entry)), fill.is_refresh);
        }
        _ => {}
    }
    fill.leader.end(outcome);
    fill.hand_over(|| Some(Handover::Unanswered(caller, origin, Event::Joined)));
}

/// Runs beside a load. It renews the lease, passes on the head, and steps aside if the origin seems hung. While another
/// node may be filling too, it watches the store, so that the callers get whichever result comes first.
async fn accompany<S: Source>(caller: &Caller<S>, fill: &Fill<S>, tenure: &mut Tenure<'_>) -> Infallible {
    let suspect_at = Instant::now() + SUSPECT_AFTER;
    let began_at = caller.node().clock.now();
    let mut unsent_head = None;
    let mut is_sick = false;
    // Until there is a head or an outcome, the flight's callers have nothing.
    loop {
        let is_awaited = || fill.leader.head().is_none() && !fill.leader.has_ended();
        let may_step_aside = tenure.may_step_aside() && Instant::now() < suspect_at;
        let next_turn =
            if may_step_aside { tenure.next_renewal().min(suspect_at) } else { tenure.next_renewal() };
        let is_turn = tokio::select! {
            biased;
            () = fill.announced.notified() => {
                unsent_head = fill.leader.head().map(|head| codec::encode_entry(&head));
                true
            }
            () = sleep_until(next_turn) => true,
            _ = tenure.push.rung(), if !tenure.is_alone() => false,
            () = caller.node().until_origin_is_sick(), if !is_sick => false,
        };
        is_sick = caller.node().is_origin_sick();
        let is_suspect = (tenure.may_step_aside() && Instant::now() >= suspect_at) || tenure.is_unfit();
        if is_suspect && tenure.hold == Hold::Held && is_awaited() {
            tenure.step_aside(caller.policy().fill_timeout).await;
        }
        if is_turn && tenure.renew(unsent_head.clone()).await.is_some() {
            unsent_head = None;
        }
        let doubts_slow_holder = tenure.suspect == Some(Suspect::Slow);
        if (doubts_slow_holder || (!tenure.is_alone() && is_awaited()))
            && let Some(entry) = Box::pin(Search::newest_entry(caller)).await
        {
            // A slow suspect that answers after all was well. This fill then confirms nothing, and may step aside itself.
            if doubts_slow_holder && entry.meta.life.received_at >= began_at {
                tenure.suspect = None;
            }
            let is_new = caller.found.entry.as_ref().is_none_or(|found| found.meta.id != entry.meta.id);
            if is_new && is_awaited() && caller.reuse_as(&entry, true) == Reuse::Fresh {
                fill.answer(|| Some(caller.answer_as_waiter(&entry)));
                fill.leader.end(Outcome::Filled(Ending::Entry(entry)));
            }
        }
        if !tenure.is_alone()
            && matches!(tenure.hold, Hold::None | Hold::Held)
            && is_awaited()
            && let Some(ending) = Box::pin(claim::rivals_answer(caller, tenure)).await
        {
            fill.leader.end(Outcome::Filled(ending));
        }
    }
}

/// Gives the leader the stale entry if `work` is slow, and lets the work go on. A future that was passed by value
/// would lie twice in this one, and be copied with every fill.
async fn with_soft_timeout<S: Source, T>(
    caller: &Caller<S>,
    fill: &Fill<S>,
    work: Pin<&mut impl Future<Output = T>>,
) -> T {
    let answer_stale = async {
        caller.soft_timeout().await;
        fill.answer(|| caller.cover(Reason::Timeout, None));
        pending::<Infallible>().await
    };
    tokio::select! {
        biased;
        done = work => done,
        never = answer_stale => match never {},
    }
}

fn answer_leader<S: Source>(
    caller: Box<Caller<S>>,
    fill: &Fill<S>,
    Loaded { ending, fetched, second_call, .. }: Loaded<S>,
    kept: Kept,
    panic: Option<Box<dyn Any + Send>>,
) {
    let reason = ending.reason(S::class);
    fill.hand_over(|| {
        if let (Some(origin), Some(reason)) = (second_call, reason) {
            return Some(Handover::Unanswered(caller, origin, Event::NeedsOwnCall(reason)));
        }
        if let Ending::Failed(failure) = &ending
            && let Some(stale) = caller.cover(failure.reason, failure.status)
        {
            return Some(Handover::Answer(stale));
        }
        Some(match (panic, fetched) {
            (Some(panic), _) => {
                caller.count_miss(kept, reason);
                Handover::Panic(panic)
            }
            (None, Some(fetched)) => Handover::Answer(caller.source.answer_leader(
                fetched,
                ending.entry(),
                caller.count_miss(kept, reason),
            )),
            (None, None) => Handover::Answer(caller.refuse(reason.unwrap_or(Reason::OriginFailed), None)),
        })
    });
}
