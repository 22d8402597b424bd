//! Opens a socket, and puts its failures into words.

use std::io::{self, ErrorKind};
use std::pin::Pin;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};

use super::config::{Config, Server};
use super::fault::{Fault, Kind};

const CLOSED: &str = "the connection to Redis was closed; if that persists, check that the URL begins with \
                      rediss for a TLS port and with redis for any other";

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Send + Sync> Socket for T {}

/// Under TLS, the server's certificate must bear `name`.
#[cfg_attr(not(feature = "tls"), expect(unused_variables, reason = "only TLS needs them"))]
pub(super) async fn open(
    config: &Config,
    server: &Server,
    name: &str,
) -> Result<Pin<Box<dyn Socket>>, Fault> {
    let stream = match server {
        Server::Tcp { host, port } => connect(host, *port).await?,
        #[cfg(unix)]
        Server::Socket(path) => return Ok(Box::pin(tokio::net::UnixStream::connect(path).await?)),
    };
    #[cfg(feature = "tls")]
    if let Some(tls) = &config.tls {
        return Ok(Box::pin(tls.connect(super::tls::server_name(name)?, stream).await?));
    }
    Ok(Box::pin(stream))
}

async fn connect(host: &str, port: u16) -> Result<TcpStream, Fault> {
    let unknown =
        |_| Fault::new(Kind::Lost, "the host name of Redis cannot be resolved; check its spelling and DNS");
    let addresses: Vec<_> = lookup_host((host, port)).await.map_err(unknown)?.collect();
    let stream = TcpStream::connect(addresses.as_slice()).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub(super) fn closed() -> Fault {
    Fault::new(Kind::Lost, CLOSED)
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        #[cfg(feature = "tls")]
        if let Some(fault) = error.get_ref().and_then(|inner| super::tls::explain(inner.downcast_ref()?)) {
            return fault;
        }
        let cause = match error.kind() {
            ErrorKind::ConnectionRefused => {
                "the connection was refused; check that Redis is running at this address"
            }
            ErrorKind::NotFound => "there is no such socket; check that Redis is running, and its unixsocket",
            ErrorKind::PermissionDenied => {
                "this process may not connect to Redis; check the socket's owner and unixsocketperm, or the firewall"
            }
            ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::AddrNotAvailable => {
                "there is no route to Redis; check the address and the network"
            }
            ErrorKind::ConnectionReset
            | ErrorKind::ConnectionAborted
            | ErrorKind::BrokenPipe
            | ErrorKind::UnexpectedEof => CLOSED,
            _ => return Self::new(Kind::Lost, format!("the connection to Redis failed: {error}")),
        };
        Self::new(Kind::Lost, cause)
    }
}
