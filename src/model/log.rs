//! The purge log's data, and its bytes in a store.
//!
//! The log has two parts. Its tail has the latest marks in order, for nodes that follow it. Its buckets have the last
//! purge of each target, for a node that asks about a part that it has not followed.

use std::time::Duration;

use bytes::{Buf, BufMut};

use super::ids::{LogPosition, Mark, Target};
use super::time::Timestamp;

/// The log has this many buckets.
pub(crate) const BUCKETS: usize = 8192;

/// The most marks in a bucket. One more drops the oldest, so the log remembers about 1.2 million targets.
pub(crate) const BUCKET_DEPTH: usize = 184;

/// The longest hold that the log's three bytes of milliseconds can carry.
const LONGEST_HOLD_MILLIS: u32 = (1 << 24) - 1;

/// A mark on its way to the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Append {
    pub(crate) mark: Mark,
    /// What is fetched within this time after the purge expires at its end.
    pub(crate) hold: Duration,
}

impl Append {
    pub(crate) const LEN: usize = 12;

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.mark.target.0);
        out.put_u8(self.mark.soft.into());
        out.put_uint(self.hold_millis().into(), 3);
    }

    pub(crate) fn hold_millis(&self) -> u32 {
        u32::try_from(self.hold.as_micros().div_ceil(1000)).unwrap_or(u32::MAX).min(LONGEST_HOLD_MILLIS)
    }
}

/// A mark in the log's tail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Logged {
    pub(crate) mark: Mark,
    pub(crate) hold: Duration,
    /// The id of the position that it followed.
    pub(crate) previous_id: u32,
    pub(crate) at: Timestamp,
}

impl Logged {
    const LEN: usize = Append::LEN + 12;

    fn decode(bytes: &[u8; Self::LEN]) -> Self {
        let mut bytes = &bytes[..];
        Self {
            mark: Mark { target: Target(bytes.get_u64()), soft: bytes.get_u8() != 0 },
            hold: Duration::from_millis(bytes.get_uint(3)),
            previous_id: bytes.get_u32(),
            at: Timestamp(bytes.get_u64()),
        }
    }
}

/// The marks that lead up to a position, with none left out. A push carries one, and so does the reply to a sync.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stretch {
    pub(crate) end: LogPosition,
    pub(crate) marks: Vec<Logged>,
}

impl Stretch {
    /// `None` unless `marks` are whole, and lead from the sequence number `after` to `end`.
    pub(crate) fn decode(after: u64, end: LogPosition, marks: &[u8]) -> Option<Self> {
        let (marks, []) = marks.as_chunks() else { return None };
        (end.stamp.sequence.checked_sub(after)? == marks.len() as u64)
            .then(|| Self { end, marks: marks.iter().map(Logged::decode).collect() })
    }

    /// The sequence number before its first mark.
    pub(crate) fn after(&self) -> u64 {
        self.end.stamp.sequence.saturating_sub(self.marks.len() as u64)
    }

    /// Its marks that come after `sequence`. `None` if that lies outside it.
    pub(crate) fn since(&self, sequence: u64) -> Option<&[Logged]> {
        self.marks.get(usize::try_from(sequence.checked_sub(self.after())?).ok()?..)
    }

    pub(crate) fn id_at(&self, sequence: u64) -> Option<u32> {
        Some(self.since(sequence)?.first().map_or(self.end.id, |next| next.previous_id))
    }

    /// Adds the marks that lead on to `end`. Once it has twice `least`, it drops the older half.
    pub(crate) fn extend(&mut self, marks: &[Logged], end: LogPosition, least: usize) {
        self.marks.extend_from_slice(marks);
        self.end = end;
        if self.marks.len() > 2 * least {
            self.marks.drain(..self.marks.len() - least);
        }
    }
}

/// Which bucket has a target's purges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BucketId(pub(crate) u16);

impl BucketId {
    pub(crate) fn of(target: Target) -> Self {
        Self((target.0 >> 48) as u16 % BUCKETS as u16)
    }
}

/// The last purge of each mark whose target falls in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bucket {
    /// It has forgotten purges up to this sequence number.
    pub(crate) floor: u64,
    /// Oldest first. Each is a mark's fingerprint, and then its sequence number.
    marks: Vec<[u8; FINGERPRINT_LEN + SEQUENCE_LEN]>,
}

/// With its bucket, it has 53 bits of the target. A collision purges too much, about once in a billion entries.
const FINGERPRINT_LEN: usize = 6;
const SEQUENCE_LEN: usize = 5;

impl Bucket {
    pub(crate) fn empty_above(floor: u64) -> Self {
        Self { floor, marks: Vec::new() }
    }

    /// A damaged one has forgotten everything.
    pub(crate) fn decode(bytes: &[u8]) -> Self {
        match bytes.split_at_checked(SEQUENCE_LEN).map(|(floor, marks)| (floor, marks.as_chunks())) {
            Some((floor, (marks, []))) => Self { floor: sequence_in(floor), marks: marks.to_vec() },
            _ => Self::empty_above(u64::MAX),
        }
    }

    /// Adds later purges, which are written as a bucket's are. If they are damaged, it has forgotten everything.
    pub(crate) fn with_inbox(mut self, inbox: &[u8], depth: usize) -> Self {
        let (purges, []) = inbox.as_chunks() else { return Self::empty_above(u64::MAX) };
        for purge in purges {
            self.push(*purge, depth);
        }
        self
    }

    /// The sequence number of the mark's last purge, or 0.
    pub(crate) fn last(&self, mark: Mark) -> u64 {
        let fingerprint = fingerprint(mark);
        self.marks.iter().rfind(|it| it.starts_with(&fingerprint)).map_or(0, |it| sequence_in(it))
    }

    pub(crate) fn insert(&mut self, mark: Mark, sequence: u64, depth: usize) {
        let [a, b, c, d, e, soft] = fingerprint(mark);
        let [.., v, w, x, y, z] = sequence.to_be_bytes();
        self.push([a, b, c, d, e, soft, v, w, x, y, z], depth);
    }

    fn push(&mut self, purge: [u8; FINGERPRINT_LEN + SEQUENCE_LEN], depth: usize) {
        self.marks.retain(|it| it.first_chunk::<FINGERPRINT_LEN>() != purge.first_chunk());
        self.marks.push(purge);
        if let Some(dropped) = self.marks.drain(..self.marks.len().saturating_sub(depth)).next_back() {
            self.floor = self.floor.max(sequence_in(&dropped));
        }
    }
}

fn fingerprint(mark: Mark) -> [u8; FINGERPRINT_LEN] {
    let [.., a, b, c, d, e] = mark.target.0.to_be_bytes();
    [a, b, c, d, e, mark.soft.into()]
}

/// It is the last bytes.
fn sequence_in(bytes: &[u8]) -> u64 {
    bytes.last_chunk::<SEQUENCE_LEN>().map_or(u64::MAX, |last| (&last[..]).get_uint(SEQUENCE_LEN))
}
