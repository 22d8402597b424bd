//! The order in which fills get their turn: the most wanted first, and yet none starves.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

/// One turn in so many goes to whoever has waited longest.
const OLDEST_EVERY: u64 = 8;

/// A key that had an entry a moment ago will soon have more callers than it has now.
const RECENT_KEY_CALLERS: usize = 8;

/// How much a fill is wanted. A refresh weighs nothing, since no caller waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Weight(usize);

impl Weight {
    pub(crate) fn new(callers: usize, was_cached: bool) -> Self {
        Self(if was_cached && callers > 0 { callers.saturating_add(RECENT_KEY_CALLERS) } else { callers })
    }

    /// Whether it goes behind every key that is hot.
    pub(crate) fn is_one_off(self) -> bool {
        self.0 <= 1
    }
}

/// Numbers those who queue, in the order of their arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

pub(super) struct Queue<T> {
    by_arrival: BTreeMap<Ticket, Queued<T>>,
    by_weight: BTreeSet<(Reverse<Weight>, Ticket)>,
    next: Ticket,
    turns: u64,
}

struct Queued<T> {
    taker: T,
    weight: Weight,
    since: Instant,
    turns_before: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { by_arrival: BTreeMap::new(), by_weight: BTreeSet::new(), next: Ticket::default(), turns: 0 }
    }
}

impl<T> Queue<T> {
    pub(super) fn len(&self) -> usize {
        self.by_arrival.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_arrival.is_empty()
    }

    pub(super) fn has_refreshes(&self, at_least: usize) -> bool {
        self.by_weight.range((Reverse(Weight(0)), Ticket(0))..).take(at_least).count() == at_least
    }

    pub(super) fn push(&mut self, taker: T, weight: Weight, now: Instant) -> Ticket {
        let ticket = self.next;
        self.next.0 += 1;
        self.by_arrival.insert(ticket, Queued { taker, weight, since: now, turns_before: self.turns });
        self.by_weight.insert((Reverse(weight), ticket));
        ticket
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let (_, heaviest) = *self.by_weight.first()?;
        let oldest = *self.by_arrival.keys().next()?;
        self.turns += 1;
        self.remove(if self.turns.is_multiple_of(OLDEST_EVERY) { oldest } else { heaviest })
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let queued = self.by_arrival.remove(&ticket)?;
        self.by_weight.remove(&(Reverse(queued.weight), ticket));
        Some(queued.taker)
    }

    pub(super) fn reweigh(&mut self, ticket: Ticket, weight: Weight) {
        if let Some(queued) = self.by_arrival.get_mut(&ticket) {
            self.by_weight.remove(&(Reverse(queued.weight), ticket));
            self.by_weight.insert((Reverse(weight), ticket));
            queued.weight = weight;
        }
    }

    /// Whether it would take longer than `wait` to empty, at its pace since the oldest came. A young queue is not
    /// judged, since the limit may be about to grow.
    pub(super) fn outlasts(&self, wait: Duration, now: Instant) -> bool {
        self.by_arrival.values().next().is_some_and(|oldest| {
            let age = now.saturating_duration_since(oldest.since);
            let turns = (self.turns - oldest.turns_before).max(1);
            age >= wait / 4 && age.as_secs_f64() * self.len() as f64 > wait.as_secs_f64() * turns as f64
        })
    }
}
