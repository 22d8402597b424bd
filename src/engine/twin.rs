//! An `https` URL has two keys: a TLS proxy's visitors say `http` and `X-Forwarded-Proto`, while HTTP/2 with
//! TLS, and a client, say `https`. A warm-up cannot know which is in use, so it fills one and copies it.

use std::sync::Arc;

use http::request::Parts;
use http::uri::Scheme;
use uuid::Uuid;

use super::lease::{self, Finished};
use super::visit::{Visit, Warming};
use super::{lookup, settle};
use crate::http::key;
use crate::http::rules::verdict::Class;
use crate::model::entry::{Entry, Variant};
use crate::model::ids::Digest;
use crate::store::{Ending, Lease, Place};

pub(super) fn has_twin(request: &Parts) -> Option<Warming> {
    request.extensions.get().copied().filter(|_| key::full_uri(request).scheme() == Some(&Scheme::HTTPS))
}

/// Stores the entry under its URL as the warm-up wrote it. Returns `false` if the store could not be told.
pub(super) async fn store(visit: &Visit, entry: &Entry) -> bool {
    let Some(Warming { added_proto }) = has_twin(&visit.head) else { return true };
    let (node, mut key) = (visit.node(), visit.key.clone());
    key.change_scheme(&Scheme::HTTPS, !added_proto);
    let vary = entry.variant.as_ref().map(|variant| Arc::clone(&variant.vary)).unwrap_or_default();
    key.vary_by(&vary, &visit.head);
    let place = Place { url: Digest::of(key.url_bytes()), variant: key.variant_digest() };
    let twin = Entry {
        url: place.url,
        variant: place.variant.map(|digest| Variant { vary, digest }),
        ..entry.clone()
    };
    if twin.warmed && node.store.list_warmed(&twin.url, twin.scope.encode()).await.is_err() {
        return false;
    }

    let Ok(record) = lookup::read(node, place).await else { return false };
    let lease = Lease {
        place,
        name: place.variant.unwrap_or(place.url),
        token: Uuid::new_v4(),
        length: node.limits.lease,
    };
    let record_id = record.as_ref().map(lookup::id_of).unwrap_or_default();
    // Otherwise a visitor is filling it.
    let Some(turn) = lease::claim_at_once(node, lease, record_id).await else { return true };
    let change = settle::put(visit, &twin, Class::of(visit.meaning(&twin)));
    let finished = turn.finish(|| Ending { change, ..Ending::default() }).await;
    node.near.remove(&key);
    !matches!(finished, Finished::Locally)
}
