//! Groups (RFC 9875): tags that a write's answer purges within its own host.
//!
//! Each tag of a response is a group too, so its entry has one target for the tag, and one for the tag on its host.

use std::sync::Once;

use http::request::Parts;
use http::uri::Authority;
use http::{Extensions, HeaderMap};

use super::extensions::Purges;
use super::key;
use super::policy::Policy;
use super::rules::{groups, invalidation, provenance};
use crate::common::redact;
use crate::model::entry::Metadata;
use crate::model::ids::{Mark, Target};
use crate::purge::tags::{MAX_TAGS, Tags};
use crate::purge::targets::{Host, tag_target};
use crate::purge::warn_of_malformed;

/// The targets of a response's own tags, or `None` if it has too many or one may have been misread.
pub(super) fn tags_of(
    response: &http::response::Parts,
    request: &Parts,
    policy: &Policy,
) -> Option<Vec<Target>> {
    static WARNING: Once = Once::new();
    let joined = groups::joined(&response.headers);
    if joined.is_malformed {
        let path = redact::path(key::full_uri(request).path());
        WARNING.call_once(|| {
            tracing::warn!(
                path,
                "a response is not stored, since the quotes in its Cache-Groups do not pair up"
            )
        });
        return None;
    }
    let attached = response.extensions.get::<Tags>().into_iter().flat_map(Tags::iter);
    let named = policy.responses.tags(&response.headers).chain(joined.tags.iter().map(Vec::as_slice));
    let tags: Vec<Target> = named.chain(attached).take(MAX_TAGS + 1).map(tag_target).collect();
    (tags.len() <= MAX_TAGS).then_some(tags)
}

/// The targets by which a write reaches the request's entry, if that has these tags.
pub(super) fn targets(tags: &[Target], request: &Parts, policy: &Policy) -> Vec<Target> {
    if tags.is_empty() {
        return Vec::new();
    }
    let is_soft = policy.fill.lifetimes.strategy.is_warmed_only();
    let hosts = hosts(request, policy);
    hosts.iter().flat_map(|host| tags.iter().map(move |tag| host.group_target(*tag, is_soft))).collect()
}

/// The name that the request has here and, behind a proxy, the one that its visitor used.
fn hosts(request: &Parts, policy: &Policy) -> Vec<Host> {
    let uri = key::full_uri(request);
    let named = if policy.key.ignore_host { Vec::new() } else { invalidation::hosts(uri, &request.headers) };
    let public = named.get(invalidation::public_host_index(uri, &request.headers, &named));
    let mut hosts = [named.first(), public].map(|host| host.map_or(Host::ANY, Host::new)).to_vec();
    hosts.dedup();
    hosts
}

/// Gives an entry that was stored without targets for its groups those that it would get today.
pub(super) fn complete(meta: &mut Metadata, stored: &HeaderMap, request: &Parts, policy: &Policy) {
    let all = &mut meta.scope.targets;
    let lacks = |all: &[Target], tag| targets(&[tag], request, policy).iter().any(|it| !all.contains(it));
    let joined = groups::joined(stored);
    let named = || policy.responses.tags(stored).chain(joined.tags.iter().map(Vec::as_slice)).map(tag_target);
    let mut tags = Vec::new();
    // Formats 1 and 2 may have tags that no header shows, so any of their targets may be one.
    if provenance::basis(&meta.provenance).is_none() && lacks(all, meta.scope.written) {
        tags.extend(all.iter().chain([&meta.scope.written]));
    }
    if named().next().is_some_and(|first| lacks(all, first)) {
        tags.extend(named());
        all.extend(joined.tags.iter().map(|tag| tag_target(tag)));
    }
    if !tags.is_empty() {
        all.extend(targets(&tags, request, policy));
        all.sort_unstable_by_key(|target| target.0);
        all.dedup();
    }
}

/// What the answer to a write says is out of date.
#[derive(Default)]
pub(super) struct Announced {
    pub(super) marks: Vec<Mark>,
    /// How many purges the marks stand for.
    pub(super) purges: usize,
}

/// `host` is the name that the write's visitor used. For an answer that names nothing, it allocates nothing.
pub(super) fn announced(headers: &HeaderMap, extensions: &Extensions, host: Option<&Authority>) -> Announced {
    static WARNING: Once = Once::new();
    let mut announced = Announced::default();
    let mut changed = groups::invalidated(headers);
    if changed.is_malformed {
        WARNING.call_once(|| {
            tracing::warn!(
                "the quotes in a Cache-Group-Invalidation do not pair up, so each of its words is purged"
            )
        });
    }
    if let Some(attached) = extensions.get::<Purges>() {
        changed.tags.extend(attached.groups.iter().map(|name| groups::as_tag(name.as_bytes())));
        for purge in &attached.purges {
            match purge.marks() {
                Ok(marks) => {
                    announced.marks.extend(marks);
                    announced.purges += 1;
                }
                Err(error) => warn_of_malformed(&error),
            }
        }
    }
    if !changed.tags.is_empty() {
        announced.purges += changed.tags.len();
        for host in host.map(Host::new).into_iter().chain([Host::ANY]) {
            announced.marks.extend(marks_within(&host, &changed.tags));
        }
    }
    announced
}

fn marks_within(host: &Host, tags: &[Vec<u8>]) -> Vec<Mark> {
    if tags.len() > MAX_TAGS {
        return vec![Mark { target: host.target(), soft: false }];
    }
    let both = |tag| [false, true].map(|soft| Mark { target: host.group_target(tag, soft), soft });
    tags.iter().map(|tag| tag_target(tag)).flat_map(both).collect()
}
