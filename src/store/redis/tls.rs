//! Sets up TLS. fred's default panics when a program links two of rustls's crypto providers.

use std::fmt::Display;
use std::sync::Arc;

use fred::types::config::TlsConfig;
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, Error, RootCertStore};

use super::Certificates;
use super::verifier::Verifier;
use crate::error::BuildError;

const CA: &str = "the Redis CA";
const CLIENT: &str = "the client certificate for Redis";

fn refusal(what: &str, why: impl Display) -> BuildError {
    BuildError(format!("{what} cannot be used: {why}"))
}

pub(super) fn config(certificates: &Certificates) -> Result<TlsConfig, BuildError> {
    let named = certificates.ca.as_deref().map(|pem| read_certificates(CA, pem)).transpose()?;
    let roots = named.as_deref().map_or_else(system_roots, private_roots)?;
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let usual = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone())
        .build()
        .map_err(|error| refusal(CA, error))?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| BuildError(format!("TLS for Redis cannot be set up: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { usual, named: named.unwrap_or_default() }));
    let Some((chain, key)) = &certificates.client else { return Ok(builder.with_no_client_auth().into()) };
    let chain = read_certificates(CLIENT, chain)?;
    // The parser's error can quote the key.
    let key = PrivateKeyDer::from_pem_slice(without_mark(key))
        .map_err(|_| refusal(CLIENT, "its key must be in PEM form, without a passphrase"))?;
    builder.with_client_auth_cert(chain, key).map(Into::into).map_err(|error| match error {
        Error::InconsistentKeys(_) => refusal(CLIENT, "the key belongs to another certificate"),
        Error::InvalidCertificate(_) => {
            refusal(CLIENT, "it is damaged or of X.509 version 1; issue it again with an extension")
        }
        _ => refusal(CLIENT, "its key must be RSA of 2,048 bits or more, ECDSA P-256 or P-384, or Ed25519"),
    })
}

fn without_mark(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn read_certificates(what: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, BuildError> {
    match CertificateDer::pem_slice_iter(without_mark(pem)).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(refusal(what, "it holds no certificate in PEM form")),
        Ok(found) => Ok(found),
        Err(_) => Err(refusal(what, "its PEM text is damaged or cut short")),
    }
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

fn private_roots(certificates: &[CertificateDer<'static>]) -> Result<RootCertStore, BuildError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates {
        roots.add(certificate.clone()).map_err(|_| refusal(CA, "one of its certificates is damaged"))?;
    }
    Ok(roots)
}
