//! The faults, one at a time and each kind in turn.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::gateway::{Fleet, NODES};
use crate::ledger::Ledger;
use crate::redis::Redis;

const CALM: Duration = Duration::from_secs(14);

/// Longer than a lease, and than the time for which a node that is cut off trusts its near cache.
const OUTAGE: Duration = Duration::from_secs(6);

/// Returns the number of faults, and Redis, which the last reads still need.
/// The first node is never killed, so its memory covers the whole run.
pub async fn run(mut redis: Redis, fleet: &Fleet, ledger: &Ledger, end: Instant) -> (usize, Redis) {
    let mut faults = 0;
    while Instant::now() + CALM + OUTAGE < end {
        sleep(CALM).await;
        ledger.fault_begins();
        let round = faults / 4;
        match faults % 4 {
            0 => {
                redis.freeze();
                sleep(OUTAGE).await;
                redis.thaw();
            }
            1 => {
                let node = fleet.node(round % NODES);
                node.signal("STOP");
                sleep(OUTAGE).await;
                node.signal("CONT");
            }
            2 => {
                redis.kill();
                sleep(OUTAGE).await;
                let restart = move || {
                    redis.restart();
                    redis
                };
                redis = spawn_blocking(restart).await.unwrap();
            }
            _ => {
                let index = 1 + round % (NODES - 1);
                fleet.node(index).kill();
                sleep(OUTAGE).await;
                fleet.restart(index).await;
            }
        }
        ledger.fault_ends();
        faults += 1;
    }
    (faults, redis)
}
