//! A check's call to the origin, for HTTP and gRPC.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::BodyExt;

use super::origin::Origin;
use super::request::{self, CacheRequest, Profile, ResponseSource};
use super::rules::checksum::{self, Checksum};
use super::rules::{callers, validation};
use super::{key, respond};
use crate::body::Payload;
use crate::engine::{Caller, Identity};
use crate::model::entry::Entry;
use crate::model::fingerprint::Fingerprint;
use crate::model::response::{StoredBody, StoredResponse};
use crate::stats::origin::OriginCall;

/// A check sends a request that the origin has not seen, as it would have with no cache. It asks for the whole
/// response, which a signed request for a part may not.
pub(crate) fn is_possible<E>(request: &CacheRequest, origin: &Origin<E>, stored: &StoredResponse) -> bool {
    let CacheRequest { head, profile, .. } = request;
    let is_signed_part = (profile.range || profile.conditional) && request::is_signed(head, *profile);
    let has_call_to_spare = match stored.body {
        StoredBody::Whole(_) => true,
        // The hit's own download may need the only call there is.
        StoredBody::Chunked(_) => head.method == Method::GET && origin.has_spare(),
        StoredBody::Arriving { .. } | StoredBody::Sliced { .. } => false,
    };
    head.method != Method::HEAD && !is_signed_part && has_call_to_spare
}

pub(crate) async fn of_entry<S: ResponseSource>(
    caller: &Caller<S>,
    entry: &Entry<StoredResponse>,
) -> Option<Fingerprint> {
    let CacheRequest { route, head, profile } = caller.source.request();
    let whole = Profile { conditional: false, range: false, ..*profile };
    let (head, body) = respond::present(&entry.content, route, head, whole).into_parts();
    read::<S>(head.status, &head.headers, body, u64::MAX).await
}

/// The origin's spare call must have the request's own body. A signature may be good for one use.
pub(crate) fn repeat<E>(request: &CacheRequest, origin: &Origin<E>) -> Option<(CacheRequest, Origin<E>)> {
    let CacheRequest { route, head, profile } = request;
    let again = origin.spare().filter(|_| !request::is_signed(head, *profile))?;
    Some((CacheRequest { route: Arc::clone(route), head: head.clone(), profile: *profile }, again))
}

/// `repeat` counts the calls that this check has made.
pub(crate) async fn ask<E, S: ResponseSource<Origin = Origin<E>>>(
    caller: &Caller<S>,
    origin: Origin<E>,
    mut head: Parts,
    repeat: u8,
) -> Option<Fingerprint> {
    let route = &caller.source.request().route;
    validation::ask_for_whole(&mut head.headers);
    if repeat > 0 {
        callers::renew_ids(&mut head.headers, repeat);
    }
    let reply = origin.call(&caller.source, head, route.node.start_fetch(), OriginCall::fill).await.ok()?;
    let longest = route.policy.largest_body() as u64;
    read::<S>(reply.head.status, &reply.head.headers, reply.body, longest).await
}

/// Of a body that is longer than `longest`, only the status counts.
async fn read<S: ResponseSource>(
    status: StatusCode,
    headers: &HeaderMap,
    mut body: Payload,
    longest: u64,
) -> Option<Fingerprint> {
    let mut sum = Checksum::default();
    let mut trailers = None;
    while let Some(frame) = body.frame().await {
        tokio::task::coop::consume_budget().await;
        match frame.ok()?.into_data() {
            Ok(data) => sum.add(&data),
            Err(frame) => trailers = frame.into_trailers().ok(),
        }
        if sum.length() > longest {
            return checksum::fingerprint(status, None);
        }
    }
    checksum::fingerprint(S::final_meaning(status, headers, trailers.as_ref()), Some(sum.finish(headers)))
}

pub(crate) fn identity(request: &Parts) -> Identity {
    let (caller, headers) =
        callers::identify(&request.headers, key::full_uri(request).query(), address(request));
    Identity { caller, headers }
}

/// Where the server has left it in the request.
fn address(request: &Parts) -> Option<IpAddr> {
    let socket = request.extensions.get::<SocketAddr>();
    #[cfg(feature = "axum")]
    let socket = socket.or_else(|| request.extensions.get().map(|axum::extract::ConnectInfo(socket)| socket));
    request.extensions.get().copied().or(socket.map(SocketAddr::ip))
}
