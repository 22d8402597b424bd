//! Releases of an app, which share purges and the list of warmed keys, but no entries.
//!
//! A release is the last field of a key, so all that goes by a key is apart: entries, leases, notes, marks and slices.
//! Purge targets are made without it.

use crate::engine::{Caller, Node, Source};
use crate::model::entry::Metadata;
use crate::model::ids::{Digest, Target};
use crate::model::key::{Field, Key};
use crate::purge::targets::tag_target;
use crate::store::Warmed;

/// A partition of any other kind is empty, or starts with 0 or 1.
const PARTITION_KIND: u8 = 2;

/// A label, a length, the kind and the target.
const FIELD_LEN: usize = 1 + 4 + 1 + 8;

/// It is known by the target of its tag, so a long name does not make keys longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Release(Target);

impl Release {
    /// A blank name, as from a variable that was never set, is no release.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let name = name.trim().replace(' ', "%20").replace(',', "%2C");
        if name.is_empty() {
            tracing::warn!("a release has no name, so its entries are shared with others that have none");
            return None;
        }
        Some(Self(tag_target(format!("release:{name}").as_bytes())))
    }

    /// Each of its entries has this tag, since a warmed one would otherwise outlast the release for ever.
    pub(crate) fn tag(self) -> Target {
        self.0
    }

    /// Only another release may follow it in the key's base.
    #[inline]
    pub(crate) fn add_to(self, key: &mut Key) {
        let [a, b, c, d, e, f, g, h] = self.0.0.to_be_bytes();
        key.put(Field::Partition, &[PARTITION_KIND, a, b, c, d, e, f, g, h]);
    }
}

/// The base of a key that ends in these releases, as it would be with none.
pub(crate) fn common_key<'a>(key: &'a Key, releases: &[Release]) -> &'a [u8] {
    let base = key.base();
    base.get(..base.len().saturating_sub(releases.len() * FIELD_LEN)).unwrap_or(base)
}

/// Lists a warmed entry's key for the other releases too. Returns `false` if the store could not be told.
pub(crate) async fn share_listing(node: &Node, key: &Key, releases: &[Release], meta: &Metadata) -> bool {
    if releases.is_empty() || !meta.warmed {
        return true;
    }
    let mut common = Metadata { key: Digest::of(common_key(key, releases)), ..meta.clone() };
    common.scope.targets.retain(|target| releases.iter().all(|release| release.tag() != *target));
    node.warmed_list().add(&common).await
}

/// Under `warmed_only`, lists the caller's key for its own release if another has warmed it. Its entry then counts as
/// lost and is filled, so a deploy takes nothing off sale.
pub(crate) async fn adopt_listing<S: Source>(caller: &Caller<S>, releases: &[Release]) {
    let node = caller.node();
    let strategy = caller.lifetimes().strategy;
    if releases.is_empty() || !strategy.is_warmed_only() || caller.needs.warm {
        return;
    }
    let nearby = node.near.get::<S::Content>(&caller.key);
    if nearby.is_some_and(|entry| !node.log.mirror.has_purged(&entry.meta.scope)) {
        return;
    }
    let own = &caller.place.key;
    let common = Digest::of(common_key(&caller.key, releases));
    if let Ok(Warmed::Listed(listing)) = node.store.find_warmed(&common).await
        && node.warmed_list().admit(own, strategy, None).await.is_none()
    {
        // After a failure the key is refused this once, or filled as usual if the store stays in trouble.
        let _ = node.store.list_warmed(own, listing).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_field_is_as_the_stored_format_says() {
        let release = Release::named(" 1.4, beta ").unwrap();
        let mut key = Key::default();
        key.put(Field::Path, b"/");
        release.add_to(&mut key);
        key.end_base();
        let path = [5, 0, 0, 0, 1, b'/'];
        let target = blake3::hash(b"trelease:1.4%2C%20beta");
        assert_eq!(key.bytes(), [&path[..], &[7, 0, 0, 0, 9, 2], &target.as_bytes()[..8]].concat());
        assert_eq!(common_key(&key, &[release]), path);
    }
}
