//! Where the upstream listens.

use std::fmt;

use http::Uri;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Url(Uri),
    #[cfg(unix)]
    Socket(std::path::PathBuf),
}

impl Address {
    /// Reads what follows `unix:`.
    #[cfg(unix)]
    pub fn socket(text: &str) -> Result<Self, String> {
        let path = text.strip_prefix("//").unwrap_or(text);
        if !path.starts_with('/') || path.ends_with('/') {
            return Err("a socket needs the absolute path of its file, as in unix:/run/app.sock".into());
        }
        match std::os::unix::net::SocketAddr::from_pathname(path) {
            Ok(_) => Ok(Self::Socket(path.into())),
            Err(_) if path.contains('\0') => Err(format!("{path:?} holds a NUL byte")),
            Err(_) => Err(format!("{path:?} is too long for a socket, whose path has about 100 bytes")),
        }
    }

    #[cfg(not(unix))]
    pub fn socket(_: &str) -> Result<Self, String> {
        Err("this system has no Unix sockets".into())
    }

    /// `None` for a Unix socket.
    pub fn url(&self) -> Option<&Uri> {
        match self {
            Self::Url(url) => Some(url),
            #[cfg(unix)]
            Self::Socket(_) => None,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => url.fmt(f),
            #[cfg(unix)]
            Self::Socket(path) => write!(f, "unix:{}", path.display()),
        }
    }
}
