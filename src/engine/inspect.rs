//! Reads all that the fleet has for a key, and changes nothing.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::node::Node;
use crate::model::codec::{Content, Record};
use crate::model::entry::{Entry, Scope};
use crate::model::ids::Digest;
use crate::model::key::Key;
use crate::store::{MAX_VARIANTS, Place, StoreResult};

impl Node {
    /// The entry of each variant in the store. `complete` is as for a source.
    pub(crate) async fn stored<C: Content>(
        self: &Arc<Self>,
        key: &Key,
        complete: impl Fn(&mut Scope),
    ) -> StoreResult<Vec<Arc<Entry<C>>>> {
        self.start();
        let key = Digest::of(key.base());
        let (variants, ()) = tokio::try_join!(self.store.variants(&key), self.log.confirm())?;
        let places: Vec<_> = variants
            .into_iter()
            .take(MAX_VARIANTS)
            .map(Some)
            .chain([None])
            .map(|variant| Place { key, variant })
            .collect();
        let mut entries = Vec::new();
        for record in
            try_join_all(places.iter().map(|place| self.store.read(place))).await?.into_iter().flatten()
        {
            let Some(Record::<C>::Entry(mut meta, content)) = Record::decode(record) else { continue };
            complete(&mut meta.scope);
            let entry = Arc::new(Entry::from_store(meta, content));
            self.log.catch_up_for(&entry).await;
            entries.push(entry);
        }
        Ok(entries)
    }
}
