//! Puts and purges of single values.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::ValueCache;
use super::error::PutError;
use super::source::NewEntry;
use crate::engine::put_without_fill;
use crate::error::{PurgeError, StoreError};
use crate::model::expiry::Class;
use crate::model::ids::{Digest, Mark};
use crate::model::status::Kept;
use crate::purge::Purge;
use crate::purge::inherit::Inherited;
use crate::release;

/// A put that comes this soon after another write of its key may hold the older of the two values.
const TOO_CLOSE_TO_ORDER: Duration = Duration::from_secs(2);

/// How long such a put's value lives before a load settles it.
const CONTESTED_TTL: Duration = Duration::from_secs(1);

/// # Writes
impl<K, V> ValueCache<K, V>
where
    K: Serialize + Clone + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    /// Replaces the key's value on every node, and purges the pages and values that were made from it.
    /// A load that is under way cannot undo it.
    ///
    /// Two writers may put their values in another order than they committed them. So a value that is put within
    /// 2 s of another put or purge of its key lives for 1 s, and is then loaded. After a write to a database,
    /// [`purge`](Self::purge) is safer, since it needs no order.
    ///
    /// # Errors
    ///
    /// If the key or the value cannot be stored, or if Redis cannot be told.
    pub async fn put<Q>(&self, key: &Q, value: V) -> Result<(), PutError>
    where
        Q: Serialize + ToOwned<Owned = K> + ?Sized,
    {
        let node = &self.0.node;
        let lifetimes = &self.0.policy.lifetimes;
        let id = &key.to_owned();
        let key = self.0.key(id).map_err(PutError::Invalid)?;
        if node.is_disabled() {
            return Ok(());
        }
        let target = self.0.target(&key);
        let purged = node.purge_for_put(Mark { target, soft: false }).await;
        let mut start = node.start_fetch();
        // Its own place in the log, so that of two puts at once the later outranks the earlier on every node.
        if let Ok(synced) = purged {
            (start.known_purges.stamp, start.at) = (synced.stamp, synced.at);
        }
        let NewEntry { mut entry, has_ttl } = self.0.entry(
            id,
            Digest::of(key.base()),
            target,
            Some(Arc::new(value)),
            start,
            &Inherited::default(),
        );
        if let Err(cause) = &entry.content.size {
            return Err(PutError::Invalid(cause.to_string()));
        }
        if !has_ttl {
            return purged.map(drop).map_err(PutError::Unconfirmed);
        }
        let life = &mut entry.meta.life;
        if life.received_at < node.log.mirror.purged_before(entry.meta.scope.written) + TOO_CLOSE_TO_ORDER {
            life.fresh_until = life.fresh_until.min(life.received_at + CONTESTED_TTL);
            life.strict = true;
        }
        entry.meta.warmed = lifetimes.strategy.is_warmed_only();
        let is_listed = release::share_listing(node, &key, self.0.release.as_slice(), &entry.meta).await;
        let kept = put_without_fill(node, &key, &Arc::new(entry), Class::Found, lifetimes).await;
        match purged {
            Ok(_) if kept == Kept::OnThisNode || !is_listed => {
                Err(PutError::Unconfirmed(StoreError::new("the store did not take it")))
            }
            purged => purged.map(drop).map_err(PutError::Unconfirmed),
        }
    }

    /// Removes the key's value from every node, with the pages and values that were made from it.
    /// A load that is under way cannot undo it.
    ///
    /// # Errors
    ///
    /// As for [`Cache::purge`](crate::Cache::purge).
    pub async fn purge<Q>(&self, key: &Q) -> Result<(), PurgeError>
    where
        Q: Serialize + ToOwned<Owned = K> + ?Sized,
    {
        let key = self.0.key(key).map_err(PurgeError::Invalid)?;
        let mark = Mark { target: self.0.target(&key), soft: false };
        self.0.node.purge(&[mark]).await.map_err(PurgeError::Unconfirmed)
    }

    /// The same purge, for [`Cache::writing`](crate::Cache::writing) or [`Cache::purge_many`](crate::Cache::purge_many).
    pub fn purge_for<Q>(&self, key: &Q) -> Purge
    where
        Q: Serialize + ToOwned<Owned = K> + ?Sized,
    {
        Purge::value(self.0.key(key).map(|key| self.0.target(&key)))
    }
}
