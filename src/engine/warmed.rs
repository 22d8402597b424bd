//! The list of warmed URLs, which tells "never warmed" from "lost".

use std::sync::Arc;

use super::twin;
use super::visit::Visit;
use crate::model::entry::{Entry, Scope};
use crate::purge::mirror::Cached;
use crate::store::Warmed;

/// Returns `false` if the entry should be listed and the store could not be told.
pub(super) async fn list(visit: &Visit, entry: &Entry) -> bool {
    let is_listed =
        !entry.warmed || visit.node().store.list_warmed(&entry.url, entry.scope.encode()).await.is_ok();
    is_listed && Box::pin(twin::store(visit, entry)).await
}

/// Whether a fill's entry is to count as warmed, and the entry that this was judged by.
pub(super) struct Warmth {
    pub(super) is_warmed: bool,
    pub(super) found: Option<Arc<Cached>>,
}

impl Warmth {
    /// Decides again just before the fetch, or a purge during the wait for the lease would leave a
    /// warmed entry that is newer than the purge.
    pub(super) async fn confirm(self, visit: &Visit) -> Option<bool> {
        if self.is_warmed { admit(visit, self.found.as_deref()).await } else { Some(false) }
    }
}

/// Whether `warmed_only` refuses a request that goes alone, with no lookup.
pub(super) async fn is_closed(visit: &Visit) -> bool {
    visit.policy().lifetimes.strategy.is_warmed_only()
        && admit(visit, visit.node().near.get(&visit.key).as_deref()).await.is_none()
}

/// Decides on a fill. `None` refuses it under `warmed_only`; otherwise, whether its entry is warmed.
pub(super) async fn admit(visit: &Visit, found: Option<&Cached>) -> Option<bool> {
    let (node, strategy) = (visit.node(), visit.policy().lifetimes.strategy);
    if visit.ask.warm {
        return Some(strategy.is_logical());
    }
    let warmed = found.map(|found| &found.entry).filter(|entry| entry.warmed);
    let is_purged = match warmed.map(|entry| node.log.mirror.has_purged(&entry.scope)) {
        Some(false) => return Some(true),
        _ if !strategy.is_warmed_only() => return Some(false),
        purged => purged.is_some(),
    };
    // A purged entry is not the last word: its URL may have been warmed again, in another variant.
    let listing = match node.store.find_warmed(&visit.place.url).await {
        Ok(Warmed::Never) => return None,
        Ok(Warmed::Listed(listing)) => Scope::decode(listing),
        Ok(Warmed::Unknown) => return (!is_purged).then_some(false),
        // Only a purge that is still to be sent is sure to outrank a warm-up on another node.
        Err(_) => return (!is_purged || node.log.mirror.unsent() == 0).then_some(false),
    };
    (!listing.map_or(is_purged, |scope| node.log.mirror.has_purged(&scope))).then_some(true)
}
