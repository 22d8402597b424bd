//! Sends requests over kept connections.
//!
//! hyper-util's client does not fit: it picks a connection by the request's authority, which here is
//! the client's, and it does not tell whether a failed connection was a reused one.

use std::sync::Arc;

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING};
use http::uri::{self, Authority};
use http::{HeaderValue, Request, Response, Uri, Version};
use http_body::Body;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use parking_lot::Mutex;

use super::connector::Connector;
use super::failure::Failure;
use super::kept::Kept;
use super::upload::Upload;

type Sent = Result<Response<Incoming>, TrySendError<Request<Upload>>>;

pub struct Pool {
    connector: Arc<Connector>,
    kept: Kept,
    /// Locked while connecting, so that a burst of calls opens one connection.
    multiplexed: tokio::sync::Mutex<Option<http2::SendRequest<Upload>>>,
}

impl Pool {
    pub fn new(connector: Connector) -> Arc<Self> {
        Self::keeping(Arc::new(connector), Kept::Shared(Arc::default()))
    }

    /// A pool for one client alone, whose connections NTLM or Negotiate may sign in. They close with it.
    pub fn tied(&self) -> Arc<Self> {
        Self::keeping(self.connector.clone(), Kept::Tied(Mutex::default()))
    }

    fn keeping(connector: Arc<Connector>, kept: Kept) -> Arc<Self> {
        Arc::new(Self { connector, kept, multiplexed: tokio::sync::Mutex::default() })
    }

    pub async fn send_http1(&self, mut request: Request<Upload>) -> Result<Response<Incoming>, Failure> {
        self.address_http1(&mut request)?;
        if let Some(sender) = self.kept.take().await {
            let spare = spare(&request);
            match self.exchange(sender, request).await {
                Ok(response) => return Ok(response),
                Err(error) => request = second_try(error, spare)?,
            }
        }
        let sender = self.connector.http1().await.map_err(Failure::Upstream)?;
        self.exchange(sender, request).await.map_err(|error| Failure::upstream(error.into_error()))
    }

    pub async fn send_http2(&self, mut request: Request<Upload>) -> Result<Response<Incoming>, Failure> {
        self.address_http2(&mut request)?;
        let (mut sender, reused) = self.shared_connection().await?;
        if reused {
            let spare = spare(&request);
            match sender.try_send_request(request).await {
                Ok(response) => return Ok(response),
                Err(error) => request = second_try(error, spare)?,
            }
            (sender, _) = self.shared_connection().await?;
        }
        sender.send_request(request).await.map_err(Failure::upstream)
    }

    async fn exchange(&self, mut sender: http1::SendRequest<Upload>, request: Request<Upload>) -> Sent {
        let response = sender.try_send_request(request).await?;
        self.kept.put(sender);
        Ok(response)
    }

    /// The HTTP/2 connection, and whether it was open already.
    async fn shared_connection(&self) -> Result<(http2::SendRequest<Upload>, bool), Failure> {
        let mut shared = self.multiplexed.lock().await;
        if let Some(sender) = shared.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok((sender.clone(), true));
        }
        let sender = self.connector.http2().await.map_err(Failure::Upstream)?;
        Ok((shared.insert(sender).clone(), false))
    }

    fn address_http1(&self, request: &mut Request<Upload>) -> Result<(), Failure> {
        *request.version_mut() = Version::HTTP_11;
        *request.uri_mut() = request.uri().path_and_query().cloned().ok_or(Failure::Request)?.into();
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

/// A copy of a request that does no harm if the upstream gets it twice (RFC 9110 §9.2.2).
fn spare(request: &Request<Upload>) -> Option<Request<Upload>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Upload::default());
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.version_mut() = request.version();
        *copy.headers_mut() = request.headers().clone();
        copy
    })
}

/// The upstream may close a kept connection just as it is reused. This gives the request to send
/// again: itself if it was never written, or else its spare.
fn second_try(
    mut error: TrySendError<Request<Upload>>,
    spare: Option<Request<Upload>>,
) -> Result<Request<Upload>, Failure> {
    let spare = spare.filter(|_| !error.error().is_parse());
    error.take_message().or(spare).ok_or_else(|| Failure::upstream(error.into_error()))
}
