//! The longest lifetime in this cache, whatever the origin says.

use std::time::Duration;

use crate::model::entry::Life;
use crate::model::expiry::Lifetimes;
use crate::model::time::Span;

/// It counts from the response's arrival. `draw` is a random number in `0.0..1.0` for the jitter, since the pages of a
/// new release are filled together.
///
/// The origin's `stale-while-revalidate` ends with it too, unless the layer's own window would have lasted as long.
/// `stale-if-error` stays, since the alternative to an old page is then an error.
pub(crate) fn cap(life: Life, max_ttl: Option<Duration>, lifetimes: &Lifetimes, draw: f64) -> Life {
    let Some(max_ttl) = max_ttl else { return life };
    let end = life.received_at + max_ttl;
    let fresh_until = if life.fresh_until > end {
        end.min(life.received_at + lifetimes.jittered(max_ttl, draw))
    } else {
        life.fresh_until
    };
    let longest_window = end.since(fresh_until).max(lifetimes.strategy.stale_window());
    let stale_while_revalidate =
        life.stale_while_revalidate.map(|window| window.min(Span::of(longest_window)));
    Life { fresh_until, stale_while_revalidate, ..life }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::strategy::Strategy;
    use crate::model::time::Timestamp;

    #[test]
    fn the_origin_cannot_stretch_a_life_past_the_cap() {
        let secs = Duration::from_secs;
        let received_at = Timestamp(1_000_000);
        for (stated, layers_window, draw, expected) in [
            ((30, None), 0, 0.5, (30, None)),
            ((900, None), 0, 0.0, (100, None)),
            ((900, None), 0, 0.5, (95, None)),
            ((30, Some(20)), 0, 0.0, (30, Some(20))),
            ((30, Some(900)), 0, 0.0, (30, Some(70))),
            ((900, Some(900)), 0, 0.0, (100, Some(0))),
            ((900, Some(900)), 300, 0.0, (100, Some(300))),
        ] {
            let life = |(ttl, window): (u64, Option<u64>)| Life {
                received_at,
                fresh_until: received_at + secs(ttl),
                stale_while_revalidate: window.map(secs).map(Span::of),
                stale_if_error: Some(Span::of(secs(900))),
                ..Life::default()
            };
            let strategy = Strategy::stale_while_revalidate(secs(layers_window));
            let lifetimes = Lifetimes { strategy, ..Lifetimes::default() };
            let capped = cap(life(stated), Some(secs(100)), &lifetimes, draw);
            assert_eq!(capped, life(expected), "{stated:?}");
            assert_eq!(cap(capped, Some(secs(100)), &lifetimes, 0.9), capped, "{stated:?}");
        }
    }
}
