//! What a caller wants, beyond its key.

use uuid::Uuid;

use crate::model::ids::Target;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    /// It has credentials that the key does not account for.
    pub(crate) credentials: bool,
    /// It takes only what was fetched after it arrived.
    pub(crate) reload: bool,
    pub(crate) warm: bool,
    /// Something will be made from its entry and shared as proven, so an entry that is only trusted will not do.
    pub(crate) proof: bool,
    /// A body that is still arriving serves it only if its length is known.
    pub(crate) length: bool,
    /// It is a part of a request that has been counted.
    pub(crate) uncounted: bool,
    /// It is a part of a response that began before any purge of its entry.
    pub(crate) ignores_purges: bool,
    /// It will neither fill nor wait for a fill.
    #[cfg(feature = "values")]
    pub(crate) only_reads: bool,
    /// It may have a hit in the near cache, and comes to the engine only because a check wants to see that.
    pub(crate) is_observed: bool,
    pub(crate) fills: Fills,
    /// It drew the lot to refresh this entry before it expires.
    pub(crate) refresh_early: Option<Uuid>,
    /// What is purged when its entry is put without a fill, if that can happen.
    pub(crate) put_target: Option<Target>,
}

impl Needs {
    /// Whether it is a client's whole request, with a call to the origin that nobody needs after a hit.
    pub(crate) fn may_be_checked(&self) -> bool {
        #[cfg(feature = "values")]
        if self.only_reads {
            return false;
        }
        !self.warm && !self.uncounted
    }
}

/// Whether a caller's own call would bring what others want.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Fills {
    #[default]
    Always,
    /// Only as a refresh, once it has been answered. On a miss it goes alone.
    Behind,
    Never,
}
