//! Ends a fill: tells the store, the near cache and the key's memory what it brought.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use uuid::Uuid;

use super::lease::Tenure;
use super::put;
use crate::engine::caller::Caller;
use crate::engine::decide::ending::{Blame, Certainty, Ending, Failure};
use crate::engine::decide::key_memory::Lesson;
use crate::engine::note;
use crate::engine::source::Source;
use crate::engine::upstream::{Loaded, Upstream};
use crate::model::codec;
use crate::model::entry::Entry;
use crate::model::reason::Reason;
use crate::model::status::Kept;
use crate::stats::counters::Event;
use crate::store::{Parting, Place, Renewal, Suspect};

/// A larger note is sent only if somebody waits for it, and then in chunks.
const LARGEST_INLINE_NOTE: usize = 16 << 10;

/// However long a pause is, its node is a suspect for no longer than this.
const LONGEST_SUSPICION: Duration = Duration::from_secs(60);

pub(super) async fn commit<S: Upstream>(
    caller: &Caller<S>,
    tenure: Tenure<'_>,
    loaded: &mut Loaded<S>,
    warmed: bool,
    is_refresh: bool,
) -> Kept {
    match &mut loaded.ending {
        Ending::Entry(entry) => {
            if let Some(entry) = Arc::get_mut(entry) {
                entry.meta.warmed = warmed && !S::class(&entry.content).is_error();
            }
        }
        Ending::Failed(failure) => {
            if failure.blame == Blame::Node && tenure.suspect.is_some() {
                failure.blame = Blame::Fleet;
            }
            failure.token = (failure.blame == Blame::Node).then_some(tenure.lease.token);
        }
        _ => {}
    }
    let kept = match &mut loaded.ending {
        Ending::Entry(entry) => store(caller, tenure, entry).await,
        ending => {
            Box::pin(end_without_entry(caller, tenure, ending, loaded.supersedes_stale, is_refresh)).await;
            Kept::Nowhere
        }
    };
    let has_failed = loaded.ending.has_failed(S::class);
    if has_failed {
        caller.counters().count(Event::OriginError);
    }
    let reason = loaded.ending.reason(S::class);
    caller.count_fill(reason, loaded.fetched.as_ref());
    let outcome = match kept {
        _ if has_failed => "failed",
        Kept::Nowhere => "not-stored",
        Kept::OnThisNode => "stored-on-this-node",
        Kept::InStore => "stored",
    };
    tracing::debug!(outcome, reason = reason.map(Reason::as_str), "filled");
    kept
}

/// Returns `false` if the store could not be told.
pub(super) async fn list_warmed<S: Upstream>(caller: &Caller<S>, entry: &Entry<S::Content>) -> bool {
    // A listing from before this node had read the log would count as purged, and replace one that does not.
    let is_stamped = entry.meta.scope.stamp.epoch != 0 || !entry.meta.warmed;
    is_stamped
        && caller.node().warmed_list().add(&entry.meta).await
        && Box::pin(S::warm_aliases(caller, entry)).await
}

async fn store<S: Upstream>(
    caller: &Caller<S>,
    mut tenure: Tenure<'_>,
    entry: &mut Arc<Entry<S::Content>>,
) -> Kept {
    let node = caller.node();
    let is_listed = !caller.needs.warm || list_warmed(caller, entry).await;
    let prepared = tenure
        .hold_during(pin!(put::prepare(node, entry, S::class(&entry.content), caller.lifetimes())))
        .await;
    let stored = match prepared {
        Some(put) => Some(tenure.commit(&put).await),
        None => {
            tenure.release(&Parting::Nothing).await;
            None
        }
    };
    if let Some(Entry { meta, content, .. }) = Arc::get_mut(entry).filter(|_| node.near.is_on()) {
        put::share_with_store(node, meta, content);
    }
    let kept = put::keep_nearby(node, &caller.key_by(&entry.meta.vary()), entry, stored, is_listed);
    caller.learn(Lesson::Shared(entry.meta.variant_digest()));

    // A 304 keeps the old chunks, and a fill of another variant leaves the old entry in its place.
    let old = caller.found.entry.as_deref();
    let is_beside = |old: &Entry<_>| {
        old.meta.variant.is_some() && entry.meta.variant.is_some() && old.meta.variant != entry.meta.variant
    };
    let unneeded = match kept {
        _ if old.and_then(Entry::chunks) == entry.chunks() => None,
        Kept::InStore => old.filter(|old| !is_beside(old)).and_then(Entry::chunks),
        Kept::OnThisNode => None,
        Kept::Nowhere => entry.chunks(),
    };
    if let Some(chunks) = unneeded {
        put::retire(node, chunks);
    }
    kept
}

async fn end_without_entry<S: Source>(
    caller: &Caller<S>,
    mut tenure: Tenure<'_>,
    ending: &Ending<S::Content>,
    mut supersedes_stale: bool,
    is_refresh: bool,
) {
    let node = caller.node();
    if let Ending::Unshareable(answer) = ending {
        let is_confirmed = caller.learn(Lesson::Unshareable(answer));
        supersedes_stale &= is_confirmed || answer.certainty != Certainty::Occasional;
    }
    match caller.stale().filter(|_| supersedes_stale) {
        Some(stale) => {
            node.near.remove::<S::Content>(&caller.key, stale.meta.id);
            if !tenure.is_out_of_reach() {
                let _ = node.store.remove(&Place::of_entry(&stale.meta), stale.meta.id).await;
            }
            if let Some(chunks) = stale.chunks() {
                put::retire(node, chunks);
            }
        }
        None => remember(caller, ending, is_refresh),
    }
    let parting = parting(caller, &mut tenure, ending).await;
    tenure.release(&parting).await;
}

/// A failure is a fact about one node's origin until a second node confirms it, so until then it leaves no note.
async fn parting<S: Source>(
    caller: &Caller<S>,
    tenure: &mut Tenure<'_>,
    ending: &Ending<S::Content>,
) -> Parting {
    let paused_until = if let Ending::Failed(failure) = ending { failure.paused_until } else { None };
    let pause = paused_until.map(|until| until.saturating_duration_since(Instant::now()));
    match ending {
        Ending::Entry(_) | Ending::Abandoned => Parting::Nothing,
        Ending::Failed(Failure { blame: Blame::Node, .. }) => Parting::Suspicion(
            Suspect::Failed,
            pause.unwrap_or_default().min(LONGEST_SUSPICION).max(tenure.lease.length),
        ),
        _ => match note_of(caller, tenure, ending, pause).await {
            Some(note) => Parting::Note { note, pause },
            None => Parting::Nothing,
        },
    }
}

async fn note_of<S: Source>(
    caller: &Caller<S>,
    tenure: &mut Tenure<'_>,
    ending: &Ending<S::Content>,
    pause: Option<Duration>,
) -> Option<Bytes> {
    let note = note::encode(ending);
    if note.len() <= LARGEST_INLINE_NOTE {
        return Some(note);
    } else if pause.is_none() && tenure.renew(None).await? == Renewal::Unawaited {
        return None;
    }
    let stay = pause.unwrap_or(tenure.lease.length);
    let chunks = tenure
        .hold_during(pin!(caller.node().bodies.chunks.write_all(caller.place.key, &note, stay)))
        .await?;
    Some(codec::encode_spilled(Uuid::nil(), &chunks))
}

/// For this node's fills and other nodes' alike. While the stale entry is still served, a refresh that brought
/// nothing is tried again later, whatever the reason.
pub(super) fn remember<S: Source>(caller: &Caller<S>, ending: &Ending<S::Content>, is_refresh: bool) {
    let has_stale = caller.stale().is_some();
    caller.learn(match ending {
        Ending::Entry(entry) | Ending::Unstored(entry) => Lesson::Shared(entry.meta.variant_digest()),
        Ending::Failed(failure) if failure.paused_until.is_some() => Lesson::Paused(failure),
        Ending::Failed(_) if has_stale => Lesson::Failed,
        Ending::Failed(failure) if failure.blame != Blame::Caller => Lesson::FailedUncovered,
        Ending::Unshareable(_) if has_stale && is_refresh => Lesson::Failed,
        _ => return,
    });
}
