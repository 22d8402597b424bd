//! One fred client, for the life of one connection.
//!
//! fred never reconnects here. Its router can end while the client still says that it is
//! connected, so the supervisor watches the router's task and dials a new client instead.

use std::pin::pin;
use std::time::Duration;

use fred::clients::{Client, WithOptions};
use fred::error::Error;
use fred::interfaces::ClientLike;
use fred::types::config::{
    Config, ConnectionConfig, Options, PerformanceConfig, Server, ServerConfig, TcpConfig,
};
use fred::types::{ClusterHash, CustomCommand, Resp3Frame as Frame, Value};
use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::fault::{Fault, Kind};
use super::script::Script;
use crate::store::PUSH_BACKLOG;

/// Commands awaiting a reply on one node. A further one fails at once.
pub(super) const MAX_IN_FLIGHT: usize = 32_768;

/// Steps, such as trying one sentinel, that an attempt to connect may spend its patience on.
const CONNECT_STEPS: u32 = 8;

/// Makes connections. It holds the password, so it has no `Debug`.
#[derive(Clone)]
pub(super) struct Dialer {
    config: Config,
    timeout: Duration,
    /// The cluster's primaries when it last answered, since the node in the URL may be the one to die.
    primaries: Vec<Server>,
}

/// Dropping it closes the sockets and fails the commands under way, even if Redis is frozen.
pub(super) struct Connection {
    pub(super) client: Client,
    router: AbortOnDropHandle<Result<(), Error>>,
}

/// Sends commands over a [`Connection`].
#[derive(Clone)]
pub(super) struct Link(WithOptions<Client>);

/// A command, with the key that chooses its shard.
pub(super) enum Call {
    Command { name: &'static str, key: String, args: Vec<Value> },
    Script { script: &'static Script, keys: Vec<String>, args: Vec<Value> },
}

impl Dialer {
    pub(super) fn new(config: Config, timeout: Duration) -> Self {
        Self { config, timeout, primaries: Vec::new() }
    }

    /// How long one step of connecting may take. It is several round trips, with TLS.
    pub(super) fn patience(&self) -> Duration {
        self.timeout.saturating_mul(4).max(Duration::from_secs(1))
    }

    pub(super) async fn dial(&mut self) -> Result<Connection, Fault> {
        let client = self.client();
        let mut connected = pin!(client.wait_for_connect());
        // The first poll starts listening, which must come before the router can announce anything.
        let _ = connected.as_mut().now_or_never();
        let router = AbortOnDropHandle::new(client.connect());
        tokio::time::timeout(self.patience().saturating_mul(CONNECT_STEPS), connected)
            .await
            .map_err(|_| Fault::new(Kind::Unavailable, "connecting to Redis takes too long"))??;
        if client.is_clustered() {
            self.primaries = client.active_connections();
        }
        Ok(Connection { client: client.clone(), router })
    }

    fn client(&self) -> Client {
        // `fail_fast` makes the router end with the first attempt's error. The supervisor tries again.
        let mut config = Config { fail_fast: true, ..self.config.clone() };
        if let ServerConfig::Clustered { hosts, .. } | ServerConfig::Sentinel { hosts, .. } =
            &mut config.server
        {
            hosts.extend_from_slice(&self.primaries);
            // In a fixed order, a frozen first host would slow every attempt.
            fastrand::shuffle(hosts);
        }
        let connection = ConnectionConfig {
            connection_timeout: self.patience(),
            internal_command_timeout: self.patience(),
            max_command_attempts: 1,
            // Following an ASK would end the router. A MOVED still refreshes the slot map.
            max_redirections: 0,
            // The queue also holds commands whose callers have gone.
            max_command_buffer_len: 2 * MAX_IN_FLIGHT,
            reconnect_errors: Vec::new(),
            tcp: TcpConfig { nodelay: Some(true), ..TcpConfig::default() },
            ..ConnectionConfig::default()
        };
        let performance = PerformanceConfig {
            default_command_timeout: self.patience(),
            broadcast_channel_capacity: PUSH_BACKLOG,
            ..PerformanceConfig::default()
        };
        Client::new(config, Some(performance), Some(connection), None)
    }
}

impl Connection {
    /// The timeout is fred's own, which also keeps a command from being sent after it has run out.
    pub(super) fn link(&self, timeout: Duration) -> Link {
        Link(self.client.with_options(&Options {
            timeout: Some(timeout),
            fail_fast: true,
            ..Options::default()
        }))
    }

    /// Resolves when the router has ended. The connection is of no use after that.
    pub(super) async fn ended(&mut self) -> Fault {
        match (&mut self.router).await {
            Ok(Err(error)) => error.into(),
            _ => Fault::new(Kind::Lost, "the connection to Redis has ended"),
        }
    }
}

impl Call {
    pub(super) fn key(&self) -> &str {
        match self {
            Self::Command { key, .. } => key,
            Self::Script { keys, .. } => keys.first().map_or("", String::as_str),
        }
    }
}

impl Link {
    pub(super) fn is(&self, other: &Self) -> bool {
        self.0.id() == other.0.id()
    }

    pub(super) async fn call(&self, call: &Call) -> Result<Frame, Fault> {
        match call {
            Call::Command { name, key, args } => {
                self.send(name, key, [key.as_str().into()].into_iter().chain(args.iter().cloned()).collect())
                    .await
            }
            Call::Script { script, keys, args } => {
                let with = |code: &str| {
                    let head = [code.into(), keys.len().to_string().into()].into_iter();
                    head.chain(keys.iter().map(|key| key.as_str().into()))
                        .chain(args.iter().cloned())
                        .collect()
                };
                // EVAL teaches just the shard that lacks the script. fred's reload would stall them all.
                match self.send("EVALSHA", call.key(), with(&script.sha1)).await {
                    Err(fault) if fault.kind == Kind::NoScript => {
                        self.send("EVAL", call.key(), with(script.source)).await
                    }
                    reply => reply,
                }
            }
        }
    }

    pub(super) async fn send(
        &self,
        name: &'static str,
        route: &str,
        args: Vec<Value>,
    ) -> Result<Frame, Fault> {
        let slot = ClusterHash::Custom(fred::util::redis_keyslot(route.as_bytes()));
        match self.0.custom_raw(CustomCommand::new_static(name, slot, false), args).await? {
            Frame::SimpleError { data, .. } => Err(Fault::from_reply(&data)),
            frame => Ok(frame),
        }
    }
}
