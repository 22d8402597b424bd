//! This node's copy of the purge log, which every use of an entry is checked against.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::RwLock;

use super::targets::EVERYTHING;
use crate::model::entry::{Entry, Scope};
use crate::model::ids::{LogPosition, Mark, Stamp, Target};
use crate::model::time::Timestamp;
use crate::store::{LOG_CAP, SyncReply};

/// How long an entry is trusted after its fill began, or after the log was last confirmed.
const TRUST: Duration = Duration::from_secs(5);

/// Targets held for a Redis that is away. One more voids every entry, which covers them all.
const MAX_UNSENT: usize = 100_000;

fn is_trusted<C>(entry: &Entry<C>, log_trusted_until: Timestamp, at: Timestamp) -> bool {
    (entry.local.is_in_store() && at < log_trusted_until) || at < entry.meta.life.requested_at + TRUST
}

/// What the mirror knew when a request arrived, or when a fill began.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) stamp: Stamp,
    pub(crate) version: u64,
    /// The stamp says it all: the log has been read, and no purge is unsent.
    settled: bool,
    trusted_until: Timestamp,
}

impl Snapshot {
    /// Whether the entry's fill began after every purge known at this snapshot. A waiter may then have
    /// it whatever was purged since, or frequent writes would starve it.
    pub(crate) fn precedes<C>(&self, entry: &Entry<C>, arrived_at: Timestamp) -> bool {
        let knew_as_much =
            entry.local.born >= self.version || (self.settled && entry.meta.scope.stamp >= self.stamp);
        knew_as_much && is_trusted(entry, self.trusted_until, arrived_at)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Validity {
    Current,
    SoftlyPurged {
        at: Timestamp,
    },
    /// No known purge reaches it, but this node may have missed one.
    Unconfirmed,
    Purged,
    /// The log cannot speak for its stamp: another epoch, below the floor, or beyond the end.
    Void,
}

impl Validity {
    /// A 304 must not bring back what a hard purge removed.
    pub(crate) fn can_be_revalidated(self) -> bool {
        !matches!(self, Self::Purged | Self::Void)
    }
}

/// When a target was last purged: by sequence number in the log, and by version while unsent.
#[derive(Clone, Copy, Debug, Default)]
struct Purges {
    hard: u64,
    soft: u64,
    /// When this node heard of the later one.
    heard_at: Timestamp,
}

#[derive(Debug, Default)]
struct Table(HashMap<Target, Purges, foldhash::fast::RandomState>);

impl Table {
    fn insert(&mut self, mark: Mark, number: u64, now: Timestamp) {
        let purges = self.0.entry(mark.target).or_default();
        if mark.soft {
            purges.soft = number;
        } else {
            purges.hard = number;
        }
        purges.heard_at = now;
    }

    fn judge(&self, scope: &Scope, after: u64) -> Validity {
        let mut validity = Validity::Current;
        for target in scope.targets.iter().chain([&scope.written, &*EVERYTHING]) {
            let Some(purges) = self.0.get(target) else { continue };
            let is_softened = scope.writes_are_soft && *target == scope.written;
            if purges.hard > after && !is_softened {
                return Validity::Purged;
            } else if purges.hard.max(purges.soft) > after {
                validity = Validity::SoftlyPurged { at: purges.heard_at };
            }
        }
        validity
    }
}

#[derive(Debug, Default)]
struct Log {
    position: LogPosition,
    floor: u64,
    marks: Table,
    unsent: Table,
    /// The version at which unsent purges overflowed, until the log has been restarted for it.
    overflowed: Option<u64>,
}

impl Log {
    fn judge(&self, scope: &Scope, stamp: Stamp, born: u64) -> Validity {
        let head = self.position.stamp;
        let unsent = self.unsent.judge(scope, born);
        if stamp.epoch != head.epoch {
            return if unsent == Validity::Purged { unsent } else { Validity::Void };
        }
        let covered = (self.floor..=head.sequence).contains(&stamp.sequence)
            && self.overflowed.is_none_or(|version| born >= version);
        match (self.marks.judge(scope, stamp.sequence), unsent) {
            (Validity::Purged, _) | (_, Validity::Purged) => Validity::Purged,
            _ if !covered => Validity::Void,
            (Validity::Current, validity) | (validity, _) => validity,
        }
    }
}

/// The unsent purges that one sync carries.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    pub(crate) marks: Vec<Mark>,
    pub(crate) restart: bool,
    version: u64,
}

#[derive(Debug)]
pub(crate) struct Mirror {
    log: RwLock<Log>,
    /// Rises, under the write lock, with each change that could fail an entry.
    version: AtomicU64,
    trusted_until: AtomicU64,
}

impl Mirror {
    pub(crate) fn new() -> Self {
        Self { log: RwLock::default(), version: AtomicU64::new(1), trusted_until: AtomicU64::new(0) }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let log = self.log.read();
        Snapshot {
            stamp: log.position.stamp,
            version: self.version.load(SeqCst),
            settled: log.position.stamp.epoch != 0 && log.unsent.0.is_empty() && log.overflowed.is_none(),
            trusted_until: Timestamp(self.trusted_until.load(SeqCst)),
        }
    }

    pub(crate) fn position(&self) -> LogPosition {
        self.log.read().position
    }

    pub(crate) fn is_trusted(&self, now: Timestamp) -> bool {
        now.0 < self.trusted_until.load(SeqCst)
    }

    /// While nothing is being purged, this takes no lock.
    pub(crate) fn judge<C>(&self, entry: &Entry<C>, now: Timestamp) -> Validity {
        // Trust is read first, since a sync raises it only after the marks that justify it are in.
        let trusted = is_trusted(entry, Timestamp(self.trusted_until.load(SeqCst)), now);
        let unchanged = entry.local.passed.load(SeqCst) == self.version.load(SeqCst);
        match if unchanged { Validity::Current } else { self.recheck(entry) } {
            Validity::Current | Validity::SoftlyPurged { .. } if !trusted => Validity::Unconfirmed,
            validity => validity,
        }
    }

    fn recheck<C>(&self, entry: &Entry<C>) -> Validity {
        let log = self.log.read();
        let scope = &entry.meta.scope;
        let validity = log.judge(
            scope,
            Stamp { sequence: entry.local.sequence.load(SeqCst), ..scope.stamp },
            entry.local.born,
        );
        if validity == Validity::Current {
            entry.local.sequence.store(log.position.stamp.sequence, SeqCst);
            entry.local.passed.store(self.version.load(SeqCst), SeqCst);
        }
        validity
    }

    /// True only if a known hard purge reaches it, and not if the log cannot say.
    pub(crate) fn has_purged(&self, scope: &Scope) -> bool {
        let log = self.log.read();
        // Every purge of this epoch came after a stamp of an earlier one.
        let stamp = scope.stamp.max(Stamp { epoch: log.position.stamp.epoch, sequence: 0 });
        log.judge(scope, stamp, 0) == Validity::Purged
    }

    /// Whether a hard purge that is still to be sent reaches it.
    pub(crate) fn will_purge(&self, scope: &Scope) -> bool {
        let log = self.log.read();
        log.overflowed.is_some() || log.unsent.judge(scope, 0) == Validity::Purged
    }

    pub(crate) fn has_purged_since(&self, target: Target, then: Snapshot) -> bool {
        let scope = Scope { stamp: then.stamp, targets: Vec::new(), written: target, writes_are_soft: false };
        self.log.read().judge(&scope, then.stamp, then.version) == Validity::Purged
    }

    /// Applies purges that the store could not be told of, and keeps them for [`Self::backlog`].
    pub(crate) fn hold(&self, marks: &[Mark], now: Timestamp) {
        if marks.is_empty() {
            return;
        }
        let mut log = self.log.write();
        let version = self.version.fetch_add(1, SeqCst) + 1;
        marks.iter().for_each(|mark| log.unsent.insert(*mark, version, now));
        if log.unsent.0.len() > MAX_UNSENT {
            tracing::warn!("over {MAX_UNSENT} purges are waiting for Redis, so every entry is dropped");
            (log.unsent, log.overflowed) = (Table::default(), Some(version));
        }
    }

    pub(crate) fn unsent(&self) -> usize {
        let log = self.log.read();
        log.unsent.0.len() + usize::from(log.overflowed.is_some())
    }

    pub(crate) fn backlog(&self, limit: usize) -> Backlog {
        let log = self.log.read();
        let marks = log.unsent.0.iter().flat_map(|(&target, purges)| {
            let kinds = [(false, purges.hard), (true, purges.soft)];
            kinds.into_iter().filter(|(_, version)| *version > 0).map(move |(soft, _)| Mark { target, soft })
        });
        Backlog {
            marks: marks.take(limit).collect(),
            restart: log.overflowed.is_some(),
            version: self.version.load(SeqCst),
        }
    }

    /// Takes in the rest of the log, as it stood at `asked_at`, and forgets the backlog that is now in it.
    pub(crate) fn apply(&self, reply: &SyncReply, sent: &Backlog, asked_at: Timestamp) {
        let mut log = self.log.write();
        if reply.position != log.position {
            self.version.fetch_add(1, SeqCst);
        }
        if reply.position.stamp.epoch != log.position.stamp.epoch {
            log.marks = Table::default();
        }
        (log.position, log.floor) = (reply.position, reply.floor);
        reply.marks.iter().for_each(|(mark, sequence)| log.marks.insert(*mark, *sequence, asked_at));
        // Pruning reads the whole table, so it waits until there is much to gain.
        if log.marks.0.len() > LOG_CAP + LOG_CAP / 4 {
            log.marks.0.retain(|_, purges| purges.hard.max(purges.soft) > reply.floor);
        }
        log.forget(sent);
        self.trusted_until.store((asked_at + TRUST).0, SeqCst);
    }
}

impl Log {
    /// A purge that was held again after the backlog was taken stays.
    fn forget(&mut self, sent: &Backlog) {
        self.overflowed.take_if(|version| sent.restart && *version <= sent.version);
        for mark in &sent.marks {
            let Some(purges) = self.unsent.0.get_mut(&mark.target) else { continue };
            let version = if mark.soft { &mut purges.soft } else { &mut purges.hard };
            if *version <= sent.version {
                *version = 0;
            }
            if purges.hard == 0 && purges.soft == 0 {
                self.unsent.0.remove(&mark.target);
            }
        }
    }
}
