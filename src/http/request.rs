//! A request that may use the cache, and whether a stored response is for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::request::Parts;
use http::{HeaderName, StatusCode};

use super::nesting::Nesting;
use super::policy::{Policy, Route};
use super::rules::cookies;
use super::rules::provenance::{self, Allowance};
use crate::engine::Source;
use crate::model::entry::{Entry, Metadata};
use crate::model::ids::Digest;
use crate::model::response::StoredResponse;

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
pub(crate) trait ResponseSource: Source<Content = StoredResponse> {
    /// Otherwise only the trailers can tell whether a response may be shared.
    const IS_JUDGED_BY_HEAD: bool;

    fn request(&self) -> &CacheRequest;

    /// The status that a response stands for, as far as its head tells.
    fn meaning(head: &http::response::Parts) -> StatusCode;
}

impl CacheRequest {
    pub(crate) fn may_use(&self, entry: &Entry<StoredResponse>) -> bool {
        may_use(entry, &self.route.policy, &self.head, self.profile)
    }
}

pub(super) fn may_use(
    entry: &Entry<StoredResponse>,
    policy: &Policy,
    request: &Parts,
    profile: Profile,
) -> bool {
    (entry.meta.public || !profile.credentials) && !was_shared_laxly(entry, policy, request)
}

/// Whether the entry was stored under settings that shared more than these do.
fn was_shared_laxly(entry: &Entry<StoredResponse>, policy: &Policy, request: &Parts) -> bool {
    let Metadata { provenance, public, .. } = &entry.meta;
    let heeds_credentials = !(*public || policy.ignore_credentials);
    if heeds_credentials
        && request.extensions.get::<Nesting>().is_some_and(|it| it.finds_credentials_in(provenance))
    {
        return true;
    }
    if entry.local.vetted_by.load(Relaxed) == policy.id {
        return false;
    }
    let was_lax = provenance::allowances(provenance)
        .any(|it| (heeds_credentials && it.is_credential(&policy.credentials)) || !is_allowed(it, policy));
    if !was_lax {
        entry.local.vetted_by.store(policy.id, Relaxed);
    }
    was_lax
}

/// Credentials apart, whether this policy would have let it pass too.
fn is_allowed(allowance: Allowance<'_>, policy: &Policy) -> bool {
    let rules = &policy.responses;
    let is = |listed: &HeaderName, name: &[u8]| listed.as_str().as_bytes() == name;
    let is_heeded = |name| {
        [&policy.bypass_cookies, &policy.key.cookies].iter().any(|it| cookies::may_be_one_of(it, name))
    };
    match allowance {
        Allowance::Header(_) => true,
        Allowance::Cookie(name) => policy.keeps_cookie(name) && !is_heeded(name),
        Allowance::InnerCookie(name) => !is_heeded(name),
        Allowance::Parameter(name) => !policy.key.query.keeps_name(name),
        Allowance::Stripped(name) => rules.stripped.iter().any(|listed| is(listed, name)),
        Allowance::IgnoredVary(name) => rules.ignored_vary.iter().any(|listed| is(listed, name)),
        Allowance::LifetimeHeader(name) => {
            rules.lifetime_headers.iter().any(|header| is(&header.name(), name))
        }
    }
}
