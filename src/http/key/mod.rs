//! The cache key: labelled, length-prefixed fields, so that different requests never share one.
//!
//! The near cache uses these bytes as they are. Only the way to the store hashes them.

use std::fmt;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, FORWARDED, HOST, ORIGIN};
use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, Uri};
use smallvec::SmallVec;

use crate::http::rules::forwarded::{self, Claim};
use crate::http::rules::query::QueryFilter;
use crate::http::rules::vary;
use crate::model::ids::Digest;

/// A request with a longer key bypasses the cache.
const MAX_KEY_LEN: usize = 16 << 10;

pub(crate) static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
static GRPC_ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");

/// The values are part of the stored format: a change would orphan every entry.
#[derive(Clone, Copy)]
enum Field {
    Scheme = 1,
    ForwardedProto = 2,
    Host = 3,
    ForwardedHost = 4,
    Path = 5,
    Query = 6,
    Partition = 7,
    Depth = 8,
    VaryName = 9,
    VaryValue = 10,
    RoutedPath = 11,
    ContentType = 12,
    GrpcEncoding = 13,
    GrpcAcceptEncoding = 14,
    GrpcMessage = 15,
    Forwarded = 16,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct KeyRules {
    pub(crate) ignore_host: bool,
    pub(crate) query: QueryFilter,
    pub(crate) partitions: Vec<Partition>,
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
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").field("identifies_user", &self.identifies_user).finish_non_exhaustive()
    }
}

type Buffer = SmallVec<[u8; 192]>;

/// It has no `Debug`, since a partition or a query may hold a token.
#[derive(Clone)]
pub(crate) struct Key {
    bytes: Buffer,
    /// Where the URL's fields end and the variant's begin.
    url_len: usize,
    per_user: bool,
    by_origin: bool,
}

impl Key {
    pub(crate) fn of(request: &Parts, rules: &KeyRules) -> Self {
        let mut key = Self { bytes: Buffer::new(), url_len: 0, per_user: false, by_origin: false };
        let uri = full_uri(request);
        // HTTP/1 has no scheme in its target, and HTTP/2 does.
        key.put(Field::Scheme, uri.scheme_str().unwrap_or("http").as_bytes());
        key.put_header(Field::ForwardedProto, &request.headers, &FORWARDED_PROTO);
        if !rules.ignore_host {
            key.put_host(uri, &request.headers);
        }
        if request.headers.contains_key(FORWARDED) {
            key.put_forwarded(&request.headers, rules.ignore_host);
        }
        key.put(Field::Path, uri.path().as_bytes());
        key.put_query(uri, &rules.query);
        // Middleware may have rewritten the URI by a header, and the handler goes by the result.
        if request.uri.path_and_query() != uri.path_and_query() {
            key.put(Field::RoutedPath, request.uri.path().as_bytes());
            key.put_query(&request.uri, &rules.query);
        }
        key.partition(request, rules);
        key
    }

    /// Adds the partitions of `rules`, which may be an outer layer's.
    pub(crate) fn partition(&mut self, request: &Parts, rules: &KeyRules) {
        for partition in &rules.partitions {
            self.per_user |= (partition.write)(request, self) && partition.identifies_user;
        }
        self.url_len = self.bytes.len();
    }

    /// Keeps an inner layer from waiting for the lease that an outer one holds.
    pub(crate) fn add_depth(&mut self, depth: u8) {
        self.put(Field::Depth, &[depth]);
        self.url_len = self.bytes.len();
    }

    /// Rewrites the fields that lead the key.
    pub(crate) fn change_scheme(&mut self, scheme: &Scheme, keeps_forwarded_proto: bool) {
        let old = std::mem::take(&mut self.bytes);
        let mut rest = old.get(..self.url_len).unwrap_or_default();
        let is_replaced = |label| {
            label == Field::Scheme as u8 || (label == Field::ForwardedProto as u8 && !keeps_forwarded_proto)
        };
        while let Some((&[label, length @ ..], after)) = rest.split_first_chunk::<5>()
            && is_replaced(label)
        {
            rest = after.get(u32::from_be_bytes(length) as usize..).unwrap_or_default();
        }
        self.put(Field::Scheme, scheme.as_str().as_bytes());
        self.bytes.extend_from_slice(rest);
        self.url_len = self.bytes.len();
    }

    /// Narrows a method's key to one call. Messages are stored as sent, so their encodings count too.
    pub(crate) fn add_call(&mut self, request: &HeaderMap, message: Digest) {
        self.put_header(Field::ContentType, request, &CONTENT_TYPE);
        self.put_header(Field::GrpcEncoding, request, &GRPC_ENCODING);
        self.put_header(Field::GrpcAcceptEncoding, request, &GRPC_ACCEPT_ENCODING);
        self.put(Field::GrpcMessage, &message.0);
        self.url_len = self.bytes.len();
    }

    /// Narrows the key to the request's variant. With no names, widens it to the URL again.
    pub(crate) fn vary_by(&mut self, names: &[HeaderName], request: &Parts) {
        self.bytes.truncate(self.url_len);
        self.by_origin = names.contains(&ORIGIN);
        for name in names {
            self.put(Field::VaryName, name.as_ref());
            if name == vary::WHOLE_QUERY {
                self.put(Field::Query, full_uri(request).query().unwrap_or_default().as_bytes());
            } else {
                self.write(Field::VaryValue, |out| vary::write_value(name, &request.headers, out));
            }
        }
    }

    pub(crate) fn varies_by_origin(&self) -> bool {
        self.by_origin
    }

    pub(crate) fn is_too_long(&self) -> bool {
        self.url_len > MAX_KEY_LEN
    }

    /// Whether a partition gives this caller entries that nobody else gets.
    pub(crate) fn is_per_user(&self) -> bool {
        self.per_user
    }

    pub(crate) fn is_varied(&self) -> bool {
        self.bytes.len() > self.url_len
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn url_bytes(&self) -> &[u8] {
        self.bytes.get(..self.url_len).unwrap_or(&self.bytes)
    }

    pub(crate) fn variant_digest(&self) -> Option<Digest> {
        self.is_varied().then(|| Digest::of(&self.bytes))
    }

    /// The authority is in the URI on HTTP/2 and in `Host` on HTTP/1. Where both are sent and differ,
    /// the origin might go by either.
    fn put_host(&mut self, uri: &Uri, headers: &HeaderMap) {
        let authority = uri.authority().map(|authority| authority.as_str().as_bytes());
        let hosts = headers.get_all(HOST).iter().map(|host| host.as_bytes());
        for host in authority.into_iter().chain(hosts.filter(|host| Some(*host) != authority)) {
            self.put(Field::Host, host);
        }
        self.put_header(Field::ForwardedHost, headers, &FORWARDED_HOST);
    }

    /// A field that only names clients leaves the key as it is without one.
    fn put_forwarded(&mut self, headers: &HeaderMap, ignore_host: bool) {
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
            self.write(Field::Forwarded, |out| out.extend([kind].iter().chain(value).copied()));
        }
    }

    fn put_query(&mut self, uri: &Uri, filter: &QueryFilter) {
        for pair in
            uri.query().into_iter().flat_map(|query| query.split('&')).filter(|pair| filter.keeps(pair))
        {
            self.put(Field::Query, pair.as_bytes());
        }
    }

    fn put_header(&mut self, field: Field, headers: &HeaderMap, name: &HeaderName) {
        for value in headers.get_all(name) {
            self.put(field, value.as_bytes());
        }
    }

    fn put(&mut self, field: Field, value: &[u8]) {
        self.write(field, |out| out.extend_from_slice(value));
    }

    fn write(&mut self, field: Field, write_value: impl FnOnce(&mut Buffer)) {
        self.bytes.extend_from_slice(&[field as u8, 0, 0, 0, 0]);
        let start = self.bytes.len();
        write_value(&mut self.bytes);
        let length = u32::try_from(self.bytes.len() - start).unwrap_or(u32::MAX);
        if let Some(prefix) = self.bytes.get_mut(start - 4..start) {
            prefix.copy_from_slice(&length.to_be_bytes());
        }
    }
}

/// A nested axum router strips its prefix from the URI, so `/a/x` and `/b/x` would collide.
pub(crate) fn full_uri(request: &Parts) -> &Uri {
    uri_before_routing(request).unwrap_or(&request.uri)
}

/// `None` outside an axum router.
#[cfg(feature = "axum")]
pub(crate) fn uri_before_routing(request: &Parts) -> Option<&Uri> {
    request.extensions.get::<axum::extract::OriginalUri>().map(|original| &original.0)
}

#[cfg(not(feature = "axum"))]
pub(crate) fn uri_before_routing(_: &Parts) -> Option<&Uri> {
    None
}

#[cfg(test)]
mod tests;
