//! The keys whose origin this node is leaving alone for a while, by the name of their lease.

use std::sync::Arc;
use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::model::ids::Digest;
use crate::purge::mirror::Cached;

/// Each counts once, and once more for each KiB of its response. Past this the coldest is forgotten,
/// which costs one early retry.
const MAX_MEMOS: usize = 16_384;

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(32);

/// The origin asked for it with `Retry-After`.
#[derive(Clone, Debug)]
pub(crate) struct Pause {
    pub(crate) until: Instant,
    /// The failure that asked, if it may be shared.
    pub(crate) response: Option<Arc<Cached>>,
}

#[derive(Clone, Debug)]
struct Memo {
    back_off: Duration,
    until: Instant,
    pause: Option<Pause>,
}

#[derive(Clone)]
struct Kibibytes;

impl Weighter<Digest, Memo> for Kibibytes {
    fn weight(&self, _: &Digest, memo: &Memo) -> u64 {
        let response = memo.pause.as_ref().and_then(|pause| pause.response.as_ref());
        1 + response.map_or(0, |response| 1 + (response.entry.body.len() as u64 >> 10))
    }
}

pub(crate) struct Memos(Cache<Digest, Memo, Kibibytes>);

impl Memos {
    pub(crate) fn new() -> Self {
        Self(Cache::with_weighter(MAX_MEMOS, MAX_MEMOS as u64, Kibibytes))
    }

    /// Doubles the time before the next fill of a key that has a stale entry.
    pub(crate) fn note_failure(&self, name: Digest) {
        let back_off = match self.0.get(&name) {
            Some(Memo { back_off, until, .. }) if until.elapsed() < LONGEST_BACK_OFF => back_off * 2,
            _ => Duration::ZERO,
        }
        .clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
        self.0.insert(name, Memo { back_off, until: Instant::now() + back_off, pause: None });
    }

    pub(crate) fn note_pause(&self, name: Digest, pause: Pause) {
        self.0.insert(name, Memo { back_off: Duration::ZERO, until: pause.until, pause: Some(pause) });
    }

    pub(crate) fn is_backing_off(&self, name: &Digest) -> bool {
        self.current(name).is_some()
    }

    pub(crate) fn pause(&self, name: &Digest) -> Option<Pause> {
        self.current(name)?.pause
    }

    pub(crate) fn forget(&self, name: &Digest) {
        self.0.remove(name);
    }

    fn current(&self, name: &Digest) -> Option<Memo> {
        self.0.get(name).filter(|memo| Instant::now() < memo.until)
    }
}
