//! What a flight's pilot tells its waiters.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::back_off::Pause;
use crate::engine::flight;
use crate::model::entry::{Note, Unshareable, Vary};
use crate::model::reason::Reason;
use crate::purge::mirror::{Cached, Horizon};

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
    /// A response for the flight's waiters alone.
    Unstored(Arc<Cached>),
    Unshareable(Unshareable),
    /// A failure that may be its caller's alone.
    FailedForCaller,
    /// Any other failure that may not be shared.
    Broken,
    TimedOut,
    Paused(Pause),
    /// The store has nothing usable, and the request should not queue.
    Pass(Reason),
    /// The origin failed a moment ago, and the stale entry covers for it.
    BackingOff,
    Overloaded,
    /// The pilot's time ran out in the queue for a permit.
    Saturated,
    NotWarmed,
    /// The pilot left for a reason of its own, so a waiter takes over.
    Abandoned,
}

impl Landing {
    /// `began` is what this node knew when it began the fill, if it was this node's.
    pub(super) fn noted(note: Note, began: &Horizon, pause: Option<Duration>) -> Self {
        let landing = match note {
            Note::Unshareable(answer) => Self::Unshareable(answer),
            Note::Unstored(entry) => {
                Self::Unstored(Arc::new(Cached::filled(Arc::unwrap_or_clone(entry), began, true)))
            }
            Note::FailedForCaller => Self::FailedForCaller,
            Note::Broken => Self::Broken,
            Note::TimedOut => Self::TimedOut,
        };
        let Some(pause) = pause else { return landing };
        let response = if let Self::Unstored(response) = landing { Some(response) } else { None };
        Self::Paused(Pause { until: Instant::now() + pause, response })
    }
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
