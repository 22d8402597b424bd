//! One epoch of the purge log.

use std::collections::HashMap;
use std::time::Duration;

use crate::model::ids::{LogPosition, Stamp};
use crate::model::log::{BUCKET_DEPTH, Bucket, BucketId, Logged, Stretch};
use crate::model::time::Timestamp;
use crate::store::{LOG_TAIL, LOG_WINDOW, PUSH_BURST, SYNC_PAGE, SyncReply, SyncRequest};

/// The simulation makes these small, so that a few purges reach each limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogSizes {
    pub(crate) tail: usize,
    pub(crate) window: usize,
    pub(crate) bucket_depth: usize,
    pub(crate) push_pause: Duration,
}

impl Default for LogSizes {
    fn default() -> Self {
        Self { tail: LOG_TAIL, window: LOG_WINDOW, bucket_depth: BUCKET_DEPTH, push_pause: Duration::ZERO }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    sizes: LogSizes,
    tail: Stretch,
    buckets: HashMap<BucketId, Bucket>,
    longest_hold: Duration,
    /// The last sequence number that was pushed. It is `None` until the epoch itself has been.
    pushed: Option<u64>,
    next_push_at: Duration,
}

impl Log {
    /// An empty log, in an epoch above `old_epoch` and all that the request names.
    pub(super) fn after(old_epoch: u64, request: &SyncRequest, sizes: LogSizes, now: Duration) -> Self {
        let highest = old_epoch.max(request.highest().epoch);
        let epoch = u64::try_from(now.as_micros()).unwrap_or(0).max(highest.saturating_add(1));
        let end = LogPosition { stamp: Stamp { epoch, sequence: 0 }, id: 0 };
        Self { sizes, tail: Stretch { end, marks: Vec::new() }, ..Self::default() }
    }

    pub(super) fn end(&self) -> Stamp {
        self.tail.end.stamp
    }

    pub(super) fn can_serve(&self, request: &SyncRequest) -> bool {
        self.end() >= request.highest()
            && self.id_at(request.position.stamp).is_none_or(|id| id == request.position.id)
    }

    /// Also returns the push, if one is due.
    pub(super) fn sync(&mut self, request: &SyncRequest, now: Duration) -> (SyncReply, Option<Stretch>) {
        let known = request.position.stamp;
        let knew_position = self.id_at(known).is_some();
        let appended = self.append(request, now);
        let push = self.push_if_due(now);
        let after = if known.epoch == self.end().epoch { known.sequence } else { 0 };
        let stretch = self.read_after(after, appended);
        let is_pushed = self.pushed == Some(self.end().sequence);
        let push_in = (!is_pushed).then(|| self.next_push_at.saturating_sub(now));
        (
            SyncReply {
                now,
                stretch,
                knew_position,
                longest_hold: self.longest_hold,
                push_in,
                has_other_listeners: false,
            },
            push,
        )
    }

    pub(super) fn bucket(&self, id: BucketId) -> Bucket {
        self.buckets.get(&id).cloned().unwrap_or_default()
    }

    fn append(&mut self, request: &SyncRequest, now: Duration) -> usize {
        let mut end = self.tail.end;
        let mut marks = Vec::with_capacity(request.append.len());
        for append in &request.append {
            let hold = Duration::from_millis(append.hold_millis().into());
            marks.push(Logged {
                mark: append.mark,
                hold,
                previous_id: end.id,
                at: Timestamp::default() + now,
            });
            end.stamp.sequence += 1;
            end.id = request.append_id;
            let bucket = self.buckets.entry(BucketId::of(append.mark.target)).or_default();
            bucket.insert(append.mark, end.stamp.sequence, self.sizes.bucket_depth);
            self.longest_hold = self.longest_hold.max(hold);
        }
        self.tail.extend(&marks, end, self.sizes.tail.max(marks.len()));
        marks.len()
    }

    fn push_if_due(&mut self, now: Duration) -> Option<Stretch> {
        let pause = self.sizes.push_pause;
        let after = self.pushed.unwrap_or(0);
        let unpushed = self.end().sequence - after;
        // A moment that is more than a pause away was set before the clock went back.
        let is_due = !(now + Duration::from_micros(1)..=now + pause).contains(&self.next_push_at);
        if self.pushed.is_some() && (unpushed == 0 || !(is_due || unpushed >= SYNC_PAGE as u64)) {
            return None;
        }
        self.pushed = Some(self.end().sequence);
        self.next_push_at =
            self.next_push_at.clamp(now.saturating_sub(pause * (PUSH_BURST - 1)), now) + pause;
        Some(self.read_after(after, 0))
    }

    fn read_after(&self, after: u64, at_least: usize) -> Stretch {
        let marks = self.tail.since(after).unwrap_or(&self.tail.marks);
        let skipped = marks.len().saturating_sub(self.sizes.window.max(at_least));
        Stretch { end: self.tail.end, marks: marks.get(skipped..).unwrap_or_default().to_vec() }
    }

    fn id_at(&self, stamp: Stamp) -> Option<u32> {
        self.tail.id_at(stamp.sequence).filter(|_| stamp.epoch == self.end().epoch)
    }
}
