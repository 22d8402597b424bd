//! The list of warmed URLs.

use async_trait::async_trait;
use bytes::Bytes;

use crate::error::StoreResult;
use crate::model::ids::Digest;

/// About how many listings one page of the warmed list holds.
pub(super) const WARMED_PAGE: usize = 500;

#[async_trait]
pub(crate) trait Listings: Send + Sync {
    /// Lists a URL as warmed, and declares the list whole again if it was lost. A listing with a later stamp
    /// of the same epoch stays, or a warm-up that a `put` has overtaken would unlist that value.
    async fn list_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()>;

    async fn find_warmed(&self, url: &Digest) -> StoreResult<Warmed>;

    /// Reads a page of the list. The first cursor is 0, and so is the one after the last page.
    async fn page_warmed(&self, cursor: u64) -> StoreResult<(u64, Vec<(Digest, Bytes)>)>;

    /// If the URL is still listed with these bytes, unlists it and deletes all its records.
    /// Records that expire stay, since they were filled after the warmed ones were purged.
    async fn drop_warmed(&self, url: &Digest, listing: Bytes) -> StoreResult<()>;
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Warmed {
    Listed(Bytes),
    Never,
    /// There was a list, and the store has lost it.
    Unknown,
}
