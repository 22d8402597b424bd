//! Lets a busy node put more into one round trip.
//!
//! A round trip costs this node and Redis as much as about ten commands do. No timer is used, so a node with nothing
//! else to do loses only microseconds.

use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::Instant;

const MOST_ROUNDS: usize = 4;

/// No further round begins after this long, since an app's own tasks may be slow.
const LONGEST: Duration = Duration::from_millis(1);

/// In each round, the runtime looks at its sockets and runs the tasks that are ready. It ends after a round in which
/// the batch has not grown.
pub(crate) async fn linger(mut batch_len: impl FnMut() -> usize) {
    let began = Instant::now();
    let mut before = batch_len();
    for _ in 0..MOST_ROUNDS {
        yield_now().await;
        let after = batch_len();
        if std::mem::replace(&mut before, after) == after || began.elapsed() >= LONGEST {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_ends_when_the_batch_stops_growing_or_after_a_few_rounds() {
        for (growing_rounds, looks) in [(0, 2), (2, 4), (1000, MOST_ROUNDS + 1)] {
            let mut looked = 0;
            linger(|| {
                looked += 1;
                looked.min(growing_rounds + 1)
            })
            .await;
            assert_eq!(looked, looks);
        }
    }
}
