//! Which paths a write makes out of date (RFC 9111 4.4).

use http::header::{CONTENT_LOCATION, HOST, HeaderMap, HeaderValue, LOCATION};
use http::uri::{Authority, PathAndQuery};
use http::{StatusCode, Uri};
use url::{Position, Url};

use super::forwarded::{self, Claim};
use crate::common::header_names::FORWARDED_HOST;
use crate::common::lists;

/// Proxies in a row add a name each.
const MAX_HOSTS: usize = 8;

/// The names that a request's site goes by, here and in front of any proxy.
pub(crate) fn hosts(uri: &Uri, request: &HeaderMap) -> Vec<Authority> {
    let claimed = forwarded::claims(request)
        .filter_map(|claim| if let Claim::Host(host) = claim { Some(host) } else { None });
    let named = lists::list(request, HOST).chain(lists::list(request, &FORWARDED_HOST)).chain(claimed);
    uri.authority()
        .cloned()
        .into_iter()
        .chain(named.filter_map(|host| host.try_into().ok()))
        .take(MAX_HOSTS)
        .collect()
}

/// The path and query to purge after an unsafe request: its own, and those that the response names on the same host.
pub(crate) fn changed_targets(
    uri: &Uri,
    hosts: &[Authority],
    status: StatusCode,
    response: &HeaderMap,
) -> Vec<String> {
    if !status.is_success() && !status.is_redirection() {
        return Vec::new();
    }
    let own = uri.path_and_query().map_or("/", PathAndQuery::as_str);
    let mut targets = vec![own.to_owned()];
    for reference in [LOCATION, CONTENT_LOCATION].iter().filter_map(|name| response.get(name)) {
        // Without a host, only relative references can be ours.
        let mut hosts = hosts.iter().map(Authority::as_str).chain(["unknown.invalid"]);
        targets.extend(hosts.find_map(|host| resolve(own, host, reference)));
    }
    targets
}

/// The path and query of a reference, unless it leads to another site.
fn resolve(own: &str, host: &str, reference: &HeaderValue) -> Option<String> {
    let base = Url::parse(&format!("http://{host}{own}")).ok()?;
    let target = base.join(str::from_utf8(reference.as_bytes()).ok()?).ok()?;
    (matches!(target.scheme(), "http" | "https") && site(&target) == site(&base))
        .then(|| target[Position::BeforePath..Position::AfterQuery].into())
}

/// An origin without its scheme or either default port, as TLS may end in front of the cache.
fn site(url: &Url) -> (Option<&str>, Option<u16>) {
    (url.host_str(), url.port().filter(|port| !matches!(port, 80 | 443)))
}
