//! The list of warmed keys, which tells "never warmed" from "lost".

use crate::model::entry::{Metadata, Scope};
use crate::model::ids::Digest;
use crate::model::strategy::Strategy;
use crate::purge::sync::PurgeLog;
use crate::store::{Listings, Warmed};

pub(crate) struct WarmedList<'a> {
    pub(crate) store: &'a dyn Listings,
    pub(crate) log: &'a PurgeLog,
}

impl WarmedList<'_> {
    /// Returns `false` if the entry should be listed and the store could not be told.
    pub(crate) async fn add(&self, meta: &Metadata) -> bool {
        !meta.warmed || self.store.list_warmed(&meta.key, meta.scope.encode()).await.is_ok()
    }

    /// Decides on a fill that is no warm-up. `None` refuses it; otherwise, whether its entry is warmed.
    pub(crate) async fn admit(
        &self,
        key: &Digest,
        strategy: Strategy,
        found: Option<&Metadata>,
    ) -> Option<bool> {
        let is_purged =
            match found.filter(|meta| meta.warmed).map(|meta| self.log.mirror.has_purged(&meta.scope)) {
                Some(false) => return Some(true),
                _ if !strategy.is_warmed_only() => return Some(false),
                purged => purged.is_some(),
            };
        // A purged entry is not the last word: its URL may have been warmed again, in another variant.
        let listing = match self.store.find_warmed(key).await {
            Ok(Warmed::Never) => return None,
            Ok(Warmed::Listed(listing)) => Scope::decode(listing),
            Ok(Warmed::Unknown) => return (!is_purged).then_some(false),
            // Only a purge that is still to be sent is sure to outrank a warm-up on another node.
            Err(_) => {
                let stays_purged =
                    is_purged && found.is_some_and(|meta| self.log.mirror.will_purge(&meta.scope));
                return (!stays_purged).then_some(false);
            }
        };
        if let Some(scope) = &listing {
            self.log.read_unseen(scope, scope.stamp).await;
        }
        (!listing.map_or(is_purged, |scope| self.log.mirror.has_purged(&scope))).then_some(true)
    }
}
