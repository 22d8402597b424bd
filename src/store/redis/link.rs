//! One fred client, for the life of one connection.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fred::clients::{Client, WithOptions};
use fred::error::Error;
use fred::interfaces::{ClientLike, HashesInterface};
use fred::types::config::Options;
use fred::types::{ClusterHash, CustomCommand, Resp3Frame as Frame, Value};
use tokio_util::task::AbortOnDropHandle;

use super::dialect::Dialect;
use super::fault::{Fault, Kind};
use super::login::Login;
use super::progress::{Progress, Sent};
use super::reply::Items;
use super::script::Script;
use super::transport;
use super::word::Word;

/// Commands awaiting a reply from one shard. A further one fails at once.
pub(super) const MAX_IN_FLIGHT: usize = 32_768;

/// Dropping it closes the sockets and fails the commands under way, even if Redis is frozen.
pub(super) struct Connection {
    pub(super) client: Client,
    pub(super) router: AbortOnDropHandle<Result<(), Error>>,
    pub(super) dialect: Dialect,
    pub(super) in_cluster: bool,
    /// What it logged in with, if that can change.
    pub(super) login: Option<Login>,
    pub(super) progress: Arc<Progress>,
}

/// Sends commands over a [`Connection`].
#[derive(Clone)]
pub(super) struct Link {
    wire: Arc<Wire>,
    in_cluster: bool,
    pub(super) dialect: Dialect,
}

struct Wire {
    client: WithOptions<Client>,
    progress: Arc<Progress>,
    timeout: Duration,
}

/// A command, with the key that chooses its shard.
pub(super) enum Call {
    Read { key: String, field: Bytes },
    Command { name: &'static str, key: String, args: Vec<Value> },
    Publish { beside: String, channel: String, message: Bytes },
    Script { script: &'static Script, keys: Vec<String>, args: Vec<Value> },
}

impl Connection {
    /// A command fails when the connection has been silent for `timeout`.
    pub(super) fn link(&self, timeout: Duration) -> Link {
        // Zero turns off fred's timer, which would count the wait behind other commands.
        let options = Options { timeout: Some(Duration::ZERO), fail_fast: true, ..Options::default() };
        Link {
            wire: Arc::new(Wire {
                client: self.client.with_options(&options),
                progress: self.progress.clone(),
                timeout,
            }),
            in_cluster: self.in_cluster,
            dialect: self.dialect,
        }
    }

    /// Resolves when the router has ended. The connection is of no use after that.
    pub(super) async fn ended(&mut self) -> Fault {
        match (&mut self.router).await {
            Ok(Err(error)) => error.into(),
            _ => transport::closed(),
        }
    }
}

impl Call {
    pub(super) fn key(&self) -> &str {
        match self {
            Self::Read { key, .. } | Self::Command { key, .. } | Self::Publish { beside: key, .. } => key,
            Self::Script { keys, .. } => keys.first().map_or("", String::as_str),
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Read { .. } => "HGET",
            Self::Command { name, .. } => name,
            Self::Publish { .. } => "PUBLISH",
            Self::Script { script, .. } => script.name,
        }
    }
}

impl Link {
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.wire.progress, &other.wire.progress)
    }

    /// Whether a script's `PUBLISH` says how many nodes got it. In a cluster it counts only those of its own shard.
    pub(super) fn counts_all_listeners(&self) -> bool {
        !self.in_cluster && !self.dialect.scripts_lack_publish
    }

    pub(super) async fn call(&self, call: &Call) -> Result<Frame, Fault> {
        self.perform(call).await.map_err(|fault| match fault.kind {
            Kind::Moved if !self.in_cluster => {
                Fault::new(Kind::Rejected, "Redis is a cluster, so its URL needs redis-cluster://")
            }
            _ => fault,
        })
    }

    async fn perform(&self, call: &Call) -> Result<Frame, Fault> {
        match call {
            // fred flushes the socket after each custom command. Its own HGETs share a write.
            Call::Read { key, field } => {
                let wire = self.wire.clone();
                let (key, field) = (key.clone(), field.clone());
                let read = Sent::new(async move {
                    let reply = pin!(wire.client.hget::<Value, _, _>(key, field));
                    wire.progress.wait_for(reply, wire.timeout).await
                });
                let record = read.await?.into_bytes();
                Ok(record.map_or(Frame::Null, |data| Frame::BlobString { data, attributes: None }))
            }
            Call::Command { name, key, args } => {
                self.send(name, [key.as_str().into()].into_iter().chain(args.iter().cloned()).collect()).await
            }
            Call::Publish { channel, message, .. } => {
                self.send("PUBLISH", vec![channel.as_str().into(), message.clone().into_word()]).await
            }
            Call::Script { script, keys, args } => {
                let clock = match (script.reads_clock, self.dialect.scripts_lack_time) {
                    (true, true) => Some(Some(self.time().await?)),
                    (reads_clock, _) => reads_clock.then_some(None),
                };
                let with = |code: &'static str| {
                    let mut words = Vec::with_capacity(keys.len() + args.len() + 3);
                    words.extend([code.into_word(), keys.len().into_word()]);
                    words.extend(keys.iter().map(|key| key.clone().into_word()));
                    words.extend_from_slice(args);
                    words.extend(clock.map(Word::into_word));
                    words
                };
                match self.send("EVALSHA", with(&script.sha1)).await {
                    Err(fault) if fault.kind == Kind::NoScript => {
                        self.send("EVAL", with(&script.source)).await
                    }
                    reply => reply,
                }
            }
        }
    }

    /// In microseconds since the Unix epoch.
    pub(super) async fn time(&self) -> Result<u64, Fault> {
        let mut reply = Items::of(self.send("TIME", Vec::new()).await?)?;
        let mut part = || reply.text(|digits| digits.parse::<u64>().ok());
        Ok(part()?.saturating_mul(1_000_000).saturating_add(part()?))
    }

    pub(super) async fn log_in(&self, login: &Login) -> Result<(), Fault> {
        let words = login.user.iter().chain([&login.password]).map(|word| word.as_str().into());
        self.send("AUTH", words.collect()).await.map(drop)
    }

    pub(super) async fn send(&self, name: &'static str, args: Vec<Value>) -> Result<Frame, Fault> {
        let command = CustomCommand::new_static(name, ClusterHash::FirstKey, false);
        let wire = self.wire.clone();
        let sent = Sent::new(async move {
            let reply = pin!(wire.client.custom_raw(command, args));
            wire.progress.wait_for(reply, wire.timeout).await
        });
        match sent.await? {
            Frame::SimpleError { data, .. } => Err(Fault::from_reply(&data)),
            frame => Ok(frame),
        }
    }
}
