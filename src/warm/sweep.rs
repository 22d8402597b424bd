//! Deletes warmed entries once they are purged, since they have no TTL to do it for them.

use std::time::Duration;

use tokio::time::sleep;

use crate::body::Bodies;
use crate::model::chunk::Chunks;
use crate::model::codec::{Content, Record};
use crate::model::entry::Scope;
use crate::model::ids::Digest;
use crate::model::response::StoredResponse;
use crate::purge::sync::PurgeLog;
use crate::store::{Place, Store, StoreResult};

/// A sweep reads the whole list of warmed URLs, so heavy writes must not keep it running.
const PAUSE: Duration = Duration::from_secs(30);

pub(crate) async fn after_purges(store: &dyn Store, log: &PurgeLog, bodies: &Bodies) {
    loop {
        log.purged_hard.notified().await;
        if let Err(error) = sweep(store, log, bodies).await {
            tracing::debug!(%error, "the sweep of purged entries will be tried again");
            log.purged_hard.notify_one();
        }
        sleep(PAUSE).await;
    }
}

async fn sweep(store: &dyn Store, log: &PurgeLog, bodies: &Bodies) -> StoreResult<()> {
    let mut cursor = 0;
    loop {
        let (next, page) = store.page_warmed(cursor).await?;
        for (url, listing) in page {
            let Some(scope) = Scope::decode(listing.clone()) else { continue };
            log.read_unseen(&scope, scope.stamp).await;
            if log.mirror.has_purged(&scope) {
                let chunks = chunks_to_retire(store, log, url).await?;
                store.drop_warmed(&url, listing).await?;
                if let Some(chunks) = chunks {
                    bodies.chunks.retire(&chunks).await;
                }
            }
        }
        if next == 0 {
            return Ok(());
        }
        cursor = next;
    }
}

/// Those of its variants, and of a large value, are left to expire.
async fn chunks_to_retire(store: &dyn Store, log: &PurgeLog, key: Digest) -> StoreResult<Option<Chunks>> {
    Ok(match store.read(&Place { key, variant: None }).await?.and_then(Record::<StoredResponse>::decode) {
        Some(Record::Entry(meta, response)) if log.mirror.has_purged(&meta.scope) => {
            response.chunks().cloned()
        }
        _ => None,
    })
}
