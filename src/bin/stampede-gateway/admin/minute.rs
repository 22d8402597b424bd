//! How one route's requests were answered in the last minute, since a total from the start hides the present.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;
use tower_stampede::RouteStats;

const SPAN: Duration = Duration::from_secs(60);

/// The readings at which more requests had been answered, oldest first: one from before the span, and at most 60 in it.
#[derive(Default)]
pub struct Minute(VecDeque<(Instant, Answers)>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Answers {
    requests: u64,
    hits: u64,
    stale: u64,
    collapsed: u64,
    shadowed: u64,
    would_hit: u64,
}

impl Answers {
    pub fn of(
        &RouteStats { requests, hits, stale, collapsed, shadowed, would_hit, .. }: &RouteStats,
    ) -> Self {
        Self { requests, hits, stale, collapsed, shadowed, would_hit }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combined(other, u64::saturating_add)
    }

    fn combined(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: combine(self.requests, other.requests),
            hits: combine(self.hits, other.hits),
            stale: combine(self.stale, other.stale),
            collapsed: combine(self.collapsed, other.collapsed),
            shadowed: combine(self.shadowed, other.shadowed),
            would_hit: combine(self.would_hit, other.would_hit),
        }
    }
}

impl Minute {
    /// To be called once a second.
    pub fn take(&mut self, total: Answers, now: Instant) {
        if self.0.back().is_none_or(|(_, last)| *last != total) {
            self.0.push_back((now, total));
        }
        while self.0.get(1).is_some_and(|(at, _)| now - *at >= SPAN) {
            self.0.pop_front();
        }
    }

    pub fn report(&self, total: Answers, now: Instant) -> Answers {
        let before = self.0.iter().rfind(|(at, _)| now - *at >= SPAN);
        before.map_or(total, |(_, then)| total.combined(*then, u64::saturating_sub))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hits_from_over_a_minute_ago_do_not_count() {
        let mut minute = Minute::default();
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let total =
            |second: u64| Answers { requests: 900 + second.min(100), hits: 900, ..Answers::default() };
        let mut read = |seconds: std::ops::RangeInclusive<u64>| {
            for second in seconds.clone() {
                minute.take(total(second), at(second));
            }
            let answers = minute.report(total(*seconds.end()), at(*seconds.end()));
            (answers.requests, answers.hits)
        };
        assert_eq!([read(0..=59), read(60..=100), read(101..=160)], [(959, 900), (60, 0), (0, 0)]);
        assert_eq!(minute.0.len(), 1);
    }
}
