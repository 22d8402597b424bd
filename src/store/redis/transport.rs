//! Puts a failure of the socket or of TLS into words. fred hands over only its debug form.

use super::fault::{Fault, Kind};

const CLIENT_CERTIFICATE_NEEDED: &str =
    "Redis asks for a client certificate; give one, or set tls-auth-clients to no";
const CLOSED: &str = "the connection to Redis was closed; if that persists, check that the URL begins with \
                      rediss for a TLS port and with redis for any other";
const UNREACHABLE: &str = "there is no route to Redis; check the address and the network";

/// The first whose mark is in the debug form applies.
const CAUSES: &[(&str, Kind, &str)] = &[
    ("AlertReceived(CertificateRequired", Kind::Rejected, CLIENT_CERTIFICATE_NEEDED),
    (
        "AlertReceived(HandshakeFailure",
        Kind::Rejected,
        "Redis ends the TLS handshake; give a client certificate if it asks for one, and check its tls-ciphers",
    ),
    (
        "AlertReceived(ProtocolVersion",
        Kind::Rejected,
        "Redis offers no TLS 1.2 or 1.3; check its tls-protocols",
    ),
    (
        "AlertReceived(",
        Kind::Rejected,
        "Redis refuses the client certificate; give an unexpired one that its tls-ca-cert-file vouches for",
    ),
    (
        "InvalidMessage(",
        Kind::Lost,
        "the server does not speak TLS; use its TLS port, or a URL that begins with redis, not rediss",
    ),
    (
        "ConnectionRefused",
        Kind::Lost,
        "the connection was refused; check that Redis is running at this address",
    ),
    ("lookup address", Kind::Lost, "the host name of Redis cannot be resolved; check its spelling and DNS"),
    (
        "kind: NotFound",
        Kind::Lost,
        "there is no such socket; check that Redis is running, and its unixsocket",
    ),
    (
        "PermissionDenied",
        Kind::Lost,
        "this process may not connect to Redis; check the socket's owner and unixsocketperm, or the firewall",
    ),
    ("Unreachable", Kind::Lost, UNREACHABLE),
    ("AddrNotAvailable", Kind::Lost, UNREACHABLE),
    ("ConnectionReset", Kind::Lost, CLOSED),
    ("ConnectionAborted", Kind::Lost, CLOSED),
    ("BrokenPipe", Kind::Lost, CLOSED),
    ("UnexpectedEof", Kind::Lost, CLOSED),
];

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

/// Returns nothing unless `details` is the debug form of an I/O error.
pub(super) fn explain(details: &str) -> Option<Fault> {
    if !["Os {", "Custom {", "Kind(", "Error {"].iter().any(|form| details.starts_with(form)) {
        return None;
    }
    if details.contains("InvalidCertificate(") {
        let known = CERTIFICATE_CAUSES.iter().find(|(mark, _)| details.contains(mark));
        let cause =
            known.map_or("it is malformed or unusual; examine it with openssl verify", |(_, cause)| cause);
        return Some(Fault::new(
            Kind::Rejected,
            format!("the certificate of Redis is not accepted: {cause}"),
        ));
    }
    Some(match CAUSES.iter().find(|(mark, ..)| details.contains(mark)) {
        Some(&(_, kind, cause)) => Fault::new(kind, cause),
        // The system's own words are the quoted part.
        None => match details.split('"').nth(1) {
            Some(words) => Fault::new(Kind::Lost, format!("the connection to Redis failed: {words}")),
            None => closed(),
        },
    })
}

pub(super) fn closed() -> Fault {
    Fault::new(Kind::Lost, CLOSED)
}
