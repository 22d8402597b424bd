//! Makes fred clients, each for one server.
//!
//! fred never reconnects here. Its router can end while the client still says that it is
//! connected, so the supervisor watches the router's task and dials a new client instead.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fred::clients::Client;
use fred::error::{Error, ErrorKind};
use fred::interfaces::{ClientLike, ServerInterface};
use fred::types::config::{Config, ConnectionConfig, PerformanceConfig, Server, ServerConfig, TcpConfig};
use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::dialect::Dialect;
use super::fault::{Fault, Kind};
use super::health::Address;
use super::link::{Connection, MAX_IN_FLIGHT};
use super::login::LoginSource;
use super::progress::Progress;
use crate::store::PUSH_BACKLOG;

/// Steps, such as trying one sentinel, that an attempt to connect may spend its patience on.
const CONNECT_STEPS: u32 = 8;

/// Sentinels that are remembered beside the URL's. Those heard of longest ago give way.
const FOUND_SENTINELS: usize = 16;

/// It holds the password, so it has no `Debug`.
#[derive(Clone)]
pub(super) struct Dialer {
    config: Config,
    pub(super) login: Option<LoginSource>,
    pub(super) timeout: Duration,
    in_cluster: bool,
    found_sentinels: Arc<Mutex<Vec<Server>>>,
}

impl Dialer {
    pub(super) fn new(config: Config, login: Option<LoginSource>, timeout: Duration) -> Self {
        let in_cluster = config.server.is_clustered();
        Self { config, login, timeout, in_cluster, found_sentinels: Arc::default() }
    }

    /// The nodes in the URL, if it is a cluster's. Each is dialled through [`to_node`](Self::to_node).
    pub(super) fn cluster_seeds(&self) -> Option<Vec<Server>> {
        self.in_cluster.then(|| self.config.server.hosts())
    }

    pub(super) fn to_node(&self, server: Server) -> Self {
        // A cluster announces its nodes by address, while their certificates bear the name in the URL.
        #[cfg(feature = "tls")]
        let server = {
            let is_address = |host: &str| host.parse::<std::net::IpAddr>().is_ok();
            let name = Some(self.host()).filter(|name| is_address(&server.host) && !is_address(name));
            Server { tls_server_name: name.map(Into::into), ..server }
        };
        let config = Config { server: ServerConfig::Centralized { server }, ..self.config.clone() };
        Self { config, ..self.clone() }
    }

    /// The first, if there are several.
    pub(super) fn host(&self) -> String {
        self.config.server.hosts().first().map(|server| server.host.to_string()).unwrap_or_default()
    }

    pub(super) fn address(&self) -> Address {
        let written = |server: &Server| match (&*server.host, server.port) {
            (socket, 0) => socket.to_owned(),
            (host, port) if host.contains(':') => format!("[{host}]:{port}"),
            (host, port) => format!("{host}:{port}"),
        };
        let hosts = self.config.server.hosts().iter().map(written).collect::<Vec<_>>().join(", ");
        if self.config.server.is_sentinel() {
            format!("the primary behind {hosts}").into()
        } else {
            hosts.into()
        }
    }

    /// How long one step of connecting may take. It is several round trips, with TLS.
    pub(super) fn patience(&self) -> Duration {
        self.timeout.saturating_mul(4).max(Duration::from_secs(1))
    }

    pub(super) async fn dial(&self) -> Result<Connection, Fault> {
        let mut config = Config { server: self.servers(), ..self.config.clone() };
        let mut login = None;
        if let Some(source) = &self.login {
            let login = login.insert(source.login().await?);
            (config.username, config.password) = (login.user.clone(), Some(login.password.clone()));
        }
        match self.connect(config).await {
            Ok(connection) => {
                self.remember(connection.client.sentinel_nodes().unwrap_or_default());
                Ok(Connection { login, ..connection })
            }
            Err(fault) if fault.kind == Kind::NoSentinel => {
                Err(self.sentinel_rejection().await.unwrap_or(fault))
            }
            Err(fault) => Err(fault),
        }
    }

    /// fred tries sentinels one after another, so a silent one that came first would slow every attempt.
    /// The URL's go before those that were found, whose addresses may not be reachable from here.
    fn servers(&self) -> ServerConfig {
        let mut servers = self.config.server.clone();
        if let ServerConfig::Sentinel { hosts, .. } = &mut servers {
            let mut found = self.found_sentinels.lock().clone();
            found.retain(|sentinel| !hosts.contains(sentinel));
            fastrand::shuffle(hosts);
            fastrand::shuffle(&mut found);
            hosts.append(&mut found);
        }
        servers
    }

    /// A sentinel lists only the others, so the list grows and is not replaced.
    fn remember(&self, sentinels: Vec<Server>) {
        let mut found = self.found_sentinels.lock();
        found.retain(|known| !sentinels.contains(known));
        found.splice(..0, sentinels);
        found.truncate(FOUND_SENTINELS);
    }

    /// fred does not say why it could use no sentinel, so this logs in to each as to a plain server.
    async fn sentinel_rejection(&self) -> Option<Fault> {
        let ServerConfig::Sentinel { hosts, username, password, .. } = &self.config.server else {
            return None;
        };
        let attempts = hosts.iter().map(|host| {
            self.connect(Config {
                server: ServerConfig::Centralized { server: host.clone() },
                username: username.clone(),
                password: password.clone(),
                database: None,
                ..self.config.clone()
            })
        });
        let mut faults = join_all(attempts).await.into_iter().filter_map(Result::err);
        faults.find(|fault| fault.kind == Kind::Rejected).map(|fault| fault.within("at a sentinel"))
    }

    async fn connect(&self, config: Config) -> Result<Connection, Fault> {
        let client = self.client(config);
        let mut connected = pin!(client.wait_for_connect());
        // The first poll starts listening, which must come before the router can announce anything.
        let _ = connected.as_mut().now_or_never();
        let router = AbortOnDropHandle::new(client.connect());
        tokio::time::timeout(self.patience().saturating_mul(CONNECT_STEPS), connected)
            .await
            .map_err(|_| {
                Fault::new(Kind::Unavailable, "connecting to Redis takes too long; check the network")
            })?
            .map_err(|error| self.explain(error))?;
        Ok(Connection {
            client: client.clone(),
            router,
            dialect: Dialect::default(),
            in_cluster: self.in_cluster,
            login: None,
            progress: Arc::new(Progress::new()),
        })
    }

    /// A plain port waits in silence for the rest of what it takes for a command.
    fn explain(&self, error: Error) -> Fault {
        if *error.kind() == ErrorKind::Timeout && self.config.uses_tls() {
            let problem =
                "Redis does not answer in time; check that this is its TLS port, its load and the network";
            return Fault::new(Kind::Unavailable, problem);
        }
        error.into()
    }

    fn client(&self, config: Config) -> Client {
        let connection = ConnectionConfig {
            connection_timeout: self.patience(),
            internal_command_timeout: self.patience(),
            max_command_attempts: 1,
            // The queue also holds commands whose callers have gone.
            max_command_buffer_len: 2 * MAX_IN_FLIGHT,
            // A replica still serves hits, so READONLY is left to the supervisor.
            reconnect_errors: Vec::new(),
            tcp: TcpConfig { nodelay: Some(true), ..TcpConfig::default() },
            ..ConnectionConfig::default()
        };
        let performance = PerformanceConfig {
            default_command_timeout: self.patience(),
            broadcast_channel_capacity: PUSH_BACKLOG,
            ..PerformanceConfig::default()
        };
        // `fail_fast` makes the router end with the first attempt's error. The supervisor tries again.
        Client::new(Config { fail_fast: true, ..config }, Some(performance), Some(connection), None)
    }
}
