//! What a Redis URL says. It holds passwords, so only a server's address has `Debug`.

use std::fmt;

use super::login::Login;

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) servers: Servers,
    pub(crate) login: Option<Login>,
    pub(crate) database: Option<u8>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<tokio_rustls::TlsConnector>,
}

#[derive(Clone)]
pub(crate) enum Servers {
    One(Server),
    /// Some of its nodes.
    Cluster(Vec<Server>),
    Sentinels(Sentinels),
}

#[derive(Clone)]
pub(crate) struct Sentinels {
    pub(crate) servers: Vec<Server>,
    /// Their name for the primary.
    pub(crate) service: String,
    pub(crate) login: Option<Login>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Server {
    Tcp {
        host: String,
        port: u16,
    },
    #[cfg(unix)]
    Socket(String),
}

impl Servers {
    pub(crate) fn all(&self) -> &[Server] {
        match self {
            Self::One(server) => std::slice::from_ref(server),
            Self::Cluster(servers) | Self::Sentinels(Sentinels { servers, .. }) => servers,
        }
    }
}

impl Server {
    /// A socket's is its path.
    pub(crate) fn host(&self) -> &str {
        match self {
            Self::Tcp { host, .. } => host,
            #[cfg(unix)]
            Self::Socket(path) => path,
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            #[cfg(unix)]
            Self::Socket(path) => f.write_str(path),
        }
    }
}
