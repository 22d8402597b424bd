//! Sets up TLS. fred's default panics when a program links two of rustls's crypto providers.

use std::net::IpAddr;
use std::sync::Arc;

use fred::types::config::{HostMapping, TlsConfig, TlsHostMapping};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::error::BuildError;

/// A cluster announces its nodes by address, while their certificates bear the name in the URL.
#[derive(Debug)]
struct UrlHost(String);

impl HostMapping for UrlHost {
    fn map(&self, _: &IpAddr, _: &str) -> Option<String> {
        self.0.parse::<IpAddr>().is_err().then(|| self.0.clone())
    }
}

pub(super) fn config(host: &str, ca_pem: Option<&[u8]>) -> Result<TlsConfig, BuildError> {
    let roots = ca_pem.map_or_else(system_roots, private_roots)?;
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build")]
    let provider = rustls::crypto::ring::default_provider();
    let client = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(|error| BuildError(format!("TLS for Redis cannot be set up: {error}")))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(TlsConfig {
        connector: client.into(),
        hostnames: TlsHostMapping::Custom(Arc::new(UrlHost(host.into()))),
    })
}

fn system_roots() -> Result<RootCertStore, BuildError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(BuildError(
            "this system has no root certificates: install them, or give the Redis CA".into(),
        ));
    }
    Ok(roots)
}

fn private_roots(pem: &[u8]) -> Result<RootCertStore, BuildError> {
    let refusal = |why: &dyn std::fmt::Display| BuildError(format!("the Redis CA cannot be used: {why}"));
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem))
    {
        roots.add(certificate.map_err(|error| refusal(&error))?).map_err(|error| refusal(&error))?;
    }
    if roots.is_empty() {
        return Err(refusal(&"it holds no certificate in PEM form"));
    }
    Ok(roots)
}
