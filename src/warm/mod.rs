//! Warm-up: loads entries before the crowd asks for them.

pub(crate) mod list;
pub(crate) mod sweep;

use std::fmt;

use futures_util::future::{join, ready};
use futures_util::{FutureExt, StreamExt, stream};
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, StatusCode};
use tower::ServiceExt;
use tower_service::Service;

use crate::common::header_names::FORWARDED_PROTO;
use crate::model::reason::Reason;
use crate::model::status::{CacheStatus, Kept, Outcome};

/// A request extension that marks a warm-up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Warming {
    /// The `X-Forwarded-Proto` of its `https` URL is not the user's own.
    pub(crate) added_proto: bool,
}

/// A response extension with the HTTP status that a gRPC status stands for.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "tonic"), allow(dead_code, reason = "only the gRPC layer makes one"))]
pub(crate) struct Meaning(pub(crate) StatusCode);

/// What became of one request of a [`warm`]-up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WarmOutcome {
    /// It was fetched and stored for the whole fleet.
    Stored,
    /// A fresh entry was there already.
    AlreadyCached,
    /// The origin's answer is an error, or may not be stored.
    NotStored {
        /// The status of the answer. For gRPC it is the nearest in HTTP, such as 404 for `NOT_FOUND`.
        status: StatusCode,
        /// Why it may not be stored, if the status is not the only fault.
        reason: Option<Reason>,
    },
    /// The service, the body or Redis failed. The text names the cause.
    Failed(String),
}

impl WarmOutcome {
    pub(crate) fn of(status: StatusCode, cache: CacheStatus) -> Self {
        match (cache.outcome, cache.kept, cache.reason) {
            (.., reason) if reason.is_some() || status.as_u16() >= 400 => Self::NotStored { status, reason },
            (Outcome::Miss, Kept::InStore, _) => Self::Stored,
            (Outcome::Hit | Outcome::Collapsed, ..) => Self::AlreadyCached,
            _ => Self::Failed("Redis did not take the entry".into()),
        }
    }

    /// Whether the fleet now has the entry.
    pub fn is_cached(&self) -> bool {
        matches!(self, Self::Stored | Self::AlreadyCached)
    }
}

impl fmt::Display for WarmOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored => f.write_str("stored"),
            Self::AlreadyCached => f.write_str("already cached"),
            Self::NotStored { status, reason: Some(reason) } => write!(f, "not stored: {status} ({reason})"),
            Self::NotStored { status, reason: None } => write!(f, "not stored: {status}"),
            Self::Failed(cause) => write!(f, "failed: {cause}"),
        }
    }
}

/// Sends `requests` through `service`, `concurrency` at a time, and returns their outcomes in order.
///
/// `service` is the whole stack, such as the axum router, with a [`CacheLayer`](crate::CacheLayer)
/// somewhere inside. Give each request the `Host` that clients send, since it is part of the key.
/// Under logical expiry, a warmed entry stays until it is purged.
///
/// An `https` URL is fetched with `X-Forwarded-Proto: https`, and stored both for visitors behind a TLS
/// proxy and for those whose own URI says `https`.
///
/// ```
/// use axum::{Router, body::Body, http::Request, routing::get};
/// use tower_stampede::{Cache, CacheLayer, Strategy, WarmOutcome, warm};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let layer = CacheLayer::new(&Cache::in_memory()).strategy(Strategy::warmed_only());
/// let app: Router = Router::new().route("/items/{id}", get(|| async { "Kettle" })).layer(layer);
///
/// let request = Request::get("http://shop.test/items/1").body(Body::empty())?;
/// assert_eq!(warm(app, [request], 8).await, [WarmOutcome::Stored]);
/// # Ok(()) }
/// ```
pub async fn warm<S, ReqB, ResB>(
    service: S,
    requests: impl IntoIterator<Item = Request<ReqB>>,
    concurrency: usize,
) -> Vec<WarmOutcome>
where
    S: Service<Request<ReqB>, Response = Response<ResB>> + Clone,
    S::Error: fmt::Display,
{
    let start =
        |request| load(service.clone(), request).map(|outcome| outcome.unwrap_or_else(WarmOutcome::Failed));
    in_order(requests, concurrency, start).await
}

/// Runs `concurrency` at a time. A slow one holds only its own place.
pub(crate) async fn in_order<T, F: Future<Output = WarmOutcome>>(
    items: impl IntoIterator<Item = T>,
    concurrency: usize,
    mut start: impl FnMut(T) -> F,
) -> Vec<WarmOutcome> {
    let mut items = items.into_iter().enumerate();
    let mut running = stream::FuturesUnordered::new();
    let mut outcomes = Vec::new();
    loop {
        while running.len() < concurrency.max(1)
            && let Some((index, item)) = items.next()
        {
            running.push(join(ready(index), start(item)));
        }
        let Some(outcome) = running.next().await else { break };
        outcomes.push(outcome);
    }
    outcomes.sort_by_key(|(index, _)| *index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

async fn load<S, ReqB, ResB>(service: S, mut request: Request<ReqB>) -> Result<WarmOutcome, String>
where
    S: Service<Request<ReqB>, Response = Response<ResB>>,
    S::Error: fmt::Display,
{
    let added_proto =
        request.uri().scheme() == Some(&Scheme::HTTPS) && !request.headers().contains_key(&FORWARDED_PROTO);
    if added_proto {
        request
            .headers_mut()
            .try_insert(&FORWARDED_PROTO, HeaderValue::from_static("https"))
            .map_err(|error| error.to_string())?;
    }
    request.extensions_mut().insert(Warming { added_proto });
    let response = service.oneshot(request).await.map_err(|error| error.to_string())?;
    let status = response.extensions().get().map_or(response.status(), |Meaning(status)| *status);
    let cache = response.extensions().get::<CacheStatus>().copied();
    let Some(cache) = cache else {
        return Err(format!("the request was answered {status} without passing through a cache layer"));
    };
    // A warm-up is answered only after its commit, so the body has nothing more to tell.
    Ok(WarmOutcome::of(status, cache))
}
