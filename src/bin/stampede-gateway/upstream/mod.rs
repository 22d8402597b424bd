//! The service behind the cache: it forwards a request to the upstream.

mod address;
pub mod claims;
mod connector;
mod download;
mod failure;
mod headers;
mod http2;
mod kept;
mod pool;
mod probe;
mod tie;
mod upload;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{Request, Response, StatusCode, Version};
use http_body::Body;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tower::{BoxError, Service};
use tower_stampede::internal::redact;
use tower_stampede::internal::throttle::Throttle;
use tower_stampede::internal::{content_type, grpc};

pub use self::address::Address;
use self::claims::Keyed;
pub use self::connector::Connector;
use self::download::{Download, Kind};
use self::failure::Failure;
use self::headers::Client;
pub use self::headers::Peer;
pub use self::pool::Pool;
use self::pool::UpstreamBody;
pub use self::tie::Tie;
use self::upload::{Progress, Upload};
use crate::message::BoxBody;
use crate::text::causes;

/// How one route reaches the upstream.
pub struct Forwarding {
    pub pool: Arc<Pool>,
    pub always_http2: bool,
    pub upstream_timeout: Duration,
    pub client_timeout: Duration,
    pub keyed: Keyed,
}

/// Never fails. A 502 or 504 is a response, which a cache with a TTL shares with every waiter,
/// whereas an error would make one of them try again.
#[derive(Clone)]
pub struct Proxy(Arc<Way>);

/// One client's way to the upstream, on one route.
struct Way {
    forwarding: Arc<Forwarding>,
    client: Client,
    tied: Option<Arc<Pool>>,
}

impl Proxy {
    /// `tied` is the client's own pool, in place of the route's.
    pub fn new(forwarding: Arc<Forwarding>, peer: Peer, tied: Option<Arc<Pool>>) -> Self {
        Self(Arc::new(Way { forwarding, client: peer.into(), tied }))
    }
}

impl Service<Request<BoxBody>> for Proxy {
    type Response = Response<BoxBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<BoxBody>) -> Self::Future {
        let way = self.0.clone();
        let progress = Progress::start();
        let request = request.map(|body| Upload::new(body, &progress));
        Box::pin(async move { Ok(way.answer(request, progress).await) })
    }
}

impl Way {
    async fn answer(&self, request: Request<Upload>, progress: Progress) -> Response<BoxBody> {
        let grpc = grpc::is_call(request.method(), request.headers());
        let method = request.method().clone();
        let uri = request.uri().clone();
        // A gRPC client may stream its messages at any pace.
        let client_timeout = (!grpc).then_some(self.forwarding.client_timeout);
        // A stream may say nothing for long, not even its headers, and it looks like any other call. So
        // unless the method is known to be unary, the deadline is the client's to set.
        let may_stay_silent =
            grpc && !request.headers().contains_key(UPGRADE) && !self.forwarding.pool.is_unary(uri.path());
        let stalled = progress.stalled(self.forwarding.upstream_timeout, client_timeout);
        let failure = tokio::select! {
            biased;
            outcome = self.exchange(request, grpc) => match outcome {
                Ok(response) => return response,
                Err(_) if progress.client_failed() => Failure::Request,
                Err(failure) => failure,
            },
            failure = stalled, if !may_stay_silent => failure,
        };
        static WARNINGS: Throttle = Throttle::new();
        if let Some(failures) = WARNINGS.admit() {
            // The query is left out, since it may hold a token.
            tracing::warn!(%method, path = redact::path(uri.path()), cause = causes(&failure), failures, "a request got no response");
        }
        if grpc { failure.grpc_response() } else { failure.response() }
    }

    async fn exchange(&self, request: Request<Upload>, grpc: bool) -> Result<Response<BoxBody>, Failure> {
        let Forwarding { pool, always_http2, upstream_timeout, keyed, .. } = &*self.forwarding;
        let pool = self.tied.as_ref().unwrap_or(pool);
        let (mut head, body) = request.into_parts();
        let upgrade = head.headers.get(UPGRADE).cloned().zip(head.extensions.remove::<OnUpgrade>());
        let aliases = headers::forward(&mut head, &self.client, &keyed.headers);
        if let Some((protocol, _)) = &upgrade {
            headers::upgrade_to(&mut head.headers, protocol.clone());
        }

        let is_upload = !head.method.is_safe() && !body.is_end_stream();
        let request = Request::from_parts(head, body);
        let mut response = if upgrade.is_none() && (grpc || *always_http2) {
            Box::pin(pool.send_http2(request, *upstream_timeout)).await?
        } else {
            pool.send_http1(request).await?
        };
        let is_refusal = is_upload && response.status().is_client_error() && ends_at_close(&response);
        *response.version_mut() = Version::HTTP_11;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return switch_protocols(response, upgrade.map(|(_, client)| client));
        }

        headers::relay(response.headers_mut());
        headers::distrust_aliases(response.headers_mut(), &aliases);
        let kind = if grpc {
            Kind::Grpc
        } else if content_type::is_endless(response.headers()) {
            Kind::Endless
        } else if is_refusal {
            Kind::Refusal(*upstream_timeout)
        } else {
            Kind::Document(*upstream_timeout)
        };
        Ok(response.map(|body| BoxBody::new(Download::new(body, kind))))
    }
}

/// RFC 9112 §6.3
fn ends_at_close<B>(response: &Response<B>) -> bool {
    let is_framed =
        [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| response.headers().contains_key(name));
    !is_framed && response.version() != Version::HTTP_2
}

/// Joins the two connections once each has sent its head.
fn switch_protocols(
    mut response: Response<UpstreamBody>,
    client: Option<OnUpgrade>,
) -> Result<Response<BoxBody>, Failure> {
    let (client, protocol) = client
        .zip(response.headers().get(UPGRADE).cloned())
        .ok_or_else(|| Failure::upstream("it switched protocols unasked, or named none"))?;
    let upstream = hyper::upgrade::on(&mut response);
    tokio::spawn(async move {
        let (client, upstream) = tokio::try_join!(client, upstream)?;
        tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(upstream)).await?;
        Ok::<_, BoxError>(())
    });
    headers::relay(response.headers_mut());
    headers::upgrade_to(response.headers_mut(), protocol);
    Ok(response.map(|_| BoxBody::default()))
}
