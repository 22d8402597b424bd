//! A request's key.

use std::fmt;
use std::sync::Arc;

use http::header::{ACCEPT, ACCEPT_LANGUAGE, AsHeaderName, COOKIE, FORWARDED, HOST, ORIGIN};
use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, Uri};

use super::extensions::FullUri;
use super::rules::forwarded::{self, Claim};
use super::rules::query::QueryFilter;
use super::rules::{cookies, syntax, unmarked, vary};
use crate::common::header_names::{FORWARDED_HOST, FORWARDED_PROTO};
use crate::model::entry::Vary;
use crate::model::key::{Field, Key};

/// A request with a longer key bypasses the cache.
const MAX_KEY_LEN: usize = 16 << 10;

#[derive(Clone, Debug, Default)]
pub(crate) struct KeyRules {
    pub(crate) ignore_host: bool,
    pub(crate) query: QueryFilter,
    pub(crate) partitions: Vec<Partition>,
    pub(crate) cookies: Vec<String>,
    /// Its entries hold no bodies, so they must lie apart from all others.
    pub(crate) is_rehearsal: bool,
}

impl KeyRules {
    pub(crate) fn has_user_partition(&self) -> bool {
        self.partitions.iter().any(|partition| partition.identifies_user)
    }
}

/// Writes a request's partition into the key, and says whether it has one.
type WritePartition = dyn Fn(&Parts, &mut Key) -> bool + Send + Sync;

#[derive(Clone)]
pub(crate) struct Partition {
    write: Arc<WritePartition>,
    identifies_user: bool,
}

impl Partition {
    pub(crate) fn new<P: AsRef<[u8]>>(
        identifies_user: bool,
        of: impl Fn(&Parts) -> Option<P> + Send + Sync + 'static,
    ) -> Self {
        let write = move |request: &Parts, key: &mut Key| {
            let partition = of(request);
            key.write(Field::Partition, |out| {
                if let Some(partition) = &partition {
                    out.push(identifies_user.into());
                    out.extend_from_slice(partition.as_ref());
                }
            });
            partition.is_some()
        };
        Self { write: Arc::new(write), identifies_user }
    }

    /// No header value holds a line feed or a NUL, so different values never give the same bytes.
    pub(crate) fn of_headers(names: Vec<HeaderName>) -> Self {
        let write = move |request: &Parts, key: &mut Key| {
            key.write(Field::Partition, |out| {
                out.push(false.into());
                for name in &names {
                    for value in request.headers.get_all(name) {
                        out.extend_from_slice(value.as_bytes());
                        out.push(b'\n');
                    }
                    out.push(0);
                }
            });
            true
        };
        Self { write: Arc::new(write), identifies_user: false }
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").field("identifies_user", &self.identifies_user).finish_non_exhaustive()
    }
}

/// The start of a request's key: its scheme, host and target.
pub(super) fn of_url(request: &Parts, rules: &KeyRules) -> Key {
    let (mut key, uri) = (Key::default(), full_uri(request));
    // HTTP/1 has no scheme in its target, and HTTP/2 does.
    key.put(Field::Scheme, uri.scheme_str().unwrap_or("http").as_bytes());
    // One pass over the names costs less than looking up each that a proxy may have sent.
    let was_forwarded = request.headers.keys().any(forwarded::may_be_keyed);
    if was_forwarded {
        put_header(&mut key, Field::ForwardedProto, request, &FORWARDED_PROTO);
    }
    if !rules.ignore_host {
        put_host(&mut key, uri, request);
    }
    if was_forwarded {
        put_forwarding(&mut key, uri, request, rules.ignore_host);
    }
    key.put(Field::Path, uri.path().as_bytes());
    put_query(&mut key, uri, &rules.query);
    // Middleware may have rewritten the URI by a header, and the handler goes by the result.
    if request.uri.path_and_query() != uri.path_and_query() {
        key.put(Field::RoutedPath, request.uri.path().as_bytes());
        put_query(&mut key, &request.uri, &rules.query);
    }
    key
}

/// Adds the partitions of `rules`, which may be an outer layer's. Returns whether one of them names a user.
pub(super) fn partition(key: &mut Key, request: &Parts, rules: &KeyRules) -> bool {
    if !rules.cookies.is_empty() {
        // Even when empty, it keeps apart what was stored before the setting was made.
        key.put(Field::Cookies, &cookies::chosen(&rules.cookies, &request.headers).join(&b';'));
    }
    let names_user = |partition: &Partition| (partition.write)(request, key) && partition.identifies_user;
    rules.partitions.iter().map(names_user).fold(false, |any, names_user| any | names_user)
}

/// Whether a partition is this header's value. A function does not say which headers it reads, but then it gives
/// that value, and another without the header.
pub(super) fn partitions_by(name: &HeaderName, request: &Parts, rules: &KeyRules) -> bool {
    let Some(value) = syntax::single(&request.headers, name) else { return false };
    rules.partitions.iter().any(|partition| {
        let of = |request: &Parts| {
            let mut fields = Key::default();
            (partition.write)(request, &mut fields);
            fields
        };
        let with = of(request);
        if !value.is_empty() && !with.bytes().windows(value.len()).any(|part| part == value) {
            return false;
        }
        let mut without = request.clone();
        without.headers.remove(name);
        of(&without).bytes() != with.bytes()
    })
}

pub(super) fn with_scheme(key: &Key, scheme: &Scheme, keeps_forwarded_proto: bool) -> Key {
    key.with_start((Field::Scheme, scheme.as_str().as_bytes()), |label| {
        label == Field::Scheme as u8 || (label == Field::ForwardedProto as u8 && !keeps_forwarded_proto)
    })
}

/// Narrows the key to the request's variant. With no names, widens it to the URL again.
pub(crate) fn vary_by(key: &mut Key, names: &Vary, request: &Parts) {
    key.drop_variant();
    for name in names.iter() {
        // These go without their names, so that a browser's key still needs no allocation.
        if name == unmarked::OTHER_HEADERS {
            put_other_headers(key, names, request);
        } else if name == unmarked::FIRST_TYPE {
            key.write(Field::FirstType, |out| unmarked::write_first_choice(&ACCEPT, &request.headers, out));
        } else if name == unmarked::FIRST_LANGUAGE {
            key.write(Field::FirstLanguage, |out| {
                unmarked::write_first_choice(&ACCEPT_LANGUAGE, &request.headers, out)
            });
        } else if unmarked::excepted(name).is_none() {
            put_varied(key, name, request);
        }
    }
}

fn put_varied(key: &mut Key, name: &HeaderName, request: &Parts) {
    key.put(Field::VaryName, name.as_ref());
    if name == vary::WHOLE_QUERY {
        key.put(Field::Query, full_uri(request).query().unwrap_or_default().as_bytes());
    } else if name == vary::HAS_COOKIE {
        key.put(Field::VaryValue, &[request.headers.contains_key(COOKIE).into()]);
    } else {
        key.write(Field::VaryValue, |out| vary::write_value(name, &request.headers, out));
    }
}

/// No name holds a colon and no value a line feed, so different headers never give the same bytes.
fn put_other_headers(key: &mut Key, names: &Vary, request: &Parts) {
    key.write(Field::OtherHeaders, |out| {
        for name in unmarked::other_headers(names, request).into_iter().filter(|name| !names.contains(name)) {
            out.extend_from_slice(name.as_ref());
            out.push(b':');
            if name != ORIGIN {
                vary::write_value(name, &request.headers, out);
            }
            out.push(b'\n');
        }
    });
}

/// The names by which a key has been narrowed.
pub(super) fn names_in(key: &Key) -> Vec<HeaderName> {
    let stand_ins = [
        (Field::OtherHeaders, &unmarked::OTHER_HEADERS),
        (Field::FirstType, &unmarked::FIRST_TYPE),
        (Field::FirstLanguage, &unmarked::FIRST_LANGUAGE),
    ];
    let stand_ins = stand_ins.into_iter().filter(|(field, _)| key.has_in_variant(*field));
    let named = key.vary_names().filter_map(|name| HeaderName::from_bytes(name).ok());
    named.chain(stand_ins.map(|(_, name)| name.clone())).collect()
}

pub(super) fn is_too_long(key: &Key) -> bool {
    key.base().len() > MAX_KEY_LEN
}

pub(crate) fn put_header(key: &mut Key, field: Field, request: &Parts, name: impl AsHeaderName) {
    for value in request.headers.get_all(name) {
        key.put(field, value.as_bytes());
    }
}

/// The authority is in the URI on HTTP/2 and in `Host` on HTTP/1. Where both are sent and differ,
/// the origin might go by either.
fn put_host(key: &mut Key, uri: &Uri, request: &Parts) {
    let authority = uri.authority().map(|authority| authority.as_str().as_bytes());
    let hosts = request.headers.get_all(HOST).iter().map(|host| host.as_bytes());
    for host in authority.into_iter().chain(hosts.filter(|host| Some(*host) != authority)) {
        key.put(Field::Host, host);
    }
}

fn put_forwarding(key: &mut Key, uri: &Uri, request: &Parts, ignore_host: bool) {
    if !ignore_host {
        put_header(key, Field::ForwardedHost, request, &FORWARDED_HOST);
    }
    if request.headers.contains_key(FORWARDED) {
        put_forwarded(key, &request.headers, ignore_host);
    }
    for name in forwarded::keyed_names(&request.headers, uri, ignore_host) {
        key.put(Field::ForwardedName, name.as_ref());
        put_header(key, Field::ForwardedValue, request, name);
    }
}

/// A field that only names clients leaves the key as it is without one.
fn put_forwarded(key: &mut Key, headers: &HeaderMap, ignore_host: bool) {
    let claims =
        || forwarded::claims(headers).filter(|claim| !(ignore_host && matches!(claim, Claim::Host(_))));
    if claims().all(|claim| claim == Claim::Hop) {
        return;
    }
    for claim in claims() {
        let (kind, value) = match claim {
            Claim::Hop => (b',', &[][..]),
            Claim::Host(host) => (b'h', host),
            Claim::Proto(proto) => (b'p', proto),
            Claim::Ambiguous(parameter) => (b'?', parameter),
        };
        key.write(Field::Forwarded, |out| out.extend([kind].iter().chain(value).copied()));
    }
}

fn put_query(key: &mut Key, uri: &Uri, filter: &QueryFilter) {
    for pair in uri.query().into_iter().flat_map(|query| query.split('&')).filter(|pair| filter.keeps(pair)) {
        key.put(Field::Query, pair.as_bytes());
    }
}

/// A nested router strips its prefix from the URI, so `/a/x` and `/b/x` would collide.
pub(crate) fn full_uri(request: &Parts) -> &Uri {
    uri_before_routing(request).unwrap_or(&request.uri)
}

/// Something for each of a request's URIs.
pub(super) type PerUri<T> = [T; 3];

/// Calls `change` with each copy that a router has left in the request, and then with its own. Each has one of `slots`.
pub(super) fn for_each_uri<T>(request: &mut Parts, slots: &mut PerUri<T>, change: impl Fn(&mut Uri, &mut T)) {
    if let Some(FullUri(uri)) = request.extensions.get_mut() {
        change(uri, &mut slots[0]);
    }
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = request.extensions.get_mut() {
        change(uri, &mut slots[1]);
    }
    change(&mut request.uri, &mut slots[2]);
}

/// `None` outside a router.
pub(crate) fn uri_before_routing(request: &Parts) -> Option<&Uri> {
    let stated = request.extensions.get().map(|FullUri(uri)| uri);
    #[cfg(feature = "axum")]
    let stated = stated.or_else(|| request.extensions.get().map(|axum::extract::OriginalUri(uri)| uri));
    stated
}

#[cfg(test)]
mod tests;
