//! A page or a value that was made from cached values takes on their purge targets, and expires with them.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::model::entry::Life;
use crate::model::ids::Target;
use crate::model::time::Timestamp;

/// With more, an entry is not stored, since a dropped target would dodge its purge.
pub(crate) const MAX_INHERITED: usize = 16_384;

tokio::task_local! {
    static INHERITED: RefCell<Inherited>;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Inherited {
    targets: BTreeSet<u64>,
    /// When the first of the values expires.
    pub(crate) fresh_until: Option<Timestamp>,
}

/// Runs a load, and returns what the values that it used hand down.
pub(crate) async fn collect<T>(load: impl Future<Output = T>) -> (T, Inherited) {
    INHERITED.scope(RefCell::default(), async { (load.await, INHERITED.with(RefCell::take)) }).await
}

/// Whether this task is running a load.
#[cfg(feature = "values")]
pub(crate) fn is_collecting() -> bool {
    INHERITED.try_with(|_| ()).is_ok()
}

/// Tells the load that this task is running, if there is one, of a value that it has used.
#[cfg(feature = "values")]
pub(crate) fn hand_down(targets: impl Iterator<Item = Target>, fresh_until: Option<Timestamp>) {
    let _ = INHERITED.try_with(|inherited| {
        let mut inherited = inherited.borrow_mut();
        inherited.fresh_until = inherited.fresh_until.into_iter().chain(fresh_until).min();
        for target in targets {
            if inherited.is_too_large() {
                break;
            }
            inherited.targets.insert(target.0);
        }
    });
}

impl Inherited {
    pub(crate) fn is_too_large(&self) -> bool {
        self.targets.len() > MAX_INHERITED
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = Target> {
        self.targets.iter().copied().map(Target)
    }

    /// What was made from a stale value expires as it arrives. Its waiters still get it.
    pub(crate) fn shorten(&self, life: &mut Life) {
        if let Some(fresh_until) = self.fresh_until {
            life.fresh_until = life.fresh_until.min(fresh_until.max(life.received_at));
        }
    }

    /// Whether an entry may carry this many targets, its own included. Each 304 may add some.
    pub(crate) fn has_room_for(targets: usize) -> bool {
        targets <= 2 * MAX_INHERITED
    }
}
