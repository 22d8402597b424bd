//! Opens connections to the upstream, and to nothing else.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use hyper::client::conn::http1;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tower::{BoxError, ServiceExt};

use super::address::Address;
use super::upload::Upload;
use super::wire::{Transport, Wire};

/// Finds an upstream that vanished without closing. gRPC servers punish HTTP/2 pings this frequent.
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);
/// Of a response. Over twice what 4,096 tags of 40 bytes need.
const MAX_HEAD: u32 = 408 << 10;
/// For each response, hyper allocates 64 bytes a line. It writes only to those that it uses.
const MAX_HEADER_LINES: usize = 1024;
/// On one HTTP/2 connection, unless the app allows fewer.
pub const MAX_STREAMS: u32 = 512;
const STREAM_WINDOW: u32 = 512 << 10;

pub struct Connector {
    pub address: Address,
    /// The scheme, and the host for a request that names none.
    pub url: Uri,
    http1: HttpsConnector<HttpConnector>,
    http2: HttpsConnector<HttpConnector>,
}

impl Connector {
    /// `authorities` is PEM that replaces the system's certificate authorities.
    pub fn new(address: Address, authorities: Option<&[u8]>) -> Result<Self, String> {
        let url = address.url().cloned().unwrap_or_else(|| Uri::from_static("http://localhost/"));
        let mut roots = RootCertStore::empty();
        if url.scheme_str() == Some("https") {
            roots.add_parsable_certificates(match authorities {
                Some(pem) => CertificateDer::pem_slice_iter(pem).flatten().collect(),
                None => rustls_native_certs::load_native_certs().certs,
            });
            if roots.is_empty() {
                return Err("found no certificate authority in PEM form to check the upstream with".into());
            }
        } else if authorities.is_some() {
            return Err("the upstream is not an https URL".into());
        }
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots)
            .with_no_client_auth();

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_interval(Some(TCP_KEEPALIVE));
        let builder = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        Ok(Self {
            address,
            url,
            http1: builder().enable_http1().wrap_connector(tcp.clone()),
            http2: builder().enable_http2().wrap_connector(tcp),
        })
    }

    pub async fn http1(&self) -> Result<http1::SendRequest<Upload>, BoxError> {
        let wire = Wire::new(self.connect(&self.http1).await?);
        let (sender, connection) = http1::Builder::new()
            .max_buf_size(MAX_HEAD as usize)
            .max_header_size(MAX_HEAD as usize)
            .max_headers(MAX_HEADER_LINES)
            // RFC 9112 §5.1 has a proxy remove such a space from a response.
            .allow_spaces_after_header_name_in_responses(true)
            .handshake(TokioIo::new(wire))
            .await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }

    /// Waits for the app's settings, which say how many streams it takes.
    pub async fn http2(&self) -> Result<h2::client::SendRequest<Bytes>, BoxError> {
        let transport = self.connect(&self.http2).await?;
        let (sender, mut connection) = h2::client::Builder::new()
            .enable_push(false)
            .initial_max_send_streams(0)
            .initial_window_size(STREAM_WINDOW)
            // Unread streams then never stall the others.
            .initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW)
            // Past either limit h2 ends the connection, with every client's calls. The windows bound the unread
            // frames, and the errors are mostly frames that were on their way when a client cancelled.
            .data_frame_budget(usize::MAX)
            .max_local_error_reset_streams(None)
            .max_header_list_size(MAX_HEAD)
            .handshake(transport)
            .await?;
        poll_fn(|cx| match Pin::new(&mut connection).poll(cx) {
            Poll::Ready(Ok(())) => Poll::Ready(Err("it closed a new HTTP/2 connection".into())),
            Poll::Ready(Err(error)) => Poll::Ready(Err(BoxError::from(error))),
            Poll::Pending if connection.max_concurrent_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        })
        .await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    async fn connect(&self, tcp: &HttpsConnector<HttpConnector>) -> Result<Box<dyn Transport>, BoxError> {
        match &self.address {
            Address::Url(url) => Ok(Box::new(TokioIo::new(tcp.clone().oneshot(url.clone()).await?))),
            #[cfg(unix)]
            Address::Socket(path) => match connect_to_socket(path).await {
                Ok(stream) => Ok(Box::new(stream)),
                Err(error) => Err(format!("cannot connect to {}: {error}", self.address).into()),
            },
        }
    }
}

/// Where TCP would wait for room in the app's backlog, Linux fails a Unix socket at once. The request's
/// timeout ends the tries.
#[cfg(unix)]
async fn connect_to_socket(path: &std::path::Path) -> std::io::Result<tokio::net::UnixStream> {
    const PAUSE: Duration = Duration::from_millis(20);
    loop {
        match tokio::net::UnixStream::connect(path).await {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => tokio::time::sleep(PAUSE).await,
            outcome => return outcome,
        }
    }
}
