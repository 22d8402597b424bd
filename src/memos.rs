//! What this node remembers of recent fills that stored nothing, by the name of their lease.

use std::time::Duration;

use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::ids::Digest;
use crate::reason::Reason;

/// Past this the coldest memo is forgotten, which costs one wait or one early retry.
const MAX_MEMOS: usize = 16_384;

const UNSHAREABLE_FOR: Duration = Duration::from_secs(30);
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(32);

#[derive(Clone, Copy, Debug)]
enum Memo {
    Unshareable { reason: Reason, until: Instant },
    Failing { back_off: Duration, until: Instant },
}

#[derive(Debug)]
pub(crate) struct Memos(Cache<Digest, Memo>);

impl Memos {
    pub(crate) fn new() -> Self {
        Self(Cache::new(MAX_MEMOS))
    }

    /// Requests for it should not queue, since they could not use each other's responses.
    pub(crate) fn note_unshareable(&self, name: Digest, reason: Reason) {
        self.0.insert(name, Memo::Unshareable { reason, until: Instant::now() + UNSHAREABLE_FOR });
    }

    pub(crate) fn unshareable(&self, name: &Digest) -> Option<Reason> {
        match self.0.get(name)? {
            Memo::Unshareable { reason, until } if Instant::now() < until => Some(reason),
            _ => None,
        }
    }

    /// Doubles the pause before the next refresh.
    pub(crate) fn note_failure(&self, name: Digest) {
        let back_off = match self.0.get(&name) {
            Some(Memo::Failing { back_off, until }) if until.elapsed() < LONGEST_BACK_OFF => back_off * 2,
            _ => FIRST_BACK_OFF,
        }
        .min(LONGEST_BACK_OFF);
        self.0.insert(name, Memo::Failing { back_off, until: Instant::now() + back_off });
    }

    pub(crate) fn is_backing_off(&self, name: &Digest) -> bool {
        matches!(self.0.get(name), Some(Memo::Failing { until, .. }) if Instant::now() < until)
    }

    pub(crate) fn forget(&self, name: &Digest) {
        self.0.remove(name);
    }
}
