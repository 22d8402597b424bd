//! The keys whose origin this node is leaving alone for a while, by the name of their lease.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::model::codec::Content;
use crate::model::entry::Entry;
use crate::model::ids::Digest;

/// Each counts once, and once more for each KiB of its response. Past this the coldest is forgotten,
/// which costs one early retry.
const MAX_BACK_OFFS: usize = 16_384;

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(32);

/// The origin asked for it with `Retry-After`.
#[derive(Debug)]
pub(crate) struct Pause<C> {
    pub(crate) until: Instant,
    /// The failure that asked, if it may be shared.
    pub(crate) failure: Option<Arc<Entry<C>>>,
}

impl<C> Clone for Pause<C> {
    fn clone(&self) -> Self {
        Self { until: self.until, failure: self.failure.clone() }
    }
}

#[derive(Clone)]
struct BackOff {
    delay: Duration,
    until: Instant,
    /// A [`Pause`], and its size in bytes.
    pause: Option<(Arc<dyn Any + Send + Sync>, usize)>,
}

#[derive(Clone)]
struct Kibibytes;

impl Weighter<Digest, BackOff> for Kibibytes {
    fn weight(&self, _: &Digest, back_off: &BackOff) -> u64 {
        1 + back_off.pause.as_ref().map_or(0, |(_, bytes)| bytes.div_ceil(1024) as u64)
    }
}

pub(crate) struct BackOffs(Cache<Digest, BackOff, Kibibytes>);

impl BackOffs {
    pub(crate) fn new() -> Self {
        Self(Cache::with_weighter(MAX_BACK_OFFS, MAX_BACK_OFFS as u64, Kibibytes))
    }

    /// Doubles the time before the next fill of a key that has a stale entry.
    pub(crate) fn note_failure(&self, name: Digest) {
        let delay = match self.0.get(&name) {
            Some(BackOff { delay, until, .. }) if until.elapsed() < LONGEST_BACK_OFF => delay * 2,
            _ => Duration::ZERO,
        }
        .clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
        self.0.insert(name, BackOff { delay, until: Instant::now() + delay, pause: None });
    }

    pub(crate) fn note_pause<C: Content>(&self, name: Digest, pause: &Pause<C>) {
        let bytes = pause.failure.as_ref().map_or(0, |failure| failure.content.weight());
        let (until, pause) = (pause.until, Some((Arc::new(pause.clone()) as _, bytes)));
        self.0.insert(name, BackOff { delay: Duration::ZERO, until, pause });
    }

    pub(crate) fn is_backing_off(&self, name: &Digest) -> bool {
        self.current(name).is_some()
    }

    pub(crate) fn pause<C: Content>(&self, name: &Digest) -> Option<Pause<C>> {
        self.current(name)?.pause?.0.downcast_ref().cloned()
    }

    pub(crate) fn forget(&self, name: &Digest) {
        self.0.remove(name);
    }

    fn current(&self, name: &Digest) -> Option<BackOff> {
        self.0.get(name).filter(|back_off| Instant::now() < back_off.until)
    }
}
