//! One epoch of the purge log.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::time::Duration;

use crate::model::ids::{LogPosition, Mark, Stamp};
use crate::store::{FoundMarks, LOG_AGE, LOG_CAP, LOG_LEAST, LOG_RING, SYNC_PAGE, SyncReply, SyncRequest};

#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    head: Stamp,
    floor: u64,
    marks: BTreeMap<u64, Mark>,
    sequences: HashMap<Mark, u64>,
    /// A ring of append ids. A slot that has been reused still vouches for all that came before it.
    ids: Vec<u32>,
    /// Where the log stood at some time, after which all up to there grows old.
    checkpoint: Option<(u64, Duration)>,
}

fn ring_slot(sequence: u64) -> Option<usize> {
    usize::try_from(sequence.checked_sub(1)? % LOG_RING as u64).ok()
}

impl Log {
    /// An empty log, in an epoch above `old_epoch` and all that the request names.
    pub(super) fn after(old_epoch: u64, request: &SyncRequest, now: Duration) -> Self {
        let highest = old_epoch.max(request.highest().epoch);
        let epoch = u64::try_from(now.as_micros()).unwrap_or(0).max(highest.saturating_add(1));
        Self { head: Stamp { epoch, sequence: 0 }, ..Self::default() }
    }

    pub(super) fn epoch(&self) -> u64 {
        self.head.epoch
    }

    pub(super) fn can_serve(&self, request: &SyncRequest) -> bool {
        let LogPosition { stamp, id } = request.position;
        let is_lapped = self.head.sequence.saturating_sub(stamp.sequence) >= LOG_RING as u64;
        let confirmed = stamp.epoch != self.head.epoch || is_lapped || self.id_at(stamp.sequence) == id;
        !request.restart && self.head >= request.highest() && confirmed
    }

    pub(super) fn append(&mut self, marks: &[Mark], id: u32) {
        for &mark in marks {
            let sequence = self.head.sequence.saturating_add(1);
            self.head.sequence = sequence;
            if let Some(earlier) = self.sequences.insert(mark, sequence) {
                self.marks.remove(&earlier);
            }
            self.marks.insert(sequence, mark);
            match ring_slot(sequence).and_then(|slot| self.ids.get_mut(slot)) {
                Some(slot) => *slot = id,
                None => self.ids.push(id),
            }
        }
        self.drop_oldest(LOG_CAP, u64::MAX);
    }

    pub(super) fn age(&mut self, now: Duration) {
        if self.marks.len() > LOG_LEAST && self.checkpoint.is_none_or(|(_, at)| now >= at + LOG_AGE) {
            self.drop_oldest(LOG_LEAST, self.checkpoint.map_or(0, |(sequence, _)| sequence));
            self.checkpoint = Some((self.head.sequence, now));
        }
    }

    fn drop_oldest(&mut self, left: usize, through: u64) {
        while self.marks.len() > left
            && let Some(oldest) = self.marks.first_entry().filter(|oldest| *oldest.key() <= through)
        {
            let (sequence, mark) = oldest.remove_entry();
            self.sequences.remove(&mark);
            self.floor = sequence;
        }
    }

    pub(super) fn find(&self, marks: &[Mark]) -> FoundMarks {
        let marks = marks.iter().filter_map(|mark| Some((*mark, *self.sequences.get(mark)?))).collect();
        FoundMarks { epoch: self.head.epoch, floor: self.floor, marks }
    }

    pub(super) fn read_after(&self, known: Stamp, now: Duration) -> SyncReply {
        let after = if known.epoch == self.head.epoch { known.sequence } else { 0 };
        let later = self.marks.range((Bound::Excluded(after), Bound::Unbounded));
        let marks: Vec<_> = later.take(SYNC_PAGE).map(|(&sequence, &mark)| (mark, sequence)).collect();
        let sequence = marks.last().map_or(self.head.sequence, |&(_, sequence)| sequence);
        SyncReply {
            now,
            marks,
            position: LogPosition { stamp: Stamp { sequence, ..self.head }, id: self.id_at(sequence) },
            head: LogPosition { stamp: self.head, id: self.id_at(self.head.sequence) },
            floor: self.floor,
        }
    }

    fn id_at(&self, sequence: u64) -> u32 {
        ring_slot(sequence).and_then(|slot| self.ids.get(slot)).copied().unwrap_or(0)
    }
}
