//! What an entry is good for: as a hit, for a waiter, or as a stale stand-in.

use std::time::Duration;

use super::needs::Needs;
use crate::model::entry::Entry;
use crate::model::expiry::{self, Lifetimes, Reuse};
use crate::model::time::Timestamp;
use crate::purge::mirror::Validity;

/// Nobody waits for the end of a body whose head is older than this.
const SLOW_BODY: Duration = Duration::from_secs(5);

/// A caller, as far as the worth of an entry depends on it.
pub(crate) struct Asker<'a> {
    pub(crate) needs: &'a Needs,
    pub(crate) lifetimes: &'a Lifetimes,
    pub(crate) arrived_at: Timestamp,
    pub(crate) has_waited: bool,
}

/// The one test of an entry that is of the caller's variant, and that its source lets it have.
///
/// `validity` is what the purge log says. `counts_as_warmed` is asked only for a warm-up.
#[inline]
pub(crate) fn reuse<C>(
    entry: &Entry<C>,
    validity: Validity,
    counts_as_warmed: impl FnOnce() -> bool,
    Asker { needs, lifetimes, arrived_at, has_waited }: &Asker<'_>,
    now: Timestamp,
) -> Reuse {
    let life = &entry.meta.life;
    // Even an entry with no lifetime serves those who were waiting when it was asked for, or when it came.
    let was_fetched_for_it = *has_waited && *arrived_at <= life.requested_at && life.is_well_timed(now);
    let is_fresh = *arrived_at < life.fresh_until
        || was_fetched_for_it
        || (*has_waited && *arrived_at == life.fresh_until);
    let reuse = match validity {
        Validity::Purged | Validity::Void => return Reuse::Never,
        Validity::Unconfirmed => expiry::reuse_when_unconfirmed(life, lifetimes, now),
        Validity::SoftlyPurged { at } => {
            expiry::reuse_when_stale(life, lifetimes, at.min(life.fresh_until), now)
        }
        Validity::Current if is_fresh => Reuse::Fresh,
        Validity::Current => expiry::reuse_when_stale(life, lifetimes, life.fresh_until, now),
    };
    if (needs.reload && !was_fetched_for_it) || (needs.warm && !(reuse == Reuse::Fresh && counts_as_warmed()))
    {
        Reuse::AfterRevalidation
    } else if needs.proof && entry.local.log_lost().is_some() {
        reuse.min(expiry::reuse_when_unconfirmed(life, lifetimes, now))
    } else if reuse < Reuse::Fresh && entry.local.was_dropped() {
        // The store drops an entry when a refresh finds its page gone.
        reuse.min(Reuse::OnError)
    } else {
        reuse
    }
}

/// What a waiter does with the head of a fill whose body is still arriving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeadUse {
    Take,
    /// It waits for the end of the fill, or decides again after this long.
    Wait(Option<Duration>),
    /// The body is slow and of no use to it, so it starts another fill.
    GiveUp,
}

/// `reuse` is the head's for this waiter, and `lacks_length` says that the waiter needs a length that is unknown.
pub(crate) fn head_use(reuse: Reuse, lacks_length: bool, is_purged: bool, age: Duration) -> HeadUse {
    let patience = SLOW_BODY.checked_sub(age).filter(|left| !left.is_zero());
    match reuse {
        Reuse::Fresh if !lacks_length || patience.is_none() => HeadUse::Take,
        // After a hard purge, the fill ends by itself.
        _ if patience.is_some() || is_purged => HeadUse::Wait(patience),
        _ => HeadUse::GiveUp,
    }
}
