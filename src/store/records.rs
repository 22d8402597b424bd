//! Entries and indexes, by the place where they lie.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use crate::error::StoreResult;
use crate::model::entry::Metadata;
use crate::model::ids::Digest;
use crate::model::key::Key;

/// The leading bytes that tell one record from another. The fifth to the twelfth are its time: when its
/// fetch began, in big-endian microseconds on the store's clock.
pub(crate) const RECORD_ID_LEN: usize = 20;

/// Variants kept for one URL. A further one replaces another, chosen at random.
pub(crate) const MAX_VARIANTS: usize = 64;

#[async_trait]
pub(crate) trait Records: Send + Sync {
    /// Reads exactly that place. Anything unreadable counts as absent.
    async fn read(&self, place: &Place) -> StoreResult<Option<Bytes>>;

    /// The record at that place, if the store has it in this process's memory. It leaves the counting of those bytes to
    /// whoever holds the result.
    fn lend(&self, _place: &Place) -> Option<Bytes> {
        None
    }

    /// The variants that a URL has records of.
    async fn variants(&self, url: &Digest) -> StoreResult<Vec<Digest>>;

    /// Counts as a use of that place, and says whether it has a record.
    async fn touch(&self, place: &Place) -> StoreResult<bool>;

    /// Stores the record, unless its place has one that was fetched later. It is safe to send twice.
    async fn put_if_newer(&self, put: &Put) -> StoreResult<bool>;

    /// Deletes the record at that place, if it is that of the entry with this id.
    async fn remove(&self, place: &Place, id: Uuid) -> StoreResult<()>;
}

/// Where a record lives. A URL's main place holds its entry, or else the headers that it varies by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub(crate) key: Digest,
    pub(crate) variant: Option<Digest>,
}

impl Place {
    pub(crate) fn of_entry(meta: &Metadata) -> Self {
        Self { key: meta.key, variant: meta.variant_digest() }
    }

    pub(crate) fn of(key: &Key) -> Self {
        Self { key: Digest::of(key.base()), variant: key.variant_digest() }
    }
}

#[derive(Debug)]
pub(crate) struct Put {
    /// At a URL's main place, the record replaces all its variants too.
    pub(crate) place: Place,
    pub(crate) record: Bytes,
    /// For a variant, what goes to the URL's main place.
    pub(crate) index: Bytes,
    /// `None` is without end. A URL's variants stay together, for as long as the longest.
    pub(crate) keep_for: Option<Duration>,
}
