//! Deletes warmed entries once they are purged, since they have no TTL to do it for them.

use std::time::Duration;

use tokio::time::sleep;

use crate::model::entry::Scope;
use crate::purge::sync::PurgeLog;
use crate::store::{Store, StoreResult};

/// A sweep reads the whole list of warmed URLs, so heavy writes must not keep it running.
const PAUSE: Duration = Duration::from_secs(30);

pub(crate) async fn after_purges(store: &dyn Store, log: &PurgeLog) {
    loop {
        log.purged_hard.notified().await;
        if let Err(error) = sweep(store, log).await {
            tracing::debug!(%error, "the sweep of purged entries will be tried again");
            log.purged_hard.notify_one();
        }
        sleep(PAUSE).await;
    }
}

async fn sweep(store: &dyn Store, log: &PurgeLog) -> StoreResult<()> {
    let mut cursor = 0;
    loop {
        let (next, page) = store.page_warmed(cursor).await?;
        for (url, listing) in page {
            if Scope::decode(listing.clone()).is_some_and(|scope| log.mirror.has_purged(&scope)) {
                store.drop_warmed(&url, listing).await?;
            }
        }
        if next == 0 {
            return Ok(());
        }
        cursor = next;
    }
}
