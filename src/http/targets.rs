//! The purge targets that name a request's host and URL.

use http::HeaderName;
use http::request::Parts;

use super::key;
use super::nesting::Nesting;
use super::policy::Policy;
use super::rules::invalidation;
use crate::model::entry::Scope;
use crate::model::ids::Target;
use crate::model::key::Key;
use crate::purge::targets::{self, Host};
use crate::release::Release;

/// All that reach the request's entry, apart from its tags.
pub(super) fn of_request(request: &Parts, policy: &Policy) -> Vec<Target> {
    let mut all = targets::targets_of_path(key::full_uri(request).path());
    add_site(&mut all, &hosts(request, policy), request, policy);
    all.extend(Nesting::releases(policy, request).into_iter().map(Release::tag));
    all
}

/// An entry of format 1 has no host or URL to be purged by. Its key shows them to be this request's.
pub(crate) fn complete(scope: &mut Scope, request: &Parts, policy: &Policy) {
    let hosts = hosts(request, policy);
    if hosts.first().is_some_and(|host| !scope.targets.contains(&host.target())) {
        add_site(&mut scope.targets, &hosts, request, policy);
    }
}

fn add_site(all: &mut Vec<Target>, hosts: &[Host], request: &Parts, policy: &Policy) {
    let (uri, partition) = (key::full_uri(request), partition(request, policy));
    let query = targets::query_digest(policy.keyed_query(uri.query().unwrap_or_default()).into_iter());
    for host in hosts {
        all.extend([host.target(), host.url_target(uri.path(), query, &[])]);
        if !partition.bytes().is_empty() {
            all.push(host.url_target(uri.path(), query, partition.bytes()));
        }
    }
}

/// It has at least one. The last is the name that the visitor used.
pub(super) fn hosts(request: &Parts, policy: &Policy) -> Vec<Host> {
    let named =
        (!policy.key.ignore_host).then(|| invalidation::hosts(key::full_uri(request), &request.headers));
    match named.filter(|named| !named.is_empty()) {
        Some(named) => named.iter().map(Host::new).collect(),
        None => vec![Host::ANY],
    }
}

/// The fields of the key that this layer's partitions write, and those of the layers outside it.
pub(super) fn partition(request: &Parts, policy: &Policy) -> Key {
    let mut fields = Key::default();
    key::partition(&mut fields, request, &policy.key);
    request.extensions.get::<Nesting>().map(|nesting| nesting.partition(&mut fields));
    fields
}

/// The names of the headers in those fields, with commas between them. The key has only their values.
pub(super) fn partition_names(request: &Parts, policy: &Policy) -> String {
    let outer = request.extensions.get::<Nesting>().into_iter().flat_map(Nesting::outer_policies);
    let names = [policy].into_iter().chain(outer).flat_map(|policy| &policy.credentials.keyed_headers);
    names.map(HeaderName::as_str).collect::<Vec<_>>().join(",")
}
