//! What this node remembers of the keys whose fills brought no entry, in one table.
//!
//! A key whose answers cannot be shared gets a hit-for-pass mark, so that its callers go side by side. A mark turns
//! single flight off. So it needs more than one doubtful answer, keeps to its variant, hides nothing that is in
//! the store, and goes with the first answer that can be shared. A key whose origin fails is left alone for a while.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::ending::{Certainty, Failure, Unshareable};
use crate::model::codec::Content;
use crate::model::entry::{Variant, Vary};
use crate::model::ids::Digest;
use crate::model::reason::Reason;

/// Each counts once, and once more for each KiB of a pause's response. Past this the coldest is forgotten, which
/// costs its callers one wait or its origin one early retry.
const MOST_KEYS: usize = 32_768;

const MARKED_FOR: Duration = Duration::from_secs(30);

/// Refusals may all be one client's, so their mark lasts only while they keep coming.
const MARKED_FOR_REFUSALS: Duration = Duration::from_secs(1);

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(32);

/// With no stale entry, callers wait out a back-off. So it is brief, and begins only after some failures in a row.
const FAILURES_BEFORE_SPACING: u32 = 3;
const FIRST_SPACING: Duration = Duration::from_millis(25);
const LONGEST_SPACING: Duration = Duration::from_millis(200);

/// The callers who would share one fill.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lane {
    pub(crate) key: Digest,
    /// The variant that the store's index puts them in.
    pub(crate) variant: Option<Digest>,
    /// The variant that an unshareable answer puts them in. It never brings two stored variants together.
    pub(crate) split: Option<Digest>,
    /// They are kept apart, so that one user's private page cannot turn single flight off for everyone.
    pub(crate) credentials: bool,
}

impl Lane {
    /// The one name of its flight, its lease and its memory.
    pub(crate) fn name(&self) -> Digest {
        let name = match (self.variant, self.split) {
            (Some(variant), Some(split)) if variant != split => {
                Digest::of([variant.0, split.0].as_flattened())
            }
            (variant, split) => variant.or(split).unwrap_or(self.key),
        };
        if self.credentials { Digest::of(&name.0) } else { name }
    }

    fn name_with(self, split: Option<Digest>) -> Digest {
        Self { split, ..self }.name()
    }
}

/// What the memory says of a lane at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Advice {
    /// Why its callers should go alone, and how sure that is.
    pub(crate) pass: Option<(Reason, Certainty)>,
    /// A stale entry should be served without a new call.
    pub(crate) is_backing_off: bool,
    /// The origin has asked not to be called at all.
    pub(crate) is_paused: bool,
    /// Calls keep failing, so the next waits until then, and more callers share it.
    pub(crate) fills_at: Option<Instant>,
}

pub(crate) enum Lesson<'a, C> {
    /// The store has a fresh entry, of this variant.
    Hit(Option<Digest>),
    /// A fill brought an answer of this variant that can be shared.
    Shared(Option<Digest>),
    /// One call brought this. It takes a second to mark the key.
    Unshareable(&'a Unshareable),
    /// A waiter goes alone because of this. Those who come after it would only queue behind it.
    WentAlone(&'a Unshareable),
    /// A call failed, and a stale entry covers for it.
    Failed,
    /// A call failed, and its callers get the failure.
    FailedUncovered,
    Paused(&'a Failure<C>),
}

#[derive(Clone, Default)]
struct Memory {
    mark: Option<Mark>,
    split: Option<Split>,
    back_off: Option<BackOff>,
    failures: Option<Failures>,
}

/// Uncovered failures, each soon after the last.
#[derive(Clone, Copy)]
struct Failures {
    count: u32,
    last: Instant,
}

impl Failures {
    fn next_call(self) -> Option<Instant> {
        let doublings = self.count.checked_sub(FAILURES_BEFORE_SPACING)?;
        Some(self.last + FIRST_SPACING.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_SPACING))
    }
}

#[derive(Clone, Copy)]
struct Mark {
    /// `None` after one answer, which a second must confirm.
    pass: Option<(Reason, Certainty)>,
    until: Instant,
}

/// Some variant of the key could not be shared.
#[derive(Clone)]
struct Split {
    variant: Variant,
    /// Others could not be either, so each variant has a flight of its own.
    is_one_of_several: bool,
    until: Instant,
}

#[derive(Clone)]
struct BackOff {
    delay: Duration,
    until: Instant,
    /// The [`Failure`] that asked for a pause, and its size in bytes.
    pause: Option<(Arc<dyn Any + Send + Sync>, usize)>,
}

impl Memory {
    fn pass(&self) -> Option<(Reason, Certainty)> {
        self.mark?.pass
    }

    fn back_off(&self, now: Instant) -> Option<&BackOff> {
        self.back_off.as_ref().filter(|back_off| now < back_off.until)
    }
}

#[derive(Clone)]
struct Kibibytes;

impl Weighter<Digest, Memory> for Kibibytes {
    fn weight(&self, _: &Digest, memory: &Memory) -> u64 {
        let pause = memory.back_off.as_ref().and_then(|back_off| back_off.pause.as_ref());
        1 + pause.map_or(0, |(_, bytes)| bytes.div_ceil(1024) as u64)
    }
}

pub(crate) struct KeyMemory {
    table: Cache<Digest, Memory, Kibibytes, foldhash::fast::RandomState>,
    /// Until then, no caller has to look.
    has_any: AtomicBool,
}

impl KeyMemory {
    pub(crate) fn new() -> Self {
        let table =
            Cache::with(MOST_KEYS, MOST_KEYS as u64, Kibibytes, Default::default(), Default::default());
        Self { table, has_any: false.into() }
    }

    /// It has never had anything to remember, so it has no advice, and a success teaches it nothing.
    pub(crate) fn is_blank(&self) -> bool {
        !self.has_any.load(Relaxed)
    }

    pub(crate) fn advise(&self, lane: Lane, now: Instant) -> Advice {
        let own = self.recall(lane.name(), now);
        let of_whole = lane.split.and_then(|_| self.recall(lane.name_with(None), now).pass());
        Advice {
            pass: of_whole.or(own.pass()),
            is_backing_off: own.back_off(now).is_some(),
            is_paused: own.back_off(now).is_some_and(|back_off| back_off.pause.is_some()),
            fills_at: own.failures.and_then(Failures::next_call).filter(|at| now < *at),
        }
    }

    /// The variant whose flight a caller belongs in, though the store knows of none. A variant with no mark stays
    /// with the whole key, where the nodes that know nothing of the split will be.
    pub(crate) fn split_for(
        &self,
        lane: Lane,
        variant_by: impl FnOnce(&Vary) -> Option<Digest>,
        now: Instant,
    ) -> Option<Digest> {
        let split = self.recall(lane.name_with(None), now).split?;
        let own = variant_by(&split.variant.vary)?;
        let is_marked = || self.recall(lane.name_with(Some(own)), now).pass().is_some();
        (split.is_one_of_several || (own == split.variant.digest && is_marked())).then_some(own)
    }

    /// The failure that asked for the lane's pause.
    pub(crate) fn pause<C: Content>(&self, lane: Lane) -> Option<Failure<C>> {
        self.table.get(&lane.name())?.back_off?.pause?.0.downcast_ref().cloned()
    }

    /// Returns whether the lesson leaves a mark that sends callers alone.
    pub(crate) fn learn<C: Content>(&self, lane: Lane, lesson: Lesson<'_, C>, now: Instant) -> bool {
        match lesson {
            Lesson::Unshareable(answer) => return self.mark(lane, answer, false, now),
            Lesson::WentAlone(answer) => return self.mark(lane, answer, true, now),
            Lesson::Hit(variant) => self.clear_marks(lane, variant, now),
            Lesson::Shared(variant) => {
                self.clear_marks(lane, variant, now);
                self.change(lane.name(), now, |memory| {
                    memory.back_off = None;
                    memory.failures = None;
                });
            }
            Lesson::Failed => self.change(lane.name(), now, |memory| {
                let recent = memory.back_off.as_ref().filter(|last| now < last.until + LONGEST_BACK_OFF);
                let delay = recent
                    .map_or(Duration::ZERO, |last| last.delay * 2)
                    .clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
                // Calls that fail side by side count as one.
                if memory.back_off(now).is_none() {
                    memory.back_off = Some(BackOff { delay, until: now + delay, pause: None });
                }
            }),
            Lesson::FailedUncovered => self.change(lane.name(), now, |memory| {
                let count = memory.failures.map_or(1, |failures| failures.count.saturating_add(1));
                memory.failures = Some(Failures { count, last: now });
            }),
            Lesson::Paused(failure) => self.change(lane.name(), now, |memory| {
                let bytes = failure.response.as_ref().map_or(0, |response| response.content.weight());
                let pause = Some((Arc::new(failure.clone()) as _, bytes));
                memory.back_off =
                    failure.paused_until.map(|until| BackOff { delay: Duration::ZERO, until, pause });
            }),
        }
        false
    }

    fn mark(&self, lane: Lane, answer: &Unshareable, is_confirmed: bool, now: Instant) -> bool {
        let whole = lane.name_with(None);
        let name = lane.name_with(answer.variant.as_ref().map(|variant| variant.digest));
        let earlier = self.recall(name, now).mark;
        let standing = earlier.filter(|mark| mark.pass.is_some());
        let (is_marked, marked_for) = match answer.certainty {
            // A blocked crawler would otherwise mark every page that it tries twice.
            Certainty::OfCaller if !is_confirmed && standing.is_none() => return false,
            Certainty::OfCaller => (true, MARKED_FOR_REFUSALS),
            Certainty::Certain => (true, MARKED_FOR),
            Certainty::Stated | Certainty::Occasional => (is_confirmed || earlier.is_some(), MARKED_FOR),
        };
        // One refusal among private pages must not cut their mark short.
        let until = standing.map_or(now, |mark| mark.until).max(now + marked_for);
        let pass = is_marked.then_some((answer.reason, answer.certainty));
        self.change(name, now, |memory| memory.mark = Some(Mark { pass, until }));
        if let Some(variant) = answer.variant.clone().filter(|_| name != whole) {
            self.change(whole, now, |memory| {
                let is_one_of_several = memory
                    .split
                    .as_ref()
                    .is_some_and(|split| split.is_one_of_several || split.variant != variant);
                memory.split = Some(Split { variant, is_one_of_several, until });
            });
        }
        is_marked
    }

    fn clear_marks(&self, lane: Lane, variant: Option<Digest>, now: Instant) {
        let whole = lane.name_with(None);
        if !self.table.contains_key(&whole) && !self.table.contains_key(&lane.name_with(variant)) {
            return;
        }
        for split in [lane.split, variant].into_iter().flatten() {
            self.change(lane.name_with(Some(split)), now, |memory| memory.mark = None);
        }
        self.change(whole, now, |memory| {
            memory.mark = None;
            memory.split.take_if(|_| variant.is_none());
        });
    }

    /// Without what has run out. An old back-off stays, since the next one doubles it.
    fn recall(&self, name: Digest, now: Instant) -> Memory {
        let mut memory = self.table.get(&name).unwrap_or_default();
        memory.mark.take_if(|mark| mark.until <= now);
        memory.split.take_if(|split| split.until <= now);
        memory.failures.take_if(|failures| failures.last + FIRST_BACK_OFF <= now);
        memory
    }

    fn change(&self, name: Digest, now: Instant, change: impl FnOnce(&mut Memory)) {
        let mut memory = self.recall(name, now);
        change(&mut memory);
        if memory.mark.is_some()
            || memory.split.is_some()
            || memory.back_off.is_some()
            || memory.failures.is_some()
        {
            self.has_any.store(true, Relaxed);
            self.table.insert(name, memory);
        } else if self.table.contains_key(&name) {
            // Most keys have nothing to forget, and looking takes no write lock.
            self.table.remove(&name);
        }
    }
}
