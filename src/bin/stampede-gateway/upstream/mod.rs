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
mod retry;
mod tie;
mod upload;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{Method, Request, Response, StatusCode, Uri, Version};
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
use self::pool::{Outgoing, UpstreamBody};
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
        let (exchange, request) = way.prepare(request);
        Box::pin(async move { Ok(way.answer(&exchange, request).await) })
    }
}

/// What is still needed of a request once it has been sent.
struct Exchange {
    method: Method,
    uri: Uri,
    is_grpc: bool,
    is_upload: bool,
    may_stay_silent: bool,
    /// The client's side of a switch of protocols that it has asked for.
    upgrade: Option<OnUpgrade>,
    /// See [`headers::forward`].
    aliases: Vec<String>,
    progress: Progress,
}

impl Way {
    /// Makes a client's request the one for the upstream.
    fn prepare(&self, request: Request<BoxBody>) -> (Exchange, Outgoing) {
        let Forwarding { pool, keyed, .. } = &*self.forwarding;
        let (mut head, body) = request.into_parts();
        let is_grpc = grpc::is_call(&head.method, &head.headers);
        let protocol = head.headers.get(UPGRADE).cloned();
        // A stream may say nothing for long, not even its headers, and it looks like any other call. So
        // unless the method is known to be unary, the deadline is the client's to set.
        let may_stay_silent = is_grpc && protocol.is_none() && !pool.is_unary(head.uri.path());
        let upgrade = protocol.as_ref().and_then(|_| head.extensions.remove::<OnUpgrade>());
        let aliases = headers::forward(&mut head, &self.client, &keyed.headers);
        if let Some(protocol) = protocol.filter(|_| upgrade.is_some()) {
            headers::upgrade_to(&mut head.headers, protocol);
        }
        let is_upload = !head.method.is_safe() && !body.is_end_stream();
        let (body, progress) = Upload::start(body);
        let exchange = Exchange {
            method: head.method.clone(),
            uri: head.uri.clone(),
            is_grpc,
            is_upload,
            may_stay_silent,
            upgrade,
            aliases,
            progress,
        };
        (exchange, Box::new(Request::from_parts(head, body)))
    }

    async fn answer(&self, exchange: &Exchange, request: Outgoing) -> Response<BoxBody> {
        let Forwarding { pool, always_http2, upstream_timeout, client_timeout, .. } = &*self.forwarding;
        let pool = self.tied.as_ref().unwrap_or(pool);
        let sent = async {
            if exchange.upgrade.is_none() && (exchange.is_grpc || *always_http2) {
                Box::pin(pool.send_http2(request, *upstream_timeout)).await
            } else {
                pool.send_http1(request).await
            }
        };
        // A gRPC client may stream its messages at any pace.
        let client_timeout = (!exchange.is_grpc).then_some(*client_timeout);
        let failure = tokio::select! {
            biased;
            outcome = sent => match outcome.and_then(|response| exchange.relay(response, *upstream_timeout)) {
                Ok(response) => return response,
                Err(_) if exchange.progress.client_failed() => Failure::Request,
                Err(failure) => failure,
            },
            failure = exchange.progress.stalled(*upstream_timeout, client_timeout), if !exchange.may_stay_silent => failure,
        };
        exchange.report(&failure)
    }
}

impl Exchange {
    /// Makes the upstream's response the one for the cache and the client.
    fn relay(
        &self,
        mut response: Response<UpstreamBody>,
        upstream_timeout: Duration,
    ) -> Result<Response<BoxBody>, Failure> {
        let is_refusal = self.is_upload && response.status().is_client_error() && ends_at_close(&response);
        *response.version_mut() = Version::HTTP_11;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return switch_protocols(response, self.upgrade.clone());
        }

        headers::relay(response.headers_mut());
        headers::distrust_aliases(response.headers_mut(), &self.aliases);
        let kind = if self.is_grpc {
            Kind::Grpc
        } else if content_type::is_endless(response.headers()) {
            Kind::Endless
        } else if is_refusal {
            Kind::Refusal(upstream_timeout)
        } else {
            Kind::Document(upstream_timeout)
        };
        Ok(response.map(|body| BoxBody::new(Download::new(body, kind))))
    }

    /// Tells the log and the client.
    fn report(&self, failure: &Failure) -> Response<BoxBody> {
        static WARNINGS: Throttle = Throttle::new();
        if let Some(failures) = WARNINGS.admit() {
            // The query is left out, since it may hold a token.
            let path = redact::path(self.uri.path());
            tracing::warn!(method = %self.method, path, cause = causes(failure), failures, "a request got no response");
        }
        if self.is_grpc { failure.grpc_response() } else { failure.response() }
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
