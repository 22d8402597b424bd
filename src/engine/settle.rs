//! Ends a fill: tells the store, the near cache and the memos what it brought.

use std::sync::Arc;

use super::fetch::{Fetched, NoResponse, Rest};
use super::lease::{Finished, Turn};
use super::progress::Landing;
use super::visit::Visit;
use super::warmed;
use crate::counters::Event;
use crate::entry::{Entry, Note, Record};
use crate::key::Key;
use crate::mirror::{Cached, Horizon};
use crate::rules::expiry::{self, Reuse};
use crate::rules::verdict::{self, Class};
use crate::status::Kept;
use crate::store::{Change, Ending};

pub(super) struct Settled {
    pub(super) landing: Landing,
    pub(super) kept: Kept,
}

/// What a fill leaves behind.
#[expect(clippy::large_enum_variant, reason = "there is one for each fill, and it is unpacked at once")]
pub(super) enum Yield {
    Entry { entry: Entry, key: Key, class: Class, began: Horizon },
    Note { note: Note, removes_stale: bool },
}

impl Yield {
    pub(super) fn of<E>(visit: &Visit, fetched: &Result<Fetched, NoResponse<E>>, keep_warmed: bool) -> Self {
        let note = |note| Self::Note { note, removes_stale: false };
        let fetched = match fetched {
            Err(NoResponse::TimedOut) | Ok(Fetched { rest: Rest::TimedOut, .. }) => {
                return note(Note::TimedOut);
            }
            Err(_) | Ok(Fetched { rest: Rest::Cut(_), .. }) => return note(Note::Broken),
            Ok(fetched) => fetched,
        };
        let (class, began) = (fetched.class(), fetched.began);
        match (&fetched.admission, fetched.to_entry(visit, keep_warmed)) {
            // Even a failure with a lifetime does not displace an entry that can cover for it.
            (Ok(admission), Some((entry, _)))
                if class == Class::Failure
                    && (!admission.storable || visit.stale_for(Reuse::OnError).is_some()) =>
            {
                note(Note::Failed(Some(Arc::new(entry))))
            }
            (_, Some((entry, key))) => Self::Entry { entry, key, class, began },
            (Err(reason), None) if class != Class::Failure => Self::Note {
                note: Note::Unshareable(*reason),
                removes_stale: visit.stale.is_some()
                    && verdict::supersedes_stale(class, fetched.meaning, visit.ask.credentials),
            },
            (_, None) => note(Note::Failed(None)),
        }
    }
}

pub(super) async fn settle(visit: &Visit, turn: Turn, yielded: Yield, refreshing: bool) -> Settled {
    match yielded {
        Yield::Entry { entry, key, class, began } => {
            let listed = !visit.ask.warm || warmed::list(visit, &entry).await;
            let finished = turn.finish(|| Ending { change: put(visit, &entry, class), note: None }).await;
            let cached = Arc::new(Cached::filled(entry, &began, matches!(finished, Finished::InStore)));
            let kept = match finished {
                Finished::InStore if listed => Kept::InStore,
                Finished::InStore | Finished::Locally => Kept::OnThisNode,
                Finished::Superseded => Kept::Nowhere,
            };
            if kept != Kept::Nowhere {
                visit.node().near.insert(&key, &cached);
            }
            if class == Class::Failure {
                visit.node().counters.count(Event::OriginError);
            }
            tracing::debug!(status = cached.entry.status.as_u16(), ?kept, "filled");
            let landing = Landing::Found(cached);
            remember(visit, &landing, refreshing);
            Settled { landing, kept }
        }
        Yield::Note { note, removes_stale } => {
            let change = if removes_stale { Change::Remove } else { Change::Nothing };
            turn.finish(|| Ending { change, note: Some(note.encode()) }).await;
            if removes_stale {
                visit.node().near.remove(&visit.key);
            }
            report(visit, &note);
            let landing = Landing::Noted(note);
            remember(visit, &landing, refreshing && !removes_stale);
            Settled { landing, kept: Kept::Nowhere }
        }
    }
}

fn put(visit: &Visit, entry: &Entry, class: Class) -> Change {
    let keep_for = expiry::keep_for(entry, class, &visit.policy().lifetimes, visit.node().clock.now());
    let record = entry.encode();
    match &entry.variant {
        Some(variant) => Change::PutVariant {
            variant: variant.digest,
            record,
            index: Record::encode_index(&variant.vary),
            keep_for,
        },
        None => Change::Put { record, keep_for },
    }
}

fn report(visit: &Visit, note: &Note) {
    let failure = match note {
        Note::Unshareable(reason) => return tracing::debug!(%reason, "the response is not shared"),
        Note::Failed(_) => "it answered with a failure",
        Note::Broken => "it gave an error, panicked or cut its body",
        Note::TimedOut => "it ran out of time",
    };
    visit.node().counters.count(Event::OriginError);
    tracing::debug!(failure, "the origin failed");
}

/// For this node's fills and other nodes' alike. While the stale entry is still served, a refresh
/// that brought nothing is retried later, whatever the reason.
pub(super) fn remember(visit: &Visit, landing: &Landing, stale_is_served: bool) {
    let memos = &visit.node().memos;
    match landing {
        Landing::Found(_) => memos.forget(&visit.lane()),
        Landing::Noted(Note::Unshareable(reason)) if !stale_is_served => {
            memos.note_unshareable(visit.lane(), *reason)
        }
        Landing::Noted(_) if visit.stale.is_some() => memos.note_failure(visit.lane()),
        _ => {}
    }
}
