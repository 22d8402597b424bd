//! Which paths a write makes out of date (RFC 9111 4.4).

use http::header::{CONTENT_LOCATION, HOST, HeaderMap, HeaderValue, LOCATION};
use http::uri::{Authority, PathAndQuery};
use http::{Method, StatusCode, Uri};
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

/// Which of a request's `hosts` its visitor used: the first that a proxy has forwarded, or else its own. Behind a proxy,
/// its own may be the same for every tenant.
pub(crate) fn public_host_index(uri: &Uri, request: &HeaderMap, hosts: &[Authority]) -> usize {
    let own = usize::from(uri.authority().is_some()) + request.get_all(HOST).iter().count();
    if own < hosts.len() { own } else { 0 }
}

/// Whether IANA's registry of methods lists it as safe, so that it changes nothing (RFC 9110 9.2.1).
pub(crate) fn is_safe(method: &Method) -> bool {
    method.is_safe() || matches!(method.as_str(), "PRI" | "PROPFIND" | "QUERY" | "REPORT" | "SEARCH")
}

/// Whether the status leaves it open if a write took effect. A timeout layer answers 408 while its handler may run on.
pub(crate) fn leaves_in_doubt(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT
}

/// The path and query to purge after a write that succeeded: its own, and those that the response names on the
/// same host.
pub(crate) fn changed_targets(
    uri: &Uri,
    hosts: &[Authority],
    status: StatusCode,
    response: &HeaderMap,
) -> Vec<String> {
    if !status.is_success() && !status.is_redirection() {
        return Vec::new();
    }
    let references = [LOCATION, CONTENT_LOCATION].into_iter().filter_map(|name| response.get(name));
    let named = references.filter_map(|reference| on_same_site(uri, hosts, reference));
    std::iter::once(own_target(uri).to_owned()).chain(named).collect()
}

pub(crate) fn own_target(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", PathAndQuery::as_str)
}

/// What a MOVE or a COPY changes beside its own path (RFC 4918 9.8, 9.9). It is empty for any other method.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Transfer {
    /// Its path and query, if it is on the same site.
    pub destination: Option<String>,
    /// The paths under which all changes, if they are collections. A request does not tell whether they are.
    pub collections: Vec<String>,
}

pub(crate) fn transfer(method: &Method, uri: &Uri, hosts: &[Authority], request: &HeaderMap) -> Transfer {
    let is_move = method == "MOVE";
    if !is_move && method != "COPY" {
        return Transfer::default();
    }
    let destination = request.get("destination").and_then(|reference| on_same_site(uri, hosts, reference));
    let written = destination.as_deref().and_then(|target| target.split('?').next());
    let paths = is_move.then(|| uri.path()).into_iter().chain(written);
    // The root can be neither moved nor replaced, and its prefix would purge every page.
    let collections = paths.map(|path| path.trim_end_matches('/')).filter(|path| !path.is_empty());
    Transfer { collections: collections.map(str::to_owned).collect(), destination }
}

/// Whether the status can come from a server that has carried out a MOVE or a COPY. Many apps answer every method
/// with a page or a 501, and their visitors must not be able to purge whole prefixes.
pub(crate) fn may_have_transferred(status: StatusCode) -> bool {
    matches!(status.as_u16(), 201 | 204 | 207)
        || (leaves_in_doubt(status) && status != StatusCode::NOT_IMPLEMENTED)
}

fn on_same_site(uri: &Uri, hosts: &[Authority], reference: &HeaderValue) -> Option<String> {
    // Without a host, only relative references can be ours.
    let mut hosts = hosts.iter().map(Authority::as_str).chain(["unknown.invalid"]);
    hosts.find_map(|host| resolve(own_target(uri), host, reference))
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
