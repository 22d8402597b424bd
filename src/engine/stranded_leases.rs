//! Leases whose fills ended while the store could not be told. Waiters on other nodes would sit them out.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::store::{Lease, Leases, Parting};

/// Above the fills that a node has under way when a fault begins. Any more are left to run out.
const MOST: usize = 4096;

const RETRY: Duration = Duration::from_millis(200);

/// On top of a lease's length, which a frozen store starts to count only when it thaws.
const LONGEST_FREEZE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct StrandedLeases {
    leases: Mutex<Vec<(Lease, Instant)>>,
    added: Notify,
}

impl StrandedLeases {
    pub(super) fn add(&self, lease: Lease) {
        self.add_since(lease, Instant::now());
    }

    fn add_since(&self, lease: Lease, stranded: Instant) {
        let mut leases = self.leases.lock();
        if leases.len() < MOST {
            leases.push((lease, stranded));
            self.added.notify_one();
        }
    }

    /// One command at a time, so that a store that has just come back is not rushed.
    pub(super) async fn keep_freeing(&self, store: &dyn Leases) {
        // Every lease in the list has rung the bell since the list was last taken.
        loop {
            self.added.notified().await;
            sleep(RETRY).await;
            let leases = std::mem::take(&mut *self.leases.lock());
            for (lease, stranded) in leases {
                let may_be_held = stranded.elapsed() < lease.length.saturating_add(LONGEST_FREEZE);
                if may_be_held && store.release(&lease, &Parting::Nothing).await.is_err() {
                    self.add_since(lease, stranded);
                }
            }
        }
    }
}
