//! A fill or a background refresh: take the lease, load, commit. It runs in a task of its own, so it
//! outlives its client.

pub(crate) mod commit;
mod keep;
mod lease;
pub(super) mod outcome;

use std::any::Any;
use std::convert::Infallible;
use std::future::pending;
use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use tokio::time::Instant;
use tracing::Instrument;

pub(crate) use self::keep::Keeper;
use self::lease::Unclaimed;
use self::outcome::{FillOutcome, FlightLeader};
use super::caller::Caller;
use super::source::{Loaded, Source};
use crate::model::codec::{self, Content};
use crate::model::entry::Entry;
use crate::model::expiry::Reuse;
use crate::model::reason::Reason;
use crate::model::status::Kept;
use crate::stats::counters::Event;
use crate::store::{Commit, Known};

/// What a leader gets back: its answer, or itself with its call to the origin still unused.
pub(super) type Handover<S> = ControlFlow<<S as Source>::Answer, (Box<Caller<S>>, <S as Source>::Origin)>;

type Panic = Box<dyn Any + Send>;

/// The entry as far as it is known, once its source has announced it.
type Head<C> = Option<Arc<Entry<C>>>;

type Client<S> = oneshot::Sender<Result<Handover<S>, Panic>>;

pub(super) struct Job<S: Source> {
    pub(super) caller: Box<Caller<S>>,
    pub(super) origin: S::Origin,
    pub(super) leader: FlightLeader<S::Content>,
    pub(super) known: Known,
    /// Whether the new entry is to count as warmed, judging by the entry that the caller found.
    pub(super) warmed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    /// The store had nothing usable.
    Miss,
    /// Asking for the lease is the first read too.
    Unread,
    Refresh,
}

/// A fill under way, as its source sees it.
pub(crate) struct Fill<S: Source> {
    /// Empty once the leader has its answer.
    client: Mutex<Option<Client<S>>>,
    refresh_permit: Option<OwnedSemaphorePermit>,
    /// `None` if the fill has no waiters to tell.
    head: Option<watch::Sender<Head<S::Content>>>,
}

impl<S: Source> Fill<S> {
    /// Also returns what the leader awaits.
    fn for_client() -> (Self, impl Future<Output = Handover<S>> + use<S>) {
        let (client, handed_over) = oneshot::channel();
        let handover = async {
            match handed_over.await {
                Ok(Ok(handover)) => handover,
                // The handler's panic belongs to its request, where a layer outside may catch it.
                Ok(Err(panic)) => std::panic::resume_unwind(panic),
                Err(_runtime_is_stopping) => Break(S::refuse(Reason::OriginFailed, None)),
            }
        };
        (Self { client: Mutex::new(Some(client)), refresh_permit: None, head: None }, handover)
    }

    /// Answers the leader, if it is still waiting. A source may do so before its load has ended.
    pub(crate) fn answer(&self, answer: impl FnOnce() -> Option<S::Answer>) {
        let mut client = self.client.lock();
        if client.is_some()
            && let Some(answer) = answer()
            && let Some(client) = client.take()
        {
            let _ = client.send(Ok(Break(answer)));
        }
    }

    pub(crate) fn can_announce(&self) -> bool {
        self.head.is_some()
    }

    /// Lets waiters on every node begin, with an entry whose content is still arriving.
    pub(crate) fn announce(&self, head: Arc<Entry<S::Content>>) {
        self.head.as_ref().map(|waiters| waiters.send_replace(Some(head)));
    }

    /// With a stale entry on hand, a body that stalls is a failure to cover, so nobody may begin to read it.
    pub(crate) fn wants_whole(&self, caller: &Caller<S>) -> bool {
        self.is_refresh() || caller.needs.warm || caller.stale_for(Reuse::OnError).is_some()
    }

    fn is_refresh(&self) -> bool {
        self.refresh_permit.is_some()
    }

    fn hand_over(self, handover: Result<Handover<S>, Panic>) {
        if let Some(client) = self.client.into_inner() {
            let _ = client.send(handover);
        }
    }
}

pub(super) fn and_wait<S: Source>(job: Job<S>) -> impl Future<Output = Handover<S>> {
    let (fill, handover) = Fill::for_client();
    spawn(job, fill, Start::Miss);
    handover
}

/// The same before any read. If the store has a record after all, the caller comes back with
/// [`Caller::handed_back`].
pub(super) fn unless_stored<S: Source>(job: Job<S>) -> impl Future<Output = Handover<S>> {
    let (fill, handover) = Fill::for_client();
    spawn(job, fill, Start::Unread);
    handover
}

/// The refresh takes over the caller that triggered it, which has been answered.
pub(super) fn refresh_behind<S: Source>(job: Job<S>, permit: OwnedSemaphorePermit) {
    spawn(job, Fill { client: Mutex::new(None), refresh_permit: Some(permit), head: None }, Start::Refresh);
}

/// From here on, waiters wait for a fill and not for a read.
fn report_start<S: Source>(caller: &Caller<S>, leader: &FlightLeader<S::Content>) {
    leader.report(|progress| {
        (progress.filling, progress.stale) = (Some(caller.known_purges), caller.stale.clone());
        (progress.was_shared, progress.was_purged) = (caller.was_shared, caller.was_purged);
    });
}

fn spawn<S: Source>(job: Job<S>, fill: Fill<S>, start: Start) {
    let caller = &job.caller;
    if start != Start::Unread {
        report_start(caller, &job.leader);
    }
    // Without a subscriber for this level, the handler still runs within its request's span.
    let span = tracing::debug_span!(
        "fill",
        route = &*caller.source.counters().name,
        path = caller.source.label(),
        refresh = fill.is_refresh()
    );
    let node = Arc::clone(caller.source.node());
    // Boxed, so that the wrappers round a task do not each copy it.
    node.fills.spawn(Box::pin(run(job, fill, start)).instrument(span.or_current()));
}

async fn run<S: Source>(
    Job { mut caller, origin, mut leader, known, warmed }: Job<S>,
    mut fill: Fill<S>,
    start: Start,
) {
    let node = Arc::clone(caller.source.node());
    let mut abort = pin!(node.abort.notified());
    let stay = known.keep_for;
    let claimed = {
        let claiming = pin!(lease::claim(&node, &caller, &leader, known, start));
        with_soft_timeout(&caller, &fill, claiming).await
    };
    let (mut lease, permit) = match claimed {
        Ok(claimed) => claimed,
        Err(Unclaimed::Stored(record)) => {
            caller.handed_back = Some((leader, record));
            return fill.hand_over(Ok(Continue((caller, origin))));
        }
        Err(Unclaimed::Ended(outcome)) => {
            commit::remember(&caller, &outcome, fill.is_refresh());
            leader.end_with(outcome);
            return fill.hand_over(Ok(Continue((caller, origin))));
        }
    };
    // A purge during the wait for the lease would otherwise leave a warmed entry that is newer than the purge.
    let admitted = if warmed {
        lease.hold_during(pin!(caller.admit_to_fill(caller.found.as_deref()))).await
    } else {
        Some(false)
    };
    let Some(warmed) = admitted else {
        lease.commit(Commit::default).await;
        leader.end_with(FillOutcome::NotWarmed);
        return fill.hand_over(Ok(Continue((caller, origin))));
    };

    if let Some((stay, chunks)) = stay.zip(caller.found.as_ref().and_then(|found| found.chunks())) {
        node.bodies.chunks.keep_at_least(chunks, stay).await;
    }

    caller.source.counters().count(Event::Fetch);
    if fill.is_refresh() {
        caller.source.counters().count(Event::Refresh);
    }
    let (head, announced) = watch::channel(None);
    fill.head = Some(head);
    let announcing = announce(announced, &leader, lease.announcer(caller.source.policy().fill_timeout));
    let started = Instant::now();
    let (mut loaded, panic) = {
        let loading = pin!(node.permits.holding(&caller.held, load(&caller, origin, &fill)));
        let loading = pin!(with_soft_timeout(&caller, &fill, loading));
        tokio::select! {
            biased;
            () = &mut abort => (Loaded::new(FillOutcome::failed(), None), None),
            loaded = lease.hold_during(loading) => loaded,
            never = announcing => match never {},
        }
    };
    node.figures.fill_time.record(started.elapsed());
    drop(permit);

    let kept = commit::commit(&caller, Some(lease), &mut loaded, warmed, fill.is_refresh()).await;
    leader.end_with(loaded.outcome.clone());
    match loaded.second_call.take() {
        Some(origin) => {
            caller.passed = loaded.outcome.reason(S::class);
            fill.hand_over(Ok(Continue((caller, origin))));
        }
        None => answer_leader(&caller, fill, loaded, kept, panic),
    }
}

/// Passes on the head, if the source announces one.
async fn announce<C: Content>(
    mut announced: watch::Receiver<Head<C>>,
    leader: &FlightLeader<C>,
    tell_other_nodes: impl FnOnce(Bytes) -> BoxFuture<'static, bool>,
) -> Infallible {
    let head = announced.wait_for(Option::is_some).await.ok().and_then(|head| head.clone());
    if let Some(head) = head {
        leader.report(|progress| progress.head = Some(Arc::clone(&head)));
        head.local.in_store.store(tell_other_nodes(codec::encode_entry(&head)).await, SeqCst);
    }
    pending().await
}

async fn load<S: Source>(
    caller: &Caller<S>,
    origin: S::Origin,
    fill: &Fill<S>,
) -> (Loaded<S>, Option<Panic>) {
    match AssertUnwindSafe(S::load(caller, origin, fill)).catch_unwind().await {
        Ok(loaded) => (loaded, None),
        Err(panic) => (Loaded::new(FillOutcome::failed(), None), Some(panic)),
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
        fill.answer(|| caller.stale_if_error(Reason::Timeout));
        pending::<Infallible>().await
    };
    tokio::select! {
        biased;
        done = work => done,
        never = answer_stale => match never {},
    }
}

fn answer_leader<S: Source>(
    caller: &Caller<S>,
    fill: Fill<S>,
    loaded: Loaded<S>,
    kept: Kept,
    panic: Option<Panic>,
) {
    let reason = loaded.outcome.reason(S::class);
    if let Some(failure @ (Reason::OriginFailed | Reason::Timeout)) = reason {
        fill.answer(|| {
            caller.stale_in_place_of(failure, loaded.fetched.as_ref().and_then(S::status_fetched))
        });
    }
    if let Some(panic) = panic.filter(|_| fill.client.lock().is_some()) {
        caller.count_miss(kept, reason);
        return fill.hand_over(Err(panic));
    }
    fill.answer(|| match loaded.fetched {
        Some(fetched) => {
            Some(caller.source.answer_leader(fetched, &loaded.outcome, caller.count_miss(kept, reason)))
        }
        None => Some(caller.refuse(reason.unwrap_or(Reason::OriginFailed))),
    });
}
