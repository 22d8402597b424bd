//! An `https` URL has two keys: a TLS proxy's visitors say `http` and `X-Forwarded-Proto`, while HTTP/2 with
//! TLS, and a client, say `https`. A warm-up cannot know which is in use, so it fills one and copies it.

use std::sync::Arc;

use http::request::Parts;
use http::uri::Scheme;

use super::key;
use super::nesting::Nesting;
use super::request::{CacheRequest, ResponseSource};
use crate::engine::{Caller, put_without_fill};
use crate::model::entry::{Entry, Metadata, Variant};
use crate::model::response::StoredResponse;
use crate::model::status::Kept;
use crate::release::share_listing;
use crate::store::Place;
use crate::warm::Warming;

pub(super) fn has_twin(request: &Parts) -> Option<Warming> {
    request.extensions.get().copied().filter(|_| key::full_uri(request).scheme() == Some(&Scheme::HTTPS))
}

/// Stores the entry under its URL as the warm-up wrote it, and lists both URLs for other releases. Returns `false` if
/// the store could not be told.
pub(crate) async fn store<S: ResponseSource>(caller: &Caller<S>, entry: &Entry<StoredResponse>) -> bool {
    let CacheRequest { route, head: request, .. } = caller.source.request();
    let releases = Nesting::releases(&route.policy, request);
    if !share_listing(caller.node(), &caller.key, &releases, &entry.meta).await {
        return false;
    }
    let Some(Warming { added_proto }) = has_twin(request) else { return true };
    let (mut key, vary) = (key::with_scheme(&caller.key, &Scheme::HTTPS, !added_proto), entry.meta.vary());
    key::vary_by(&mut key, &vary, request);
    let place = Place::of(&key);
    let meta = Metadata {
        key: place.key,
        variant: place.variant.map(|digest| Box::new(Variant { vary, digest })),
        ..entry.meta.clone()
    };
    let twin = Arc::new(Entry::filled(meta, entry.content.clone(), entry.local.born));
    // It is kept nowhere if a visitor has filled it since.
    put_without_fill(caller.node(), &key, &twin, S::class(&twin.content), caller.lifetimes()).await
        != Kept::OnThisNode
        && share_listing(caller.node(), &key, &releases, &twin.meta).await
}
