//! Opens connections to one primary, and logs in. A connection that ends is never mended: the supervisor dials another.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::config::{Config, Server, Servers};
use super::fault::{Fault, Kind};
use super::health::Address;
use super::link::Connection;
use super::login::{Login, LoginSource};
use super::sentinel::{self, Found};
use super::transport;
use super::wire::Wire;
use super::word::words;

/// It holds the password, so it has no `Debug`.
#[derive(Clone)]
pub(super) struct Dialer {
    config: Config,
    pub(super) login: Option<LoginSource>,
    pub(super) timeout: Duration,
    /// Of a cluster, the node that it dials.
    node: Option<Server>,
    found_sentinels: Arc<Found>,
}

impl Dialer {
    pub(super) fn new(config: Config, login: Option<LoginSource>, timeout: Duration) -> Self {
        Self { config, login, timeout, node: None, found_sentinels: Arc::default() }
    }

    /// The nodes in the URL, if it is a cluster's. Each is dialled through [`to_node`](Self::to_node).
    pub(super) fn cluster_seeds(&self) -> Option<Vec<Server>> {
        if let Servers::Cluster(seeds) = &self.config.servers { Some(seeds.clone()) } else { None }
    }

    pub(super) fn to_node(&self, node: Server) -> Self {
        Self { node: Some(node), ..self.clone() }
    }

    fn servers(&self) -> &[Server] {
        self.node.as_ref().map_or(self.config.servers.all(), std::slice::from_ref)
    }

    /// The first, if there are several.
    pub(super) fn host(&self) -> &str {
        self.servers().first().map_or("", Server::host)
    }

    pub(super) fn address(&self) -> Address {
        let servers = self.servers().iter().map(Server::to_string).collect::<Vec<_>>().join(", ");
        match self.config.servers {
            Servers::Sentinels(_) => format!("the primary behind {servers}").into(),
            Servers::One(_) | Servers::Cluster(_) => servers.into(),
        }
    }

    /// How long one step of connecting may take. It is several round trips, with TLS.
    pub(super) fn patience(&self) -> Duration {
        self.timeout.saturating_mul(4).max(Duration::from_secs(1))
    }

    pub(super) async fn dial(&self) -> Result<Connection, Fault> {
        let (wire, login) = self.open().await?;
        Ok(Connection::new(wire, self.node.is_some(), login))
    }

    /// Also returns what it logged in with, if that can change.
    pub(super) async fn open(&self) -> Result<(Wire, Option<Login>), Fault> {
        let fetched = match &self.login {
            Some(source) => Some(source.login().await?),
            None => None,
        };
        let login = fetched.as_ref().or(self.config.login.as_ref());
        let mut wire = match (&self.config.servers, self.servers()) {
            (Servers::Sentinels(sentinels), _) => {
                let connect = |server, login| self.connect(server, login);
                sentinel::reach_primary(sentinels, &self.found_sentinels, login, connect, self.patience())
                    .await?
            }
            (_, [server, ..]) => self.connect(server.clone(), login).await?,
            (_, []) => return Err(transport::closed()),
        };
        if let Some(database) = self.config.database {
            wire.ask(words!["SELECT", u64::from(database)], self.patience()).await?;
        }
        Ok((wire, fetched))
    }

    async fn connect(&self, server: Server, login: Option<&Login>) -> Result<Wire, Fault> {
        let opening = transport::open(&self.config, &server, self.certified_name(&server));
        let socket = timeout(self.patience(), opening).await.map_err(|_| self.too_slow())??;
        let mut wire = Wire::new(socket);
        match (login, &self.config.servers) {
            (Some(login), _) => drop(wire.ask(login.command(), self.patience()).await?),
            // A server that turns this client away says why in its first reply. With sentinels, a question follows anyway.
            (None, Servers::Sentinels(_)) => {}
            (None, _) => drop(wire.ask(words!["PING"], self.patience()).await?),
        }
        Ok(wire)
    }

    /// A cluster announces its nodes by address, while their certificates bear the name in the URL.
    fn certified_name<'a>(&'a self, server: &'a Server) -> &'a str {
        let is_address = |server: &Server| server.host().parse::<IpAddr>().is_ok();
        match self.config.servers.all() {
            [seed, ..] if self.node.is_some() && is_address(server) && !is_address(seed) => seed.host(),
            _ => server.host(),
        }
    }

    /// A plain port waits in silence for the rest of what it takes for a command.
    fn too_slow(&self) -> Fault {
        #[cfg(feature = "tls")]
        if self.config.tls.is_some() {
            let problem =
                "Redis does not answer in time; check that this is its TLS port, its load and the network";
            return Fault::new(Kind::Unavailable, problem);
        }
        Fault::new(Kind::Unavailable, "Redis does not answer in time; check its address and the network")
    }
}
