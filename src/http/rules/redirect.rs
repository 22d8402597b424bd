//! Gives a visitor's stripped parameters back in a redirect, as an app that saw them would have.

use http::Uri;
use http::uri::Authority;

use super::rewrite::Rewrites;
use super::signature;

/// `location` with the parameters that were stripped from `sent`, or `None` if it stays as it is.
///
/// `hosts` are the names that the request had for its site.
pub(crate) fn with_stripped_params(
    location: &[u8],
    sent: &Uri,
    hosts: &[Authority],
    rewrites: &Rewrites,
) -> Option<Vec<u8>> {
    let fragment_start = location.iter().position(|byte| *byte == b'#').unwrap_or(location.len());
    let (before, fragment) = location.split_at(fragment_start);
    let text = String::from_utf8_lossy(before);
    let (address, query) = text.split_once('?').unwrap_or((&text, ""));
    if query.split('&').any(signature::is_pair) || !leads_on(address, sent.path(), hosts) {
        return None;
    }
    let is_set_by_app = |pair: &str| query.split('&').any(|own| name(own) == name(pair));
    let stripped = sent.query()?.split('&').filter(|pair| rewrites.strips(pair) && !is_set_by_app(pair));
    let added = stripped.collect::<Vec<_>>().join("&");
    let joint = match query {
        "" if text.ends_with('?') => "",
        "" => "?",
        _ => "&",
    };
    (!added.is_empty()).then(|| [before, joint.as_bytes(), added.as_bytes(), fragment].concat())
}

fn name(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(name, _)| name)
}

/// Whether an address is on the same site, or is the same page of a site that has moved. A third party is not to
/// learn of the visitor's parameters.
fn leads_on(address: &str, path: &str, hosts: &[Authority]) -> bool {
    let scheme = address.split_once(':').filter(|(scheme, _)| !scheme.contains('/'));
    let is_web = |scheme: &str| scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    let rest = match scheme {
        Some((scheme, rest)) if is_web(scheme) => rest,
        Some(_) => return false,
        None => address,
    };
    let Some(rest) = rest.strip_prefix("//") else { return scheme.is_none() };
    let (authority, new_path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let Ok(authority) = authority.parse::<Authority>() else { return false };
    (new_path == path && path != "/") || hosts.iter().any(|host| are_of_one_site(host, &authority))
}

/// Apart from `www`, they are the same, or one is a subdomain of the other.
fn are_of_one_site(one: &Authority, other: &Authority) -> bool {
    let [one, other] = [one, other].map(|authority| {
        let host = authority.host().to_ascii_lowercase();
        format!(".{}", host.strip_prefix("www.").unwrap_or(&host))
    });
    one.ends_with(&other) || other.ends_with(&one)
}
