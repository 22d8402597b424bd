//! Makes fred clients.
//!
//! fred never reconnects here. Its router can end while the client still says that it is
//! connected, so the supervisor watches the router's task and dials a new client instead.

use std::pin::pin;
use std::time::Duration;

use fred::clients::Client;
use fred::interfaces::{ClientLike, ClusterInterface};
use fred::types::config::{Config, ConnectionConfig, PerformanceConfig, Server, ServerConfig, TcpConfig};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use super::dialect::Dialect;
use super::fault::{Fault, Kind};
use super::link::{Connection, MAX_IN_FLIGHT};
use crate::store::PUSH_BACKLOG;

/// Steps, such as trying one sentinel, that an attempt to connect may spend its patience on.
const CONNECT_STEPS: u32 = 8;

/// It holds the password, so it has no `Debug`.
#[derive(Clone)]
pub(super) struct Dialer {
    config: Config,
    timeout: Duration,
    /// The cluster's primaries when it last answered, since the node in the URL may be the one to die.
    primaries: Vec<Server>,
    last_dial_worked: bool,
}

impl Dialer {
    pub(super) fn new(config: Config, timeout: Duration) -> Self {
        Self { config, timeout, primaries: Vec::new(), last_dial_worked: false }
    }

    /// How long one step of connecting may take. It is several round trips, with TLS.
    pub(super) fn patience(&self) -> Duration {
        self.timeout.saturating_mul(4).max(Duration::from_secs(1))
    }

    pub(super) async fn dial(&mut self) -> Result<Connection, Fault> {
        let dialed = self.connect(Config { server: self.servers(), ..self.config.clone() }).await;
        self.last_dial_worked = dialed.is_ok();
        match dialed {
            Ok(connection) => {
                let cluster = connection.client.cached_cluster_state();
                self.primaries = cluster.map(|cluster| cluster.unique_primary_nodes()).unwrap_or_default();
                Ok(connection)
            }
            Err(fault) if fault.kind == Kind::NoSentinel => {
                Err(self.sentinel_rejection().await.unwrap_or(fault))
            }
            Err(fault) => Err(fault),
        }
    }

    /// fred tries hosts one after another, so a silent one that came first would slow every attempt.
    fn servers(&self) -> ServerConfig {
        let mut servers = self.config.server.clone();
        match &mut servers {
            ServerConfig::Clustered { hosts, .. } if self.last_dial_worked => {
                hosts.clone_from(&self.primaries)
            }
            ServerConfig::Clustered { hosts, .. } => hosts.extend_from_slice(&self.primaries),
            ServerConfig::Sentinel { hosts, .. } => fastrand::shuffle(hosts),
            _ => {}
        }
        servers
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
            .map_err(|_| Fault::new(Kind::Unavailable, "connecting to Redis takes too long"))??;
        Ok(Connection { client: client.clone(), router, dialect: Dialect::default() })
    }

    fn client(&self, config: Config) -> Client {
        let connection = ConnectionConfig {
            connection_timeout: self.patience(),
            internal_command_timeout: self.patience(),
            max_command_attempts: 1,
            // Following an ASK would end the router. A MOVED still refreshes the slot map.
            max_redirections: 0,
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
