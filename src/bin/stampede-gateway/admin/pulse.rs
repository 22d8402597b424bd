//! How the origin has answered one route in the last minute, so that a busy route cannot hide a sick one.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;
use tower_stampede::OriginStats;

const SLOW: Duration = Duration::from_secs(1);
const SHORT_SPAN: Duration = Duration::from_secs(10);
const LONG_SPAN: Duration = Duration::from_secs(60);

/// Readings are a second apart, so this reaches the one before.
const LATEST_SPAN: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Pulse {
    /// The readings at which more calls had ended or bodies been cut, oldest first: one from before the long span, and at most 60 in it.
    readings: VecDeque<(Instant, Tally)>,
    /// Since then calls have been under way, and none has ended.
    silent_since: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    calls: u64,
    failed: u64,
    cut: u64,
    slow: u64,
    time: Duration,
}

#[derive(Serialize)]
pub struct PulseFigures {
    #[serde(rename = "10")]
    short_span: Calls,
    #[serde(rename = "60")]
    long_span: Calls,
    /// The last second in which calls ended. A mean over a longer span would blend in the time before a change.
    latest: Calls,
    unanswered: Unanswered,
    overdue: Overdue,
}

#[derive(Serialize)]
struct Calls {
    calls: u64,
    /// With a 5xx, no answer or a cut body.
    failed: u64,
    cut: u64,
    slow: u64,
    total_seconds: f64,
}

#[derive(Serialize)]
struct Unanswered {
    calls: u64,
    max_seconds: f64,
}

/// The waits of a second or more that are under way, whatever other calls have been answered meanwhile.
#[derive(Serialize)]
struct Overdue {
    calls: u64,
    bodies: u64,
    max_seconds: f64,
}

impl PulseFigures {
    /// The share of its calls that fail or hang, in thousandths and rounded up.
    pub fn trouble(&self) -> u64 {
        let waiting = self.overdue.calls + self.overdue.bodies;
        let troubled = self.long_span.failed + self.long_span.slow + waiting;
        troubled.saturating_mul(1000).div_ceil((self.long_span.calls + waiting).max(1))
    }
}

impl Pulse {
    /// To be called once a second.
    pub fn take(&mut self, origin: &OriginStats, now: Instant) {
        let has_news = self.has_news(origin);
        if has_news {
            self.silent_since = None;
        }
        if has_news || self.readings.back().is_some_and(|(_, last)| origin.cut_bodies > last.cut) {
            self.readings.push_back((now, Tally::of(origin)));
        }
        self.silent_since = (origin.under_way > 0).then(|| self.silent_since.unwrap_or(now));
        while self.readings.get(1).is_some_and(|(at, _)| now - *at >= LONG_SPAN) {
            self.readings.pop_front();
        }
    }

    pub fn report(&self, origin: &OriginStats, now: Instant) -> PulseFigures {
        let tally = Tally::of(origin);
        let has_news = self.has_news(origin);
        let last_end = self.readings.back().filter(|_| !has_news).map_or(now, |(at, _)| *at);
        let before = |end: Instant, span| {
            self.readings
                .iter()
                .rfind(|(at, _)| end - *at >= span)
                .map_or_else(Tally::default, |(_, then)| *then)
        };
        let silence =
            self.silent_since.filter(|_| !has_news && origin.under_way > 0).map(|since| now - since);
        let before_latest = if now - last_end < LONG_SPAN { before(last_end, LATEST_SPAN) } else { tally };
        PulseFigures {
            short_span: tally.since(before(now, SHORT_SPAN)),
            long_span: tally.since(before(now, LONG_SPAN)),
            latest: tally.since(before_latest),
            unanswered: Unanswered {
                calls: origin.under_way,
                max_seconds: silence.unwrap_or_default().as_secs_f64(),
            },
            overdue: Overdue {
                calls: origin.overdue,
                bodies: origin.stalled_bodies,
                max_seconds: origin.longest_wait.as_secs_f64(),
            },
        }
    }

    fn has_news(&self, origin: &OriginStats) -> bool {
        origin.calls() > self.readings.back().map_or(0, |(_, last)| last.calls)
    }
}

impl Tally {
    fn of(origin: &OriginStats) -> Self {
        let quick =
            origin.latency_buckets.iter().rfind(|(bound, _)| *bound <= SLOW).map_or(0, |(_, calls)| *calls);
        Self {
            calls: origin.calls(),
            failed: origin.server_errors + origin.unanswered + origin.cut_bodies,
            cut: origin.cut_bodies,
            slow: origin.calls().saturating_sub(quick),
            time: origin.time,
        }
    }

    fn since(self, then: Self) -> Calls {
        Calls {
            calls: self.calls.saturating_sub(then.calls),
            failed: self.failed.saturating_sub(then.failed),
            cut: self.cut.saturating_sub(then.cut),
            slow: self.slow.saturating_sub(then.slow),
            total_seconds: self.time.saturating_sub(then.time).as_secs_f64(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_slow_call_stands_alone_after_many_quick_ones_and_then_fades() {
        let mut pulse = Pulse::default();
        let mut origin = OriginStats::default();
        let start = Instant::now();
        let mut read = |seconds: std::ops::RangeInclusive<u64>, origin: &OriginStats| {
            let at = |second| start + Duration::from_secs(second);
            for second in seconds.clone() {
                pulse.take(origin, at(second));
            }
            serde_json::to_value(pulse.report(origin, at(*seconds.end()))).unwrap()
        };
        origin.successes = 100;
        origin.latency_buckets = vec![(SLOW, 100)];
        origin.time = Duration::from_secs(1);
        origin.under_way = 1;
        assert_eq!(read(0..=2, &origin)["unanswered"], json!({ "calls": 1, "max_seconds": 2.0 }));

        origin.server_errors = 1;
        origin.under_way = 0;
        origin.time = Duration::from_secs(4);
        let slow_call = json!({ "calls": 1, "failed": 1, "cut": 0, "slow": 1, "total_seconds": 3.0 });
        let soon = read(3..=5, &origin);
        assert_eq!([&soon["latest"], &soon["10"]["calls"]], [&slow_call, &json!(101)]);
        assert_eq!(soon["unanswered"], json!({ "calls": 0, "max_seconds": 0.0 }));

        let later = read(6..=62, &origin);
        assert_eq!(
            [&later["latest"], &later["60"], &later["10"]["calls"]],
            [&slow_call, &slow_call, &json!(0)]
        );
        let gone = read(63..=63, &origin);
        assert_eq!([&gone["latest"]["calls"], &gone["60"]["calls"]], [0, 0]);
        assert_eq!(pulse.readings.len(), 1);
    }
}
