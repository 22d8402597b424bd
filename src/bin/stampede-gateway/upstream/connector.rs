//! Opens connections to the upstream, and to nothing else.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper::client::conn::{http1, http2};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tower::{BoxError, ServiceExt};

use super::upload::Upload;

/// Finds an upstream that vanished without closing. gRPC servers punish HTTP/2 pings this frequent.
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);

pub struct Connector {
    pub url: Uri,
    http1: HttpsConnector<HttpConnector>,
    http2: HttpsConnector<HttpConnector>,
}

impl Connector {
    /// `authorities` is PEM that replaces the system's certificate authorities.
    pub fn new(url: Uri, authorities: Option<&[u8]>) -> Result<Self, String> {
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
            url,
            http1: builder().enable_http1().wrap_connector(tcp.clone()),
            http2: builder().enable_http2().wrap_connector(tcp),
        })
    }

    pub async fn http1(&self) -> Result<http1::SendRequest<Upload>, BoxError> {
        let stream = self.http1.clone().oneshot(self.url.clone()).await?;
        let (sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }

    pub async fn http2(&self) -> Result<http2::SendRequest<Upload>, BoxError> {
        let stream = self.http2.clone().oneshot(self.url.clone()).await?;
        // The connection's window is wide enough that a few unread streams do not stall the others.
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(512 << 10)
            .initial_connection_window_size(256 << 20)
            .max_header_list_size(64 << 10)
            .handshake(stream)
            .await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}
