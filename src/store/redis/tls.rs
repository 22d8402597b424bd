//! Sets up TLS, and puts its failures into words.

use std::fmt::Display;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{AlertDescription, ClientConfig, Error, RootCertStore};
use tokio_rustls::TlsConnector;

use super::Certificates;
use super::fault::{Fault, Kind};
use super::verifier::Verifier;
use crate::error::BuildError;

const CA: &str = "the Redis CA";
const CLIENT: &str = "the client certificate for Redis";

/// rustls gives some of these only in its error's debug form.
const CERTIFICATE_CAUSES: &[(&str, &str)] = &[
    ("UnknownIssuer", "no trusted authority has signed it; give its authority as the Redis CA"),
    ("BadSignature", "the authority that it names has not signed it; give the right one as the Redis CA"),
    ("NotValidForName", "it does not name this host; use a name that it lists as a subject alternative name"),
    ("Expired", "it has expired; renew it, or check this machine's clock"),
    ("NotValidYet", "it is not valid yet; check this machine's clock"),
    ("CaUsedAsEndEntity", "it is self-signed; give that very certificate as the Redis CA"),
    ("UnsupportedCertVersion", "it is of X.509 version 1; issue it again with a subject alternative name"),
    ("Purpose", "it is not meant for a server; issue it again with the key usage serverAuth"),
];

fn refusal(what: &str, why: impl Display) -> BuildError {
    BuildError(format!("{what} cannot be used: {why}"))
}

pub(super) fn connector(certificates: &Certificates) -> Result<TlsConnector, BuildError> {
    Ok(Arc::new(config(certificates)?).into())
}

/// It names its crypto provider, since rustls's default panics in a program that links two.
fn config(certificates: &Certificates) -> Result<ClientConfig, BuildError> {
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
    let Some((chain, key)) = &certificates.client else { return Ok(builder.with_no_client_auth()) };
    let chain = read_certificates(CLIENT, chain)?;
    // The parser's error can quote the key.
    let key = PrivateKeyDer::from_pem_slice(without_mark(key))
        .map_err(|_| refusal(CLIENT, "its key must be in PEM form, without a passphrase"))?;
    builder.with_client_auth_cert(chain, key).map_err(|error| match error {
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

pub(super) fn server_name(host: &str) -> Result<ServerName<'static>, Fault> {
    ServerName::try_from(host.to_owned()).map_err(|_| {
        Fault::new(Kind::Rejected, "no certificate can bear this host name; use a DNS name or an IP address")
    })
}

pub(super) fn explain(error: &Error) -> Option<Fault> {
    let cause = match error {
        Error::InvalidCertificate(error) => {
            let details = format!("{error:?}");
            let known = CERTIFICATE_CAUSES.iter().find(|(mark, _)| details.contains(mark));
            let cause = known
                .map_or("it is malformed or unusual; examine it with openssl verify", |(_, cause)| cause);
            &format!("the certificate of Redis is not accepted: {cause}")
        }
        Error::AlertReceived(AlertDescription::CertificateRequired) => {
            "Redis asks for a client certificate; give one, or set tls-auth-clients to no"
        }
        Error::AlertReceived(AlertDescription::HandshakeFailure) => {
            "Redis ends the TLS handshake; give a client certificate if it asks for one, and check its tls-ciphers"
        }
        Error::AlertReceived(AlertDescription::ProtocolVersion) => {
            "Redis offers no TLS 1.2 or 1.3; check its tls-protocols"
        }
        Error::AlertReceived(_) => {
            "Redis refuses the client certificate; give an unexpired one that its tls-ca-cert-file vouches for"
        }
        Error::InvalidMessage(_) => {
            let problem = "the server does not speak TLS; use its TLS port, or a URL that begins with redis, not rediss";
            return Some(Fault::new(Kind::Lost, problem));
        }
        _ => return None,
    };
    Some(Fault::new(Kind::Rejected, cause))
}
