//! Sends requests over kept connections.
//!
//! hyper-util's client does not fit: it picks a connection by the request's authority, which here is
//! the client's, and it does not tell whether a failed connection was a reused one.

use std::sync::{Arc, Weak};
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING};
use http::uri::{self, Authority};
use http::{HeaderValue, Request, Response, Uri, Version};
use http_body::Body;
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use parking_lot::Mutex;

use super::connector::Connector;
use super::failure::Failure;
use super::http2::{self, Received};
use super::kept::Kept;
use super::retry::{Spare, second_try};
use super::upload::Upload;

/// How late an idle connection may be closed. An HTTP/1 one is never used late.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

pub type UpstreamBody = Either<Incoming, Received>;
/// It is boxed, since each async function that it passes through would otherwise keep a copy.
pub type Outgoing = Box<Request<Upload>>;
type Sent = Result<Response<UpstreamBody>, TrySendError<Request<Upload>>>;

pub struct Pool {
    connector: Arc<Connector>,
    kept: Kept,
    multiplexed: http2::Connections,
    unary_methods: Arc<[String]>,
}

impl Pool {
    /// It needs a runtime. `unary_methods` are the paths of the gRPC methods that are known not to stream.
    pub fn new(connector: Connector, idle_timeout: Duration, unary_methods: &[String]) -> Arc<Self> {
        let pool = Arc::new(Self {
            connector: Arc::new(connector),
            kept: Kept::Shared { idle: Arc::default(), idle_timeout },
            multiplexed: http2::Connections::default(),
            unary_methods: unary_methods.into(),
        });
        tokio::spawn(sweep(Arc::downgrade(&pool), idle_timeout));
        pool
    }

    /// A pool for one client alone, whose connections NTLM or Negotiate may sign in. They close with it.
    pub fn tied(&self) -> Arc<Self> {
        Arc::new(Self {
            connector: self.connector.clone(),
            kept: Kept::Tied(Mutex::default()),
            multiplexed: http2::Connections::default(),
            unary_methods: self.unary_methods.clone(),
        })
    }

    pub(super) fn is_unary(&self, path: &str) -> bool {
        self.unary_methods.iter().any(|method| method == path)
    }

    pub async fn send_http1(&self, mut request: Outgoing) -> Result<Response<UpstreamBody>, Failure> {
        self.address_http1(&mut request)?;
        if let Some(sender) = self.kept.take().await {
            let spare = Spare::of(&request);
            match self.exchange(sender, request).await {
                Ok(response) => return Ok(response),
                Err(error) => request = Box::new(second_try(error, spare)?),
            }
        }
        let sender = Box::pin(self.connector.http1()).await.map_err(Failure::Upstream)?;
        Box::pin(self.exchange(sender, request)).await.map_err(|error| Failure::upstream(error.into_error()))
    }

    /// `patience` is as for [`http2::send`].
    pub async fn send_http2(
        &self,
        mut request: Outgoing,
        patience: Duration,
    ) -> Result<Response<UpstreamBody>, Failure> {
        self.address_http2(&mut request)?;
        let response = http2::send(&self.multiplexed, &self.connector, *request, patience).await?;
        Ok(response.map(Either::Right))
    }

    async fn exchange(&self, mut sender: http1::SendRequest<Upload>, request: Outgoing) -> Sent {
        let response = sender.try_send_request(*request).await?;
        self.kept.put(sender, &response);
        Ok(response.map(Either::Left))
    }

    fn address_http1(&self, request: &mut Request<Upload>) -> Result<(), Failure> {
        *request.version_mut() = Version::HTTP_11;
        let target = std::mem::take(request.uri_mut()).into_parts().path_and_query;
        *request.uri_mut() = target.ok_or(Failure::Request)?.into();
        let has_body = !request.body().is_end_stream();
        let headers = request.headers_mut();
        if !headers.contains_key(HOST) {
            let own = self.connector.url.authority().and_then(|authority| authority.as_str().parse().ok());
            headers.insert(HOST, own.ok_or(Failure::Request)?);
        }
        // Left to itself, hyper drops a GET's body of unknown length.
        if has_body && !headers.contains_key(CONTENT_LENGTH) {
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        // RFC 9110 §10.1.4
        if headers.contains_key(TE) {
            headers.append(CONNECTION, HeaderValue::from_static("te"));
        }
        Ok(())
    }

    fn address_http2(&self, request: &mut Request<Upload>) -> Result<(), Failure> {
        *request.version_mut() = Version::HTTP_2;
        let mut parts = uri::Parts::from(self.connector.url.clone());
        if let Some(host) = request.headers_mut().remove(HOST) {
            parts.authority = Some(Authority::try_from(host.as_bytes()).map_err(|_| Failure::Request)?);
        }
        parts.path_and_query = request.uri().path_and_query().cloned();
        *request.uri_mut() = Uri::from_parts(parts).map_err(|_| Failure::Request)?;
        Ok(())
    }
}

/// Closes idle connections for as long as the pool lives. Each may hold one of the app's workers.
async fn sweep(pool: Weak<Pool>, idle_timeout: Duration) {
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.kept.close_expired();
        pool.multiplexed.close_idle(idle_timeout);
    }
}
