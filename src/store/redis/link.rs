//! Sends calls over one connection, in the words that its server understands.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use super::dialect::Dialect;
use super::fault::{Fault, Kind};
use super::login::Login;
use super::pipeline::Pipeline;
use super::reply::{Frame, Items};
use super::script::Script;
use super::transport;
use super::wire::Wire;
use super::word::{Words, words};

/// Dropping it closes the socket and fails the commands under way.
pub(super) struct Connection {
    pipeline: Arc<Pipeline>,
    pump: AbortOnDropHandle<Fault>,
    in_cluster: bool,
    pub(super) dialect: Dialect,
    /// What it logged in with, if that can change.
    pub(super) login: Option<Login>,
}

/// Sends commands over a [`Connection`].
#[derive(Clone)]
pub(super) struct Link {
    pipeline: Arc<Pipeline>,
    timeout: Duration,
    in_cluster: bool,
    pub(super) dialect: Dialect,
}

/// A command, with the key that chooses its shard.
pub(super) enum Call {
    Command { name: &'static str, key: String, args: Words },
    Publish { beside: String, channel: String, message: Bytes },
    Script { script: &'static Script, keys: Vec<String>, args: Words },
}

impl Connection {
    pub(super) fn new(wire: Wire, in_cluster: bool, login: Option<Login>) -> Self {
        let (pipeline, pump) = Pipeline::over(wire);
        let pump = AbortOnDropHandle::new(tokio::spawn(pump.run()));
        Self { pipeline, pump, in_cluster, dialect: Dialect::default(), login }
    }

    /// A command fails when the connection has been silent for `timeout`.
    pub(super) fn link(&self, timeout: Duration) -> Link {
        Link { pipeline: self.pipeline.clone(), timeout, in_cluster: self.in_cluster, dialect: self.dialect }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.pump.is_finished()
    }

    /// The connection is of no use after this.
    pub(super) async fn ended(&mut self) -> Fault {
        (&mut self.pump).await.unwrap_or_else(|_| transport::closed())
    }
}

impl Call {
    pub(super) fn key(&self) -> &str {
        match self {
            Self::Command { key, .. } | Self::Publish { beside: key, .. } => key,
            Self::Script { keys, .. } => keys.first().map_or("", String::as_str),
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Command { name, .. } => name,
            Self::Publish { .. } => "PUBLISH",
            Self::Script { script, .. } => script.name,
        }
    }
}

impl Link {
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pipeline, &other.pipeline)
    }

    /// Whether a script's `PUBLISH` says how many nodes got it. In a cluster it counts only those of its own shard.
    pub(super) fn counts_all_listeners(&self) -> bool {
        !self.in_cluster && !self.dialect.scripts_lack_publish
    }

    pub(super) async fn call(&self, call: &Call) -> Result<Frame, Fault> {
        let reply = match call {
            Call::Command { name, key, args } => {
                self.pipeline.send(&[&words![name, key], args], self.timeout).await
            }
            Call::Publish { channel, message, .. } => self.send(words!["PUBLISH", channel, message]).await,
            Call::Script { script, keys, args } => self.run(script, keys, args).await,
        };
        reply.map_err(|fault| match fault.kind {
            Kind::Moved if !self.in_cluster => {
                Fault::new(Kind::Rejected, "Redis is a cluster, so its URL needs redis-cluster://")
            }
            _ => fault,
        })
    }

    async fn run(&self, script: &Script, keys: &[String], args: &Words) -> Result<Frame, Fault> {
        let time = match script.reads_clock && self.dialect.scripts_lack_time {
            true => Some(self.time().await?),
            false => None,
        };
        let send = |name: &str, code: &str| {
            let mut start = words![name, code, keys.len()];
            start.extend(keys);
            let clock = if script.reads_clock { words![time] } else { words![] };
            self.pipeline.send(&[&start, args, &clock], self.timeout)
        };
        match send("EVALSHA", &script.sha1).await {
            Err(fault) if fault.kind == Kind::NoScript => send("EVAL", &script.source).await,
            reply => reply,
        }
    }

    /// In microseconds since the Unix epoch.
    pub(super) async fn time(&self) -> Result<u64, Fault> {
        let mut reply = Items::of(self.send(words!["TIME"]).await?)?;
        let mut part = || reply.parse::<u64>();
        Ok(part()?.saturating_mul(1_000_000).saturating_add(part()?))
    }

    pub(super) fn send(&self, command: Words) -> impl Future<Output = Result<Frame, Fault>> + use<> {
        self.pipeline.send(&[&command], self.timeout)
    }
}
