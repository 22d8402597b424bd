//! This node's copy of the purge log, which every use of an entry is checked against.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::RwLock;

use crate::model::entry::{Entry, Scope};
use crate::model::ids::{LogPosition, Mark, Stamp, Target};
use crate::model::time::Timestamp;
use crate::purge::EVERYTHING;
use crate::store::{LOG_CAP, SyncReply};

/// How long an entry is trusted after its fill began, or after the log was last confirmed.
const TRUST: Duration = Duration::from_secs(5);

/// Targets held for a Redis that is away. One more voids every entry, which covers them all.
const MAX_UNSENT: usize = 100_000;

/// An entry in this process, with what the mirror remembers of it.
#[derive(Debug)]
pub(crate) struct Cached {
    pub(crate) entry: Entry,
    /// False if the store could not take it, so that other nodes may have a newer one.
    pub(crate) in_store: bool,
    /// The mirror's version when this node began the fill, or 0 for another node's.
    born: u64,
    /// The entry's stamp, moved up each time that it passes.
    sequence: AtomicU64,
    /// The mirror's version when it last passed.
    passed: AtomicU64,
    /// The id of the policy that last found nothing against its provenance.
    pub(crate) vetted_by: AtomicU64,
}

impl Cached {
    pub(crate) fn from_store(entry: Entry) -> Self {
        Self::filled(entry, &Horizon::default(), true)
    }

    pub(crate) fn filled(entry: Entry, began: &Horizon, in_store: bool) -> Self {
        let sequence = AtomicU64::new(entry.scope.stamp.sequence);
        Self {
            entry,
            in_store,
            born: began.version,
            sequence,
            passed: AtomicU64::new(0),
            vetted_by: AtomicU64::new(0),
        }
    }

    fn is_trusted(&self, log_trusted_until: Timestamp, at: Timestamp) -> bool {
        (self.in_store && at < log_trusted_until) || at < self.entry.life.requested_at + TRUST
    }
}

/// What the mirror knew when a request arrived, or when a fill began.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Horizon {
    pub(crate) stamp: Stamp,
    version: u64,
    /// The stamp says it all: the log has been read, and no purge is unsent.
    settled: bool,
    trusted_until: Timestamp,
}

impl Horizon {
    /// Whether the entry's fill began after every purge known at this horizon. A waiter may then have
    /// it whatever was purged since, or frequent writes would starve it.
    pub(crate) fn is_behind(&self, cached: &Cached, arrived_at: Timestamp) -> bool {
        let knew_as_much =
            cached.born >= self.version || (self.settled && cached.entry.scope.stamp >= self.stamp);
        knew_as_much && cached.is_trusted(self.trusted_until, arrived_at)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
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

impl Standing {
    /// A 304 must not bring back what a hard purge removed.
    pub(crate) fn can_be_renewed(self) -> bool {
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

    fn judge(&self, scope: &Scope, after: u64) -> Standing {
        let mut standing = Standing::Current;
        for target in scope.targets.iter().chain([&scope.written, &*EVERYTHING]) {
            let Some(purges) = self.0.get(target) else { continue };
            let is_softened = scope.writes_are_soft && *target == scope.written;
            if purges.hard > after && !is_softened {
                return Standing::Purged;
            } else if purges.hard.max(purges.soft) > after {
                standing = Standing::SoftlyPurged { at: purges.heard_at };
            }
        }
        standing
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
    fn judge(&self, scope: &Scope, stamp: Stamp, born: u64) -> Standing {
        let head = self.position.stamp;
        let unsent = self.unsent.judge(scope, born);
        if stamp.epoch != head.epoch {
            return if unsent == Standing::Purged { unsent } else { Standing::Void };
        }
        let covered = (self.floor..=head.sequence).contains(&stamp.sequence)
            && self.overflowed.is_none_or(|version| born >= version);
        match (self.marks.judge(scope, stamp.sequence), unsent) {
            (Standing::Purged, _) | (_, Standing::Purged) => Standing::Purged,
            _ if !covered => Standing::Void,
            (Standing::Current, standing) | (standing, _) => standing,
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

    pub(crate) fn horizon(&self) -> Horizon {
        let log = self.log.read();
        Horizon {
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
    pub(crate) fn judge(&self, cached: &Cached, now: Timestamp) -> Standing {
        // Trust is read first, since a sync raises it only after the marks that justify it are in.
        let trusted = cached.is_trusted(Timestamp(self.trusted_until.load(SeqCst)), now);
        let unchanged = cached.passed.load(SeqCst) == self.version.load(SeqCst);
        match if unchanged { Standing::Current } else { self.recheck(cached) } {
            Standing::Current | Standing::SoftlyPurged { .. } if !trusted => Standing::Unconfirmed,
            standing => standing,
        }
    }

    fn recheck(&self, cached: &Cached) -> Standing {
        let log = self.log.read();
        let scope = &cached.entry.scope;
        let standing =
            log.judge(scope, Stamp { sequence: cached.sequence.load(SeqCst), ..scope.stamp }, cached.born);
        if standing == Standing::Current {
            cached.sequence.store(log.position.stamp.sequence, SeqCst);
            cached.passed.store(self.version.load(SeqCst), SeqCst);
        }
        standing
    }

    /// True only if a known hard purge reaches it, and not if the log cannot say.
    pub(crate) fn has_purged(&self, scope: &Scope) -> bool {
        let log = self.log.read();
        // Every purge of this epoch came after a stamp of an earlier one.
        let stamp = scope.stamp.max(Stamp { epoch: log.position.stamp.epoch, sequence: 0 });
        log.judge(scope, stamp, 0) == Standing::Purged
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
