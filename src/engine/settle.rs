//! Ends a fill: tells the store, the near cache and the memos what it brought.

use std::sync::Arc;
use std::time::Duration;

use super::fetch::{Fetched, NoResponse, Rest};
use super::hit_for_pass;
use super::lease::{Finished, Turn};
use super::node::Node;
use super::progress::Landing;
use super::visit::Visit;
use super::warmed;
use crate::http::key::Key;
use crate::http::rules::expiry::{self, Reuse};
use crate::http::rules::failure;
use crate::http::rules::verdict::{self, Class};
use crate::model::entry::{Entry, Note, Record};
use crate::model::reason::Reason;
use crate::model::status::Kept;
use crate::purge::mirror::{Cached, Horizon};
use crate::stats::counters::Event;
use crate::store::{Change, Ending};

pub(super) struct Settled {
    pub(super) landing: Landing,
    pub(super) kept: Kept,
    /// Why nothing was stored.
    pub(super) reason: Option<Reason>,
}

/// What a fill leaves behind.
pub(super) enum Yield {
    Entry { entry: Box<Entry>, key: Box<Key>, class: Class, began: Horizon },
    Note(Noted),
}

pub(super) struct Noted {
    note: Note,
    reason: Reason,
    pause: Option<Duration>,
    /// The response shows that the stale entry is wrong.
    supersedes: bool,
    began: Horizon,
}

impl Noted {
    fn new(note: Note, reason: Reason) -> Self {
        Self { note, reason, pause: None, supersedes: false, began: Horizon::default() }
    }
}

impl Yield {
    pub(super) fn of<E>(visit: &Visit, fetched: &Result<Fetched, NoResponse<E>>, keep_warmed: bool) -> Self {
        let broken = || Noted::new(Note::Broken, Reason::OriginFailed);
        let fetched = match fetched {
            Err(NoResponse::TimedOut) | Ok(Fetched { rest: Rest::TimedOut, .. }) => {
                return Self::Note(Noted::new(Note::TimedOut, Reason::Timeout));
            }
            Err(NoResponse::WrongValidator) => return Self::Note(Noted { supersedes: true, ..broken() }),
            Err(_) | Ok(Fetched { rest: Rest::Cut(_), .. }) => return Self::Note(broken()),
            Ok(fetched) => fetched,
        };
        let (class, began, pauses) = (fetched.class(), fetched.began, visit.policy().pauses);
        let is_failure = class == Class::Failure && !matches!(fetched.admission, Err(Reason::InnerLayer));
        // Even a failure with a lifetime does not displace an entry that can cover for it.
        let not_stored = fetched
            .reason_not_stored()
            .or((is_failure && visit.stale_for(Reuse::OnError).is_some()).then_some(Reason::OriginFailed));
        let (note, reason) = match (fetched.to_entry(visit, keep_warmed), not_stored) {
            (Some((entry, key)), None) => {
                return Self::Entry { entry: entry.into(), key: key.into(), class, began };
            }
            (Some((entry, _)), Some(reason)) => (Note::Unstored(Arc::new(entry)), reason),
            (None, _)
                if is_failure && failure::may_be_personal(fetched.meaning, visit.ask.credentials, pauses) =>
            {
                return Self::Note(Noted::new(Note::FailedForCaller, Reason::OriginFailed));
            }
            (None, _) if is_failure => (Note::Broken, Reason::OriginFailed),
            (None, _) => {
                let reason = fetched.admission.as_ref().err().copied().unwrap_or(Reason::Status);
                (
                    Note::Unshareable(hit_for_pass::judge(visit, fetched.meaning, &fetched.head, reason)),
                    reason,
                )
            }
        };
        let now = visit.node().clock.now().to_system_time();
        Self::Note(Noted {
            note,
            reason: if is_failure { Reason::OriginFailed } else { reason },
            pause: failure::pause(fetched.head.status, &fetched.head.headers, now, pauses)
                .filter(|_| is_failure),
            supersedes: verdict::supersedes_stale(class, fetched.meaning, visit.ask.credentials),
            began,
        })
    }
}

/// Without a turn, the store is told nothing.
pub(super) async fn settle(visit: &Visit, turn: Option<Turn>, yielded: Yield, refreshing: bool) -> Settled {
    match yielded {
        Yield::Entry { entry, key, class, began } => {
            let listed = !visit.ask.warm || warmed::list(visit, &entry).await;
            let finished = match turn {
                Some(turn) => {
                    turn.finish(|| Ending { change: put(visit, &entry, class), ..Ending::default() }).await
                }
                None => Finished::Superseded,
            };
            let cached = Arc::new(Cached::filled(*entry, &began, matches!(finished, Finished::InStore)));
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
            Settled { landing, kept, reason: None }
        }
        Yield::Note(Noted { note, reason, pause, mut supersedes, began }) => {
            if let Note::Unshareable(answer) = &note {
                let is_confirmed = visit.node().hit_for_pass.strike(visit, answer);
                // Apps renew a cookie now and then on a page that is the same for all.
                supersedes &= is_confirmed || answer.reason != Reason::SetCookie;
            }
            let removes_stale = supersedes && visit.stale.is_some();
            if let Some(turn) = turn {
                let change = if removes_stale { Change::Remove } else { Change::Nothing };
                turn.finish(|| Ending { change, note: Some(note.encode()), pause }).await;
            }
            if removes_stale {
                visit.node().near.remove(&visit.key);
            }
            if matches!(reason, Reason::OriginFailed | Reason::Timeout) {
                visit.node().counters.count(Event::OriginError);
            }
            tracing::debug!(%reason, "nothing was stored");
            let landing = Landing::noted(note, &began, pause);
            if !removes_stale {
                remember(visit, &landing, refreshing);
            }
            Settled { landing, kept: Kept::Nowhere, reason: Some(reason) }
        }
    }
}

pub(super) fn put(visit: &Visit, entry: &Entry, class: Class) -> Change {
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

/// For this node's fills and other nodes' alike. While the stale entry is still served, a refresh
/// that brought nothing is retried later, whatever the reason.
pub(super) fn remember(visit: &Visit, landing: &Landing, refreshing: bool) {
    let Node { memos, hit_for_pass, .. } = visit.node();
    let backs_off = match landing {
        Landing::Unstored(response) if visit.is_failure(&response.entry) => true,
        Landing::Found(shared) | Landing::Unstored(shared) => {
            hit_for_pass.clear(visit, &shared.entry);
            return memos.forget(&visit.lane());
        }
        Landing::Paused(pause) => return memos.note_pause(visit.lane(), pause.clone()),
        Landing::Unshareable(_) => refreshing,
        Landing::FailedForCaller | Landing::Broken | Landing::TimedOut => true,
        _ => false,
    };
    if backs_off && visit.stale.is_some() {
        memos.note_failure(visit.lane());
    }
}
