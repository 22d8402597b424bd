//! The store on Redis. `docs/stored-format.md` describes the protocol.

mod breaker;
mod bulk;
mod chunks;
mod cluster;
pub(crate) mod config;
mod dialect;
mod dialer;
mod fault;
mod health;
mod leases;
mod link;
mod lists;
mod login;
mod names;
mod outgoing;
mod pipeline;
mod purges;
mod records;
mod reply;
mod router;
mod script;
mod sentinel;
mod shard;
mod slots;
mod streaks;
mod subscription;
mod supervisor;
#[cfg(feature = "tls")]
mod tls;
mod transport;
pub(crate) mod url;
#[cfg(feature = "tls")]
mod verifier;
mod wire;
mod word;

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use self::dialer::Dialer;
use self::fault::Fault;
use self::link::{Call, Link};
pub(crate) use self::login::LoginSource;
use self::names::Names;
use self::reply::Items;
use self::router::Router;
use self::script::Script;
use self::word::Words;
use super::{Signals, Store};
use crate::error::BuildError;
use crate::stats::RedisHealth;

/// It holds the password, so it has no `Debug`.
pub(crate) struct RedisSettings {
    pub(crate) url: String,
    pub(crate) certificates: Certificates,
    pub(crate) login: Option<LoginSource>,
    pub(crate) namespace: String,
    pub(crate) timeout: Duration,
}

/// All in PEM form. It holds a key, so it has no `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Certificates {
    pub(crate) ca: Option<Vec<u8>>,
    /// The chain and its key.
    pub(crate) client: Option<(Vec<u8>, Vec<u8>)>,
}

impl Certificates {
    /// Names one that is given.
    pub(crate) fn given(&self) -> Option<&'static str> {
        self.ca.as_ref().map(|_| "a CA").or(self.client.as_ref().map(|_| "a client certificate"))
    }
}

pub(crate) struct RedisStore {
    router: Router,
    names: Names,
    /// Outlives a flush of Redis, so that a lost warmed list is not taken for an empty one.
    knew_list: AtomicBool,
    /// The connection of the last sync. Any other may lead to a server that has restarted.
    synced_over: Mutex<Option<Link>>,
}

impl RedisStore {
    /// Checks the URL and the certificates. Nothing connects before [`run`](Store::run).
    pub(crate) fn new(settings: RedisSettings) -> Result<Self, BuildError> {
        let config = url::parse(&settings.url, &settings.certificates)?;
        if config.login.is_some() && settings.login.is_some() {
            return Err(BuildError(
                "the Redis URL has a password, and a login is given too: keep one".into(),
            ));
        }
        // A timeout of 0 would fail every command.
        let timeout = settings.timeout.max(Duration::from_millis(1));
        let names = Names::new(settings.namespace);
        let router = Router::new(Dialer::new(config, settings.login, timeout), &names);
        Ok(Self { router, names, knew_list: AtomicBool::new(false), synced_over: Mutex::default() })
    }

    async fn eval(&self, script: &'static Script, keys: Vec<String>, args: Words) -> Result<Items, Fault> {
        Items::of(self.router.call(&Call::Script { script, keys, args }).await?)
    }

    /// The open connection to the shard that holds the key.
    fn link_beside(&self, key: &str) -> Option<Link> {
        self.router.shard_of(key)?.breaker.closed_link()
    }

    /// Sends the push of a script that has just run on the key `beside`, if the server has kept it from doing so.
    /// A timer backs every push, so its failure is not the caller's.
    async fn publish_for_script(&self, beside: String, message: impl FnOnce() -> Bytes) {
        if self.link_beside(&beside).is_some_and(|link| link.dialect.scripts_lack_publish) {
            let call = Call::Publish { beside, channel: self.names.channel(), message: message() };
            let _ = self.router.call(&call).await;
        }
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn run(&self, signals: &Signals) {
        match self.router.run(&self.names, signals).await {}
    }

    fn health(&self) -> RedisHealth {
        self.router.health.summary()
    }
}
