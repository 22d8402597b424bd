//! Gives free memory back to the system while the gateway is idle.
//!
//! mimalloc does that only in the course of later allocations, so a node would keep its peak for as long as it is quiet.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeMetrics};
use tokio::time::sleep;

const PERIOD: Duration = Duration::from_secs(1);
/// Workers that were busier than this in a period would soon fault the same memory in again.
const MOST_WORK: Duration = Duration::from_millis(50);

static IDLE_PERIODS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The idle period in which this thread last gave memory back.
    static RELEASED_IN: Cell<u64> = const { Cell::new(0) };
}

pub async fn watch() {
    let metrics = Handle::current().metrics();
    loop {
        let before = work_done(&metrics);
        sleep(PERIOD).await;
        if work_done(&metrics).saturating_sub(before) <= MOST_WORK {
            IDLE_PERIODS.fetch_add(1, Relaxed);
            release_memory();
        }
    }
}

/// Acts once for each idle period. A thread can free only its own pages, so each worker calls it before it sleeps.
pub fn release_memory() {
    let period = IDLE_PERIODS.load(Relaxed);
    if RELEASED_IN.replace(period) != period {
        mimalloc::collect(true);
    }
}

fn work_done(metrics: &RuntimeMetrics) -> Duration {
    (0..metrics.num_workers()).map(|worker| metrics.worker_total_busy_duration(worker)).sum()
}
