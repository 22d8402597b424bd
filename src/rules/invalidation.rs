//! Which paths a write makes out of date (RFC 9111 4.4).

use http::header::{CONTENT_LOCATION, HeaderMap, HeaderValue, LOCATION};
use http::uri::Authority;
use http::{StatusCode, Uri};
use url::Url;

/// The paths to purge after an unsafe request: its own, and those that the response names on the same host.
pub(crate) fn changed_paths(
    uri: &Uri,
    host: Option<&HeaderValue>,
    status: StatusCode,
    response: &HeaderMap,
) -> Vec<String> {
    if !status.is_success() && !status.is_redirection() {
        return Vec::new();
    }
    let mut paths = vec![uri.path().to_owned()];
    for reference in [LOCATION, CONTENT_LOCATION].iter().filter_map(|name| response.get(name)) {
        if let Some(path) = resolve(uri, host, reference).filter(|path| !paths.contains(path)) {
            paths.push(path);
        }
    }
    paths
}

/// The path of a reference, unless it leads to another site.
fn resolve(uri: &Uri, host: Option<&HeaderValue>, reference: &HeaderValue) -> Option<String> {
    let authority = uri.authority().cloned().or_else(|| Authority::try_from(host?.as_bytes()).ok());
    // Without a host, only relative references can be ours.
    let authority = authority.as_ref().map_or("unknown.invalid", Authority::as_str);
    let base = Url::parse(&format!("http://{authority}{}", uri.path())).ok()?;
    let target = base.join(str::from_utf8(reference.as_bytes()).ok()?).ok()?;
    (matches!(target.scheme(), "http" | "https") && site(&target) == site(&base))
        .then(|| target.path().into())
}

/// An origin without its scheme or either default port, as TLS may end in front of the cache.
fn site(url: &Url) -> (Option<&str>, Option<u16>) {
    (url.host_str(), url.port().filter(|port| !matches!(port, 80 | 443)))
}
