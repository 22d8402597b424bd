//! A request that may use the cache, and whether a stored response is for it.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, StatusCode};

use super::nesting::Nesting;
use super::policy::{Policy, Route};
use super::rules::verdict::Basis;
use super::rules::{own_answer, provenance, selection, unmarked};
use super::vetting::{self, Term};
use super::{groups, key, old_entries, targets, user_extension};
use crate::engine::{self, Caller, Upstream};
use crate::model::entry::{Entry, Metadata};
use crate::model::ids::Digest;
use crate::model::response::StoredResponse;
use crate::release;
use crate::warm::Warming;

pub(crate) struct CacheRequest {
    pub(crate) route: Arc<Route>,
    pub(crate) head: Parts,
    pub(crate) profile: Profile,
}

/// A request extension on a POST or a QUERY that only reads.
#[derive(Clone, Copy)]
pub(super) struct BodyDigest(pub(super) Digest);

/// What matters about a request beyond its key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Profile {
    /// It has credentials that the key does not account for.
    pub(crate) credentials: bool,
    /// It has a credential that may cover its method, whether or not that keeps it from sharing.
    pub(crate) signed: bool,
    /// A partition gives it entries that nobody else gets.
    pub(crate) per_user: bool,
    pub(crate) conditional: bool,
    pub(crate) range: bool,
}

/// A source whose entries are HTTP responses. gRPC is one too.
pub(crate) trait ResponseSource: Upstream<Content = StoredResponse> {
    /// Otherwise only the trailers can tell whether a response may be shared.
    const IS_JUDGED_BY_HEAD: bool;

    fn request(&self) -> &CacheRequest;

    /// The status that a response stands for, as far as its head tells.
    fn meaning(head: &http::response::Parts) -> StatusCode;

    /// The same, once its trailers are known.
    fn final_meaning(status: StatusCode, _headers: &HeaderMap, _trailers: Option<&HeaderMap>) -> StatusCode {
        status
    }
}

/// Hands the request to the engine.
pub(super) async fn serve<S: ResponseSource>(caller: Box<Caller<S>>, origin: S::Origin) -> S::Answer {
    if caller.lifetimes().strategy.is_warmed_only() {
        let CacheRequest { route, head, .. } = caller.source.request();
        Box::pin(release::adopt_listing(&caller, &Nesting::releases(&route.policy, head))).await;
    }
    engine::serve(caller, origin).await
}

impl CacheRequest {
    /// Gives a stored entry the purge targets and the longest lifetime that it would get today.
    pub(crate) fn complete(&self, meta: &mut Metadata, stored: &StoredResponse) {
        meta.life = self.route.policy.capped(meta.life);
        // Such an entry may be of format 1, which had no host or URL to be purged by.
        if meta.provenance.bytes().is_empty() {
            targets::complete(&mut meta.scope, &self.head, &self.route.policy);
        }
        let tagging = self.route.policy.responses.tagging_headers(&stored.headers);
        groups::complete(meta, &tagging, &self.head, &self.route.policy);
    }

    /// A range can be cut only from a body of known length. The whole body answers `bytes=0-` just as well.
    pub(super) fn needs_length(&self) -> bool {
        self.profile.range && !selection::asks_for_all(&self.head.headers)
    }

    pub(crate) fn may_use(&self, entry: &Entry<StoredResponse>) -> bool {
        may_use(entry, &self.route.policy, &self.head, self.profile)
            && vetting::term(&self.route, &entry.meta, self.route.node.clock.now()) != Term::Over
    }
}

pub(super) fn may_use(
    entry: &Entry<StoredResponse>,
    policy: &Policy,
    request: &Parts,
    profile: Profile,
) -> bool {
    (entry.meta.public || (!profile.credentials && answers_headers(entry, policy, request)))
        && !vetting::is_refused(entry, policy, request)
}

/// Whether the entry's variant accounts for all that the request's headers may ask for.
fn answers_headers(entry: &Entry<StoredResponse>, policy: &Policy, request: &Parts) -> bool {
    let Entry { meta, content, .. } = entry;
    let is_warm_up = || request.extensions.get::<Warming>().is_some();
    let fits = || {
        let vary = meta.variant.as_ref().map_or(&[][..], |variant| &variant.vary);
        unmarked::fits(vary, request, &content.headers, Nesting::lifted(policy, request))
    };
    match provenance::basis(&meta.provenance) {
        None => old_entries::fits(entry, policy, request),
        Some(Basis::Stated) => true,
        Some(_) if provenance::is_from_warm_up(&meta.provenance) => !is_warm_up() || fits(),
        Some(_) => fits(),
    }
}

/// Whether it has a signature, in a header or in its query, so that it may reach the origin only as it came.
pub(super) fn is_signed(request: &Parts, profile: Profile) -> bool {
    profile.signed || key::full_uri(request).query().is_some_and(own_answer::is_presigned)
}

/// An unmarked response that a visitor fetched is only for requests like that visitor's.
pub(crate) fn is_for_all(meta: &Metadata) -> bool {
    meta.public
        || provenance::basis(&meta.provenance).is_none_or(|basis| basis == Basis::Stated)
        || provenance::is_from_warm_up(&meta.provenance)
}

/// Whether middleware has left a user in the request. A layer that partitions by user has its own word on that.
#[inline]
pub(super) fn has_user_extension(policy: &Policy, request: &Parts) -> bool {
    user_extension::is_in(&request.extensions) && {
        let outer = request.extensions.get::<Nesting>().into_iter().flat_map(Nesting::outer_policies);
        ![policy].into_iter().chain(outer).any(|policy| policy.key.has_user_partition())
    }
}
