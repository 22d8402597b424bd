//! Finds how many calls an origin can take at once, from how long they take. It is pure: it reads no clock.
//!
//! Delay is a signal that all nodes share, so they need not talk. As in CoDel, only the fastest of the latest calls
//! counts, since a queue delays every call and a slow page only its own.

use std::collections::VecDeque;
use std::time::Duration;

/// Where the limit starts. A service with fewer calls at once is never held back.
const FIRST: usize = 16;
const LEAST: usize = 4;

/// Calls whose median moves the base.
const ROUND: usize = 8;
/// The most slow calls in a row that it takes to show a queue.
const LONGEST_STREAK: usize = 16;

/// A call that is this quick has stood in no queue.
const NOISE: Duration = Duration::from_millis(25);
/// A queue that is shorter than this is not worth a cut.
const TOLERANCE: Duration = Duration::from_millis(100);

const LONG_POLL: Duration = Duration::from_secs(2);

const LEAST_PATIENCE: Duration = Duration::from_millis(250);
const MOST_PATIENCE: Duration = Duration::from_secs(2);

/// Streaks that a cut must leave as slow as before, to show that the origin is slow and not full.
const STREAKS_TO_REBASE: u8 = 2;
/// The same once a cut has helped. Other nodes may keep the queue up for a while, and a hasty base would feed it.
const STREAKS_TO_REBASE_WHEN_FULL: u8 = 16;

/// Numbers the calls in the order of their start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallId(u64);

/// How a call has ended, or reached its head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallEnd {
    Answered,
    Failed,
    TimedOut,
}

impl CallEnd {
    /// A 408 or a 504 is the timeout of a proxy or a layer further in.
    pub(crate) fn failure(status: Option<u16>) -> Self {
        if matches!(status, Some(408 | 504)) { Self::TimedOut } else { Self::Failed }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) took: Duration,
    pub(super) end: CallEnd,
}

#[derive(Debug)]
pub(super) struct Limit {
    value: f64,
    most: usize,
    next: CallId,
    /// The calls under way that may be standing in a queue at the origin, oldest first. Only they count.
    counted: VecDeque<CallId>,
    /// A later call than those before this has ended promptly. So they are slow by nature, as a long poll is.
    overtaken_before: CallId,
    /// What a call takes with no queue.
    base: Option<Duration>,
    round: Vec<Duration>,
    latest: Duration,
    streak: Streak,
    cut: Option<Cut>,
    /// A cut has lowered the delay, and callers have had to queue ever since.
    is_full: bool,
    /// There has been a cut, and no quick call with nobody waiting since.
    has_met_queue: bool,
    /// How many calls the last stall let in, if none has been answered since.
    probes: usize,
    /// Of those, how many have yet to begin.
    unused_probes: usize,
}

/// Slow calls in a row.
#[derive(Debug, Default)]
struct Streak {
    /// Calls that began before the last cut say nothing of its effect.
    from: CallId,
    length: usize,
    fastest: Duration,
    has_timeout: bool,
}

#[derive(Clone, Copy, Debug)]
struct Cut {
    limit_before: f64,
    delay: Duration,
    unchanged_streaks: u8,
}

impl Limit {
    pub(super) fn new(most: usize) -> Self {
        Self {
            value: FIRST as f64,
            most,
            next: CallId::default(),
            counted: VecDeque::new(),
            overtaken_before: CallId::default(),
            base: None,
            round: Vec::new(),
            latest: Duration::ZERO,
            streak: Streak::default(),
            cut: None,
            is_full: false,
            has_met_queue: false,
            probes: 0,
            unused_probes: 0,
        }
    }

    pub(super) fn value(&self) -> usize {
        (self.value as usize).min(self.most)
    }

    pub(super) fn has_room(&self) -> bool {
        self.counted.len() < self.value() || self.unused_probes > 0
    }

    /// Whether there is evidence that the origin can take no more.
    pub(super) fn is_strained(&self) -> bool {
        self.cut.is_some() || self.is_full
    }

    pub(super) fn begin(&mut self) -> CallId {
        let call = self.next;
        self.next.0 += 1;
        self.unused_probes = self.unused_probes.saturating_sub(1);
        self.counted.push_back(call);
        call
    }

    /// For a place that was not used after all.
    pub(super) fn withdraw(&mut self, call: CallId) {
        if let Ok(index) = self.counted.binary_search(&call) {
            self.counted.remove(index);
        }
    }

    /// `has_queue` says whether callers are waiting for a place.
    pub(super) fn end(&mut self, call: CallId, sample: Sample, has_queue: bool) {
        let at_once = self.counted.len();
        self.withdraw(call);
        // A refusal that comes at once says nothing of the origin's pace. Any other failure is work that it did.
        if sample.end == CallEnd::Failed && sample.took <= self.base() / 2 + NOISE {
            return;
        }
        let is_answered = sample.end != CallEnd::TimedOut;
        if is_answered {
            self.learn_base(sample.took);
        }
        let is_slow = !is_answered || sample.took > self.base().saturating_mul(2).saturating_add(TOLERANCE);
        let is_overtaken = call < self.overtaken_before;
        // One more for each call doubles the limit in a call's time, as TCP's slow start does.
        if is_answered
            && (!is_slow || (is_overtaken && sample.took > LONG_POLL))
            && (has_queue || self.value() < FIRST)
        {
            self.grow(if is_slow || sample.took <= self.roomy() { 1.0 } else { 0.25 });
        }
        if is_overtaken {
            return;
        }
        self.latest = sample.took;
        if is_answered {
            self.probes = 0;
        }
        self.is_full &= has_queue;
        if is_slow {
            self.after_slow_call(call, sample, at_once, has_queue);
        } else {
            self.after_prompt_call(call, has_queue);
        }
    }

    /// How long callers may queue while no call begins or succeeds, before it is time for [`stall`](Self::stall).
    pub(super) fn patience(&self) -> Duration {
        self.latest.saturating_mul(2).clamp(LEAST_PATIENCE, MOST_PATIENCE)
    }

    /// Lets more calls try. Those under way may be long polls, or may be waiting for the very calls that queue.
    pub(super) fn stall(&mut self) {
        if !self.is_strained() && (self.streak.length == 0 || self.has_long_polls()) {
            self.counted.clear();
            self.grow(self.value / 2.0);
        } else {
            // Under load, a node's calls may all be far back in the origin's queue. So one tries, and then twice as many.
            self.probes = (self.probes * 2).clamp(1, FIRST);
            self.unused_probes = self.probes;
            self.counted.drain(..self.counted.len().saturating_sub(self.value()));
        }
    }

    /// A real queue is met while it is still short. And to try a cut on calls this long would take minutes.
    fn has_long_polls(&self) -> bool {
        self.streak.fastest > LONG_POLL && !self.streak.has_timeout && !self.has_met_queue
    }

    fn base(&self) -> Duration {
        self.base.unwrap_or_default()
    }

    /// The base follows the median, so that a few quick pages do not make the rest look queued. It rises only if
    /// there is plainly no queue.
    fn learn_base(&mut self, took: Duration) {
        let base = *self.base.get_or_insert(took);
        self.round.push(took);
        if self.round.len() < ROUND {
            return;
        }
        self.round.sort_unstable();
        if let (Some(fastest), Some(median)) = (self.round.first(), self.round.get(ROUND / 2))
            && (*median < base || *fastest < NOISE)
        {
            self.base =
                Some(if self.is_full && *median < base { *median } else { base - base / 4 + *median / 4 });
        }
        self.round.clear();
    }

    /// The longest that a call takes while the origin plainly has room.
    fn roomy(&self) -> Duration {
        self.base().saturating_add(self.base() / 2).saturating_add(NOISE)
    }

    fn after_prompt_call(&mut self, call: CallId, has_queue: bool) {
        self.overtaken_before = call;
        let overtaken = self.counted.partition_point(|earlier| *earlier < call);
        self.counted.drain(..overtaken);
        self.streak.length = 0;
        self.has_met_queue &= has_queue || self.latest > LONG_POLL / 2;
        if call >= self.streak.from && self.cut.take().is_some() {
            self.is_full = has_queue;
        }
    }

    fn after_slow_call(&mut self, call: CallId, sample: Sample, at_once: usize, has_queue: bool) {
        if call < self.streak.from {
            return;
        }
        if self.streak.length == 0 {
            self.streak = Streak { from: self.streak.from, fastest: Duration::MAX, ..Streak::default() };
        }
        self.streak.length += 1;
        self.streak.fastest = self.streak.fastest.min(sample.took);
        self.streak.has_timeout |= sample.end == CallEnd::TimedOut;
        if self.streak.length < self.value().clamp(LEAST, LONGEST_STREAK) {
            return;
        }
        let Streak { fastest, has_timeout, .. } = self.streak;
        let is_of_long_polls = self.has_long_polls();
        self.streak.length = 0;
        if !is_of_long_polls && (self.cut.is_some() || has_queue || at_once >= FIRST) {
            self.after_streak(fastest, has_timeout, at_once);
        } else if is_of_long_polls || (at_once <= LEAST && !has_timeout) {
            self.base = Some(fastest);
        }
    }

    /// Cuts the limit, unless earlier cuts have shown that the delay does not depend on it.
    fn after_streak(&mut self, delay: Duration, has_timeout: bool, at_once: usize) {
        let cut = match self.cut {
            None => Cut { limit_before: self.value, delay, unchanged_streaks: 0 },
            Some(cut) if has_timeout || delay < cut.delay - cut.delay / 4 => {
                self.is_full |= has_timeout || delay < cut.delay / 2;
                Cut { delay, unchanged_streaks: 0, ..cut }
            }
            Some(cut) => Cut { unchanged_streaks: cut.unchanged_streaks + 1, ..cut },
        };
        if cut.unchanged_streaks >= if self.is_full { STREAKS_TO_REBASE_WHEN_FULL } else { STREAKS_TO_REBASE }
        {
            self.base = Some(delay);
            self.value = cut.limit_before;
            self.cut = None;
            self.is_full = false;
            return;
        }
        let in_use = if self.cut.is_some() { self.value } else { self.value.min(at_once.max(FIRST) as f64) };
        let share = if self.is_full { self.roomy().div_duration_f64(delay).min(0.5) } else { 0.0 };
        if self.value() > LEAST {
            self.streak.from = self.next;
        }
        self.value = (in_use * share).max(LEAST as f64);
        self.cut = Some(cut);
        self.has_met_queue = true;
    }

    fn grow(&mut self, by: f64) {
        self.value = (self.value + by).min(self.most as f64);
    }
}
