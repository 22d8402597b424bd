//! Single flight across the fleet: win the lease, or wait for whoever holds it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::lease::{Hold, Tenure};
use super::read::{self, Meaning, Search};
use super::standby::{Delay, Standby};
use super::upkeep;
use crate::common::limits::LONGEST_WAIT;
use crate::engine::budget::Place;
use crate::engine::caller::Caller;
use crate::engine::decide::ending::{Ending, Failure};
use crate::engine::decide::reuse::HeadUse;
use crate::engine::fill::Fill;
use crate::engine::flight::Outcome;
use crate::engine::note;
use crate::engine::source::Source;
use crate::model::codec::{Content, Record};
use crate::model::entry::Entry;
use crate::model::expiry::Reuse;
use crate::model::reason::Reason;
use crate::store::{Claim, Known, Stance, StoreResult};

/// Redis counts a lease's time in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);

/// Ends when this node is to call the origin, with its place if it needs one. The error is how the flight ends instead.
///
/// A node asks for the lease only with a place in hand, and gives that back while another node fills. So a busy
/// node holds up no idle one. A node whose origin is sick waits for healthy ones, but takes no lease of theirs.
pub(super) async fn claim<S: Source>(
    caller: &Caller<S>,
    fill: &Fill<S>,
    tenure: &mut Tenure<'_>,
    mut known: Known,
    mut is_unread: bool,
) -> Result<Option<Place>, Outcome<S::Content>> {
    let node = caller.node();
    let mut standby = Standby::new(caller, fill);
    let mut head = None;
    let mut is_first_request = true;
    if let Some(fills_at) = caller.advice().fills_at {
        sleep_until(fills_at).await;
    }
    // This node does not hold the lease, and `known` is all that the store has told it.
    loop {
        let may_call = standby.may_call();
        tenure.asked = Instant::now();
        let is_unfit = tenure.is_unfit();
        known.looks_for = if may_call {
            is_unfit.then_some(Duration::ZERO)
        } else {
            Some(caller.deadline().duration_since(tenure.asked))
        };
        let claim = node.store.acquire(&tenure.lease, &known).await;
        if let (Err(error), None) = (&claim, known.looks_for) {
            tracing::debug!(%error, "the lease could not be asked for");
            tenure.note_error(error);
        }
        if std::mem::take(&mut is_unread) {
            as_first_read(caller, fill, tenure, &claim).await?;
        }

        let delay = match claim {
            Ok(Claim::Won { suspect }) => {
                tenure.hold = Hold::Held;
                tenure.suspect = suspect;
                return Ok(standby.into_place());
            }
            Ok(Claim::Free) if may_call => {
                tenure.join_the_sick();
                known.awaited = None;
                Delay::None
            }
            Err(_) if may_call => return Ok(standby.into_place()),
            Ok(Claim::Free) | Err(_) => Delay::Turn,
            Ok(Claim::Changed(record)) => {
                known.record_id = read::id_of(&record);
                match Search::of(caller).interpret(record).await {
                    // A read that failed has missed it. No fill has let the waiters down, so the flight goes on.
                    Meaning::Entry(entry)
                        if known.awaited.is_none() && caller.reuse_as(&entry, true) == Reuse::Never =>
                    {
                        Delay::None
                    }
                    Meaning::Entry(entry) if is_first_request => return Err(Outcome::Overlooked(entry)),
                    Meaning::Entry(entry) => return Err(Outcome::Filled(Ending::Entry(entry))),
                    Meaning::Varies(vary) => return Err(Outcome::Elsewhere(Some(vary))),
                    Meaning::Nothing => Delay::None,
                }
            }
            Ok(Claim::Noted { note, pause }) => {
                if let Some(ending) = Box::pin(read_note(caller, note, pause)).await {
                    return Err(Outcome::Filled(ending));
                }
                known.awaited = None;
                Delay::None
            }
            // A lease that is still refused after this is being left to other nodes for a moment.
            Ok(Claim::Held { holder, .. })
                if caller.waiter.insists() && known.awaited != Some((holder, Stance::TakesOver)) =>
            {
                known.awaited = Some((holder, Stance::TakesOver));
                Delay::None
            }
            Ok(Claim::Held { holder, remaining, head: announced }) => {
                let mut stance = Stance::HasHead;
                if announced.is_some() || known.awaited != Some((holder, stance)) {
                    stance = if announced.is_some() { stance } else { Stance::Waits };
                    head = read_head(caller, announced.filter(|_| !fill.is_refresh)).await;
                }
                let longest = remaining.min(tenure.lease.length);
                let delay = match (head_use(caller, head.as_deref()).await, &head) {
                    (HeadUse::Take, Some(head)) => {
                        return Err(Outcome::Filled(Ending::Entry(Arc::clone(head))));
                    }
                    (HeadUse::Wait(patience), _) => {
                        Delay::Holder(longest.min(patience.unwrap_or(longest)) + ROUNDING)
                    }
                    _ => {
                        stance = Stance::TakesOver;
                        Delay::None
                    }
                };
                known.awaited = Some((holder, stance));
                delay
            }
        };

        is_first_request = false;
        standby.wait(delay, &tenure.push).await?;
    }
}

/// For a claim that stood in for the flight's read. Unless it shows a plain miss or a plain hit, the flight ends,
/// and the next one reads. A read may also work where a script does not, as in a slot that is moving.
async fn as_first_read<S: Source>(
    caller: &Caller<S>,
    fill: &Fill<S>,
    tenure: &Tenure<'_>,
    claim: &StoreResult<Claim>,
) -> Result<(), Outcome<S::Content>> {
    match claim {
        Ok(Claim::Changed(record)) => {
            caller.node().note_cold_key(false);
            match Search::of(caller).interpret(record.clone()).await {
                Meaning::Entry(entry)
                    if caller.reuse(&entry) == Reuse::Fresh && !upkeep::is_due_for(caller, &entry) =>
                {
                    fill.leader.report(|progress| progress.found = Some(entry));
                    return Err(Outcome::Read);
                }
                Meaning::Varies(vary) => return Err(Outcome::Elsewhere(Some(vary))),
                Meaning::Entry(_) | Meaning::Nothing => {}
            }
        }
        Ok(_) => {
            fill.leader.report(|progress| progress.filling = Some(caller.known_purges));
            return Ok(());
        }
        Err(_) => tenure.free_later(),
    }
    Err(Outcome::Filled(Ending::Abandoned))
}

/// The answer that the other of two fills under way has left for the waiters of both. It is never a failure.
pub(super) async fn rivals_answer<S: Source>(
    caller: &Caller<S>,
    tenure: &Tenure<'_>,
) -> Option<Ending<S::Content>> {
    let store = &caller.node().store;
    let awaited = Some((tenure.lease.token, Stance::Waits));
    let mut known = Known { awaited, looks_for: Some(Duration::ZERO), ..Known::default() };
    let mut claim = store.acquire(&tenure.lease, &known).await.ok()?;
    if let Claim::Changed(record) = &claim {
        known.record_id = read::id_of(record);
        claim = store.acquire(&tenure.lease, &known).await.ok()?;
    }
    let Claim::Noted { note, pause: None } = claim else { return None };
    read_note(caller, note, None).await.filter(|ending| !matches!(ending, Ending::Failed(_)))
}

/// A latecomer also makes sure that the store has the body's start, and is still getting the rest.
async fn head_use<S: Source>(caller: &Caller<S>, head: Option<&Entry<S::Content>>) -> HeadUse {
    let Some(head) = head else { return HeadUse::Wait(None) };
    let node = caller.node();
    let head_use = caller.head_use(head);
    let received_at = head.meta.life.received_at;
    let is_late = head_use == HeadUse::Take && received_at < node.clock.at(caller.arrived);
    match head.content.arriving() {
        Some(body) if is_late && !node.bodies.can_follow(body, node.clock.now().since(received_at)).await => {
            HeadUse::GiveUp
        }
        _ => head_use,
    }
}

async fn read_head<S: Source>(caller: &Caller<S>, record: Option<Bytes>) -> Option<Arc<Entry<S::Content>>> {
    let Record::Entry(meta, content) = Record::decode(Bytes::copy_from_slice(&record?))? else { return None };
    let head = Arc::new(Entry::from_store(meta, content));
    caller.node().log.catch_up_for(&head).await;
    Some(head)
}

/// `None` if it is damaged, or its chunks are gone. A pause holds even then.
async fn read_note<S: Source>(
    caller: &Caller<S>,
    note: Bytes,
    pause: Option<Duration>,
) -> Option<Ending<S::Content>> {
    let node = caller.node();
    // A reply is a slice of the socket's buffer, all of which a pause would keep alive.
    let note = Bytes::copy_from_slice(&note);
    let spilled = if let Some(Record::<S::Content>::Spilled(chunks)) = Record::decode(note.clone()) {
        Some(chunks)
    } else {
        None
    };
    let note = match spilled {
        Some(chunks) => node.bodies.chunks.read_all(&chunks).await,
        None => Some(note),
    };
    let ending = note.and_then(|note| note::decode(note, S::class));
    if let Some(Ending::Unstored(entry) | Ending::Failed(Failure { response: Some(entry), .. })) = &ending {
        node.log.catch_up_for(entry).await;
    }
    let Some(pause) = pause else { return ending };
    let failure =
        if let Some(Ending::Failed(failure)) = ending { failure } else { Failure::new(Reason::OriginFailed) };
    Some(Ending::Failed(failure.paused_until(Some(Instant::now() + pause.min(LONGEST_WAIT)))))
}
