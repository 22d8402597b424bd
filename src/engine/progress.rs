//! What a flight's pilot tells its waiters.

use std::sync::Arc;

use crate::entry::{Note, Vary};
use crate::flight;
use crate::mirror::Cached;

#[derive(Clone, Default)]
pub(super) struct Progress {
    /// The entry that the lookup found and that needs replacing.
    pub(super) stale: Option<Arc<Cached>>,
    /// The flight went past the lookup, to fill or to wait for another node's fill.
    pub(super) filling: bool,
    pub(super) landing: Option<Landing>,
}

/// How a flight ended. Each waiter judges for itself what that means.
#[derive(Clone)]
pub(super) enum Landing {
    Found(Arc<Cached>),
    /// The URL's entries are chosen by these headers, which may be none.
    Varies(Vary),
    /// The store knows of no variants, so other nodes will seek the lease of the whole URL.
    IndexGone,
    Noted(Note),
    /// The origin failed a moment ago, and the stale entry covers for it.
    BackingOff,
    Overloaded,
    NotWarmed,
    /// The pilot left for a reason of its own, so a waiter takes over.
    Abandoned,
}

impl flight::Progress for Progress {
    fn abandon(&mut self) {
        self.landing = Some(Landing::Abandoned);
    }
}

pub(super) type Pilot = flight::Pilot<Progress>;

impl Pilot {
    pub(super) fn land_with(&mut self, landing: Landing) {
        self.land(|progress| progress.landing = Some(landing));
    }
}
