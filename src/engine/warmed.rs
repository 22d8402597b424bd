//! The list of warmed URLs, which tells "never warmed" from "lost".

use super::visit::Visit;
use crate::entry::{Entry, Scope};
use crate::mirror::Cached;
use crate::store::Warmed;

/// Returns `false` if the entry should be listed and the store could not be told.
pub(super) async fn list(visit: &Visit, entry: &Entry) -> bool {
    !entry.warmed || visit.node().store.list_warmed(&entry.url, entry.scope.encode()).await.is_ok()
}

/// Decides on a fill. `None` refuses it under `warmed_only`; otherwise, whether its entry is warmed.
pub(super) async fn admit(visit: &Visit, found: Option<&Cached>) -> Option<bool> {
    let (node, strategy) = (visit.node(), visit.policy().lifetimes.strategy);
    if visit.ask.warm {
        return Some(strategy.is_logical());
    }
    let warmed = found.map(|found| &found.entry).filter(|entry| entry.warmed);
    match warmed.map(|entry| node.log.mirror.has_purged(&entry.scope)) {
        Some(false) => Some(true),
        _ if !strategy.is_warmed_only() => Some(false),
        Some(true) => None,
        None => match node.store.find_warmed(&visit.place.url).await {
            Ok(Warmed::Never) => None,
            Ok(Warmed::Listed(listing)) => match Scope::decode(listing) {
                Some(scope) if node.log.mirror.has_purged(&scope) => None,
                _ => Some(true),
            },
            Ok(Warmed::Unknown) | Err(_) => Some(false),
        },
    }
}
