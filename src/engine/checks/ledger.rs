//! The evidence for each key that has been checked lately.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;
use uuid::Uuid;

use super::evidence::{Evidence, Sample};
use crate::model::entry::{Metadata, Scope};
use crate::model::fingerprint::Fingerprint;
use crate::purge::mirror::{Mirror, Snapshot};
use crate::stats::checks::Verdict;

/// Each takes up to about 8 KiB. Past this the coldest is forgotten, and its evidence starts again.
const MOST_CASES: usize = 4096;

/// Of the last entry's purge targets. The present entry's all count too.
const MOST_TARGETS: usize = 128;

/// Checks of hits that are under way or standing by, in one process. A further hit goes unchecked.
const MOST_CHECKS: usize = 256;

/// Answers in shadow mode that are waiting to be judged. A further one goes uncounted.
const MOST_REHEARSALS: usize = 4096;

/// After a new answer, so many hits are checked ahead of their turn, with this time between them.
const INVITATIONS: u32 = 4;
const BETWEEN_INVITATIONS: Duration = Duration::from_millis(400);

/// Checks that stand by to ask again for one key. Each has had another answer.
const MOST_ATTENDANTS: usize = 3;

pub(crate) struct Ledger {
    hasher: foldhash::fast::RandomState,
    cases: Cache<u64, Arc<Case>>,
    pub(crate) checks: Arc<Semaphore>,
    pub(crate) rehearsals: Arc<Semaphore>,
}

impl Ledger {
    pub(crate) fn new() -> Self {
        Self {
            hasher: Default::default(),
            cases: Cache::new(MOST_CASES),
            checks: Arc::new(Semaphore::new(MOST_CHECKS)),
            rehearsals: Arc::new(Semaphore::new(MOST_REHEARSALS)),
        }
    }

    pub(crate) fn find(&self, key: &[u8]) -> Option<Arc<Case>> {
        self.cases.get(&self.hasher.hash_one(key))
    }

    pub(crate) fn open(&self, key: &[u8]) -> Arc<Case> {
        let new = || Ok::<_, std::convert::Infallible>(Arc::default());
        let Ok(case) = self.cases.get_or_insert_with(&self.hasher.hash_one(key), new);
        case
    }
}

/// The entry that a sample is held against.
pub(crate) struct Stored<'a> {
    pub(crate) meta: &'a Metadata,
    /// `None` if the entry is not to be judged, as when it was made from this very sample.
    pub(crate) answer: Option<Fingerprint>,
}

#[derive(Default)]
pub(crate) struct Case {
    state: Mutex<State>,
    sampled: Notify,
}

#[derive(Default)]
struct State {
    evidence: Evidence,
    /// The purges that would explain a change, and how many of them the evidence has been held to.
    watched: Option<(Scope, Snapshot)>,
    /// The last entry that was found stale.
    reported: Option<Uuid>,
    invitations: u32,
    invited_at: Option<Instant>,
    attendants: Vec<(u64, Fingerprint)>,
}

impl Case {
    /// `before` is what the mirror knew when the sample's call began.
    pub(crate) fn weigh(
        &self,
        sample: Sample,
        before: Snapshot,
        stored: &Stored<'_>,
        mirror: &Mirror,
    ) -> Option<Verdict> {
        let state = &mut *self.state.lock();
        let scope = &stored.meta.scope;
        let now = mirror.snapshot();
        if let Some((earlier, since)) = &state.watched
            && [earlier, scope].into_iter().any(|scope| mirror.has_touched_since(scope, *since))
        {
            state.evidence.forget_answers();
        }
        let targets = scope.targets.iter().take(MOST_TARGETS).copied().collect();
        state.watched = Some((Scope { targets, ..*scope }, now));
        // The answer may be from either side of that purge.
        if mirror.has_touched_since(scope, before) {
            return None;
        }
        let answer = sample.answer;
        let entry = stored.answer.filter(|_| state.reported != Some(stored.meta.id));
        let is_news = state.evidence.contradicts(answer) || entry.is_some_and(|it| !it.agrees_with(answer));
        // An attendant with another answer is about to ask again, which will tell time from the caller.
        let is_disputed = state
            .attendants
            .iter()
            .any(|(id, other)| Some(*id) != sample.check && !other.agrees_with(answer));
        let verdict = state.evidence.weigh(sample, entry);
        let verdict =
            verdict.filter(|verdict| !is_disputed || matches!(verdict, Verdict::Same | Verdict::Personal));
        if verdict.is_none() && is_news && !state.evidence.is_unsettled() {
            state.invitations = INVITATIONS;
        } else if verdict == Some(Verdict::Volatile) {
            state.invitations = 0;
        }
        self.sampled.notify_waiters();
        verdict
    }

    /// For answers that the cache would not have shared, which no purge bears on.
    pub(crate) fn weigh_unshared(&self, sample: Sample) -> Option<Verdict> {
        let evidence = &mut self.state.lock().evidence;
        evidence.weigh(sample, None);
        evidence.agreement()
    }

    /// Returns `false` if this entry has been reported already.
    pub(crate) fn report(&self, entry: Uuid) -> bool {
        self.state.lock().reported.replace(entry) != Some(entry)
    }

    /// The check's own purge explains no change, so the evidence outlasts it.
    pub(crate) fn overlook_purges(&self, until: Snapshot) {
        if let Some((_, since)) = &mut self.state.lock().watched {
            *since = until;
        }
    }

    /// Returns the headers that differed, and starts again.
    pub(crate) fn close(&self) -> Vec<String> {
        let evidence = std::mem::take(&mut self.state.lock().evidence);
        evidence.suspects()
    }

    /// Whether the next hit should be checked ahead of its turn.
    pub(crate) fn invites(&self, now: Instant) -> bool {
        let mut state = self.state.lock();
        let is_due =
            state.invitations > 0 && state.invited_at.is_none_or(|at| now >= at + BETWEEN_INVITATIONS);
        if is_due {
            state.invitations -= 1;
            state.invited_at = Some(now);
        }
        is_due
    }

    /// Lets a caller stand by with its answer, unless that is of no use or another caller has the same.
    pub(crate) fn attend(&self, caller: u64, answer: Fingerprint, differs_from_entry: bool) -> bool {
        let state = &mut *self.state.lock();
        state.attendants.retain(|(other, _)| *other != caller);
        let is_wanted = (differs_from_entry || state.evidence.has_just_turned())
            && state.attendants.len() < MOST_ATTENDANTS
            && !state.attendants.iter().any(|(_, other)| other.agrees_with(answer));
        state.attendants.extend(is_wanted.then_some((caller, answer)));
        is_wanted
    }

    /// Whether a further check would only take the origin's time from those that are asking in turns.
    pub(crate) fn is_full(&self) -> bool {
        self.state.lock().attendants.len() >= MOST_ATTENDANTS
    }

    pub(crate) fn leave(&self, caller: u64) {
        self.state.lock().attendants.retain(|(other, _)| *other != caller);
    }

    /// Whether another body than the entry's still means anything.
    pub(crate) fn compares_bodies(&self) -> bool {
        !self.state.lock().evidence.is_volatile()
    }

    /// It also ends if a purge has left no evidence, since the caller must then be heard again.
    pub(crate) async fn until_contradicted(&self, answer: Fingerprint) {
        // A sample after the look rings the bell that was taken before it.
        loop {
            let sampled = self.sampled.notified();
            if !self.state.lock().evidence.bears_out(answer) {
                return;
            }
            sampled.await;
        }
    }
}
