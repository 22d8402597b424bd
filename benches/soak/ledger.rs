//! What happened and when: purges, changes, faults and counts.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::item::Item;

/// The bounds within which a purge reaches other nodes.
const PUSH_LOST: Duration = Duration::from_secs(2);
pub const CUT_OFF: Duration = Duration::from_secs(5);

/// A fleet is whole again this soon after a fault.
const RECOVERY: Duration = Duration::from_secs(3);

const COMPLAINTS_SHOWN: u64 = 10;

pub const WRONG_BODY: &str = "wrong bodies (key, user, variant, bytes or length)";
pub const PURGED_BODY: &str = "bodies older than a purge allows";
pub const FAILED: &str = "failed requests on living nodes";
pub const CUT_BODY: &str = "bodies cut though the origin had their version";

const FAILURES: [&str; 4] = [WRONG_BODY, PURGED_BODY, FAILED, CUT_BODY];

#[derive(Clone, Copy, Debug)]
pub struct HardPurge {
    pub pid: u32,
    pub sent: Duration,
    pub returned: Duration,
    /// Redis has it. Otherwise it is owed only by its own node.
    pub confirmed: bool,
}

pub struct Ledger {
    start: Instant,
    counts: Mutex<BTreeMap<&'static str, u64>>,
    /// By path or tag.
    purges: Mutex<HashMap<String, Vec<HardPurge>>>,
    /// When each item that is not small changed, in order. The moment names the new version.
    changes: Mutex<HashMap<u32, Vec<Duration>>>,
    calm_since: Mutex<Duration>,
}

impl Ledger {
    pub fn new() -> Self {
        let counts = FAILURES.map(|name| (name, 0));
        Self {
            start: Instant::now(),
            counts: Mutex::new(counts.into()),
            purges: Mutex::default(),
            changes: Mutex::default(),
            calm_since: Mutex::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn count(&self, name: &'static str) -> u64 {
        *self.counts.lock().entry(name).and_modify(|count| *count += 1).or_insert(1)
    }

    pub fn complain(&self, name: &'static str, detail: &str) {
        if self.count(name) <= COMPLAINTS_SHOWN {
            eprintln!("at {:.3?}, {name}: {detail}", self.now());
        }
    }

    pub fn fault_begins(&self) {
        *self.calm_since.lock() = Duration::MAX;
    }

    pub fn fault_ends(&self) {
        *self.calm_since.lock() = self.now() + RECOVERY;
    }

    pub fn is_calm_since(&self, moment: Duration) -> bool {
        *self.calm_since.lock() <= moment
    }

    pub fn note_change(&self, file: Item) {
        // A header states the version in microseconds, and it must compare equal when it comes back.
        let version = Duration::from_micros(self.now().as_micros() as u64);
        self.changes.lock().entry(file.0).or_default().push(version);
    }

    pub fn last_change(&self, file: Item) -> Duration {
        self.changes.lock().get(&file.0).and_then(|changes| changes.last().copied()).unwrap_or_default()
    }

    pub fn change_after(&self, file: Item, moment: Duration) -> Option<Duration> {
        self.changes.lock().get(&file.0)?.iter().copied().find(|change| *change > moment)
    }

    pub fn note_purge(&self, subject: String, purge: HardPurge) {
        self.purges.lock().entry(subject).or_default().push(purge);
    }

    /// A purge that forbids this node to give that body to a request that was sent at `asked`.
    pub fn forbidding(
        &self,
        subject: &str,
        pid: u32,
        fetched: Duration,
        asked: Duration,
    ) -> Option<HardPurge> {
        let forbids = |purge: &&HardPurge| {
            let bound = if self.is_calm_since(purge.sent) { PUSH_LOST } else { CUT_OFF };
            let is_due_here = purge.pid == pid && purge.returned < asked;
            fetched < purge.sent && (is_due_here || (purge.confirmed && purge.returned + bound < asked))
        };
        self.purges.lock().get(subject)?.iter().find(forbids).copied()
    }

    /// Returns whether the run passed.
    pub fn report(&self) -> bool {
        let counts = self.counts.lock();
        for (name, count) in counts.iter() {
            println!("{count:>9}  {name}");
        }
        FAILURES.iter().all(|name| counts[name] == 0)
    }
}
