//! Connects to one shard, probes, subscribes and starts over. It alone moves that shard's breaker.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify, watch};
use tokio::time::{Instant, sleep};

use super::breaker::Circuit;
use super::dialect::Dialect;
use super::fault::{Fault, Kind};
use super::health::{Condition, Defects, Health};
use super::link::{Call, Connection, Link};
use super::login::Login;
use super::names::Names;
use super::script::PROBE;
use super::shard::Shard;
use super::subscription::Subscription;
use super::word::words;
use crate::store::Signals;

/// The least time between two attempts to connect, and between two probes.
pub(super) const RETRY: Duration = Duration::from_millis(200);

/// How often Redis is asked again after it has refused something.
pub(super) const RECHECK: Duration = Duration::from_secs(1);

/// A probe gets this long however short the command timeout is, since its failure opens the breaker.
const LEAST_PROBE_TIMEOUT: Duration = Duration::from_millis(250);

/// What the supervisors of all shards share.
pub(super) struct Common<'a> {
    pub(super) names: &'a Names,
    pub(super) signals: &'a Signals,
    pub(super) health: &'a Health,
    /// Its holder keeps the one subscription. A cluster carries each message to all of its nodes.
    pub(super) listener: tokio::sync::Mutex<()>,
}

/// A turn as the listener, and the subscription if it could be had.
type Turn<'a> = (MutexGuard<'a, ()>, Option<Subscription>);

/// Dropping it opens the breaker.
pub(super) struct Supervisor<'a> {
    shard: Arc<Shard>,
    common: &'a Common<'a>,
    defects: Mutex<Defects>,
    login_changed: Notify,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(shard: Arc<Shard>, common: &'a Common<'a>) -> Self {
        // An earlier supervisor leaves the breaker open.
        shard.breaker.set(Circuit::Dialing);
        Self { shard, common, defects: Mutex::default(), login_changed: Notify::new() }
    }

    pub(super) async fn run(self) -> Infallible {
        loop {
            let began = Instant::now();
            let pause = match self.session().await {
                Ok(()) => {
                    tracing::debug!("replacing the connection to Redis");
                    self.shard.breaker.set(Circuit::Dialing);
                    RETRY
                }
                Err(fault) => self.open_breaker(self.located(fault)),
            };
            sleep(pause.saturating_sub(began.elapsed())).await;
        }
    }

    /// Serves over one connection. `Ok` means that another is worth trying before the breaker opens.
    async fn session(&self) -> Result<(), Fault> {
        let Shard { dialer, breaker, bulk, .. } = &*self.shard;
        let mut connection = dialer.dial().await?;
        let (link, login) = (self.probing_link(&connection), connection.login.take());
        let mut doubts = breaker.doubts();
        let writes = self.probe(&link, self.shard.probe_key()).await?;
        connection.dialect =
            Dialect::of(&link, &self.shard.probe_key(), &self.common.names.channel()).await?;
        let turn = match self.common.listener.try_lock() {
            Ok(place) => Some((place, self.subscribe(&link).await)),
            Err(_) => None,
        };
        self.report_defects(|defects| *defects = Defects { writes, login: None });
        bulk.follow(Some(dialer.clone()));
        breaker.set(Circuit::Closed(connection.link(breaker.timeout)));
        self.common.signals.wake_all();
        tokio::select! {
            biased;
            _ = connection.ended() => Ok(()),
            verdict = self.settle_doubts(&link, &mut doubts) => verdict,
            never = self.keep_subscribed(&link, turn) => match never {},
            never = self.keep_logged_in(&link, login) => match never {},
        }
    }

    /// Probes after a command has failed, and then every second for as long as writes are refused.
    async fn settle_doubts(&self, link: &Link, doubts: &mut watch::Receiver<String>) -> Result<(), Fault> {
        loop {
            let is_writable = self.defects.lock().writes.is_none();
            let key = if is_writable && doubts.changed().await.is_ok() {
                doubts.borrow_and_update().clone()
            } else {
                self.shard.probe_key()
            };
            let writes = match self.probe(link, key.clone()).await {
                Err(fault) if fault.kind == Kind::Lost => return Ok(()),
                verdict => verdict?,
            };
            let demoted = writes.as_ref().is_some_and(|fault| fault.kind == Kind::ReadOnly);
            let pause = if writes.is_some() { RECHECK } else { RETRY };
            self.report_defects(|defects| defects.writes = writes);
            if demoted && self.primary_has_moved(key).await {
                return Ok(());
            }
            sleep(pause).await;
        }
    }

    /// After a failover, the sentinels or the host's name lead to another server.
    async fn primary_has_moved(&self, key: String) -> bool {
        match self.shard.dialer.dial().await {
            Ok(fresh) => matches!(self.probe(&self.probing_link(&fresh), key).await, Ok(None)),
            Err(_) => false,
        }
    }

    /// Gives up its turn with each subscription, so that a shard where one works gets to try.
    async fn keep_subscribed(&self, link: &Link, mut turn: Option<Turn<'a>>) -> Infallible {
        let signals = self.common.signals;
        loop {
            let (_place, subscription) = match turn.take() {
                Some(turn) => turn,
                None => {
                    let turn = (self.common.listener.lock().await, self.subscribe(link).await);
                    signals.wake_all();
                    turn
                }
            };
            let (began, pause) = (Instant::now(), if subscription.is_some() { RETRY } else { RECHECK });
            if let Some(subscription) = subscription {
                tokio::select! {
                    fault = subscription.listen(link, signals) => {
                        tracing::debug!(%fault, "replacing the subscription to Redis");
                        // A silent Redis is found out here even if no caller needs it.
                        self.shard.breaker.doubt(self.shard.probe_key());
                    }
                    // A subscribed connection cannot log in again.
                    () = self.login_changed.notified() => continue,
                }
            }
            // Without pushes, waiters look again a few times a second and do not sit out a lease.
            while began.elapsed() < pause {
                sleep(RETRY).await;
                signals.wake_all();
            }
        }
    }

    async fn subscribe(&self, publisher: &Link) -> Option<Subscription> {
        let Common { names, signals, health, .. } = self.common;
        let attempt = Subscription::open(&self.shard.dialer, names.channel(), publisher, signals).await;
        let attempt = attempt.map_err(|fault| self.located(fault.within("Redis delivers no pushes")));
        health.report_pushes(attempt.as_ref().err().cloned());
        attempt.ok()
    }

    /// A server may close a connection whose token has expired. Until then, a failure here stops nothing.
    async fn keep_logged_in(&self, link: &Link, login: Option<Login>) -> Infallible {
        let (Some(source), Some(mut current)) = (&self.shard.dialer.login, login) else {
            return pending().await;
        };
        let mut pause = source.interval;
        loop {
            sleep(pause).await;
            let renewal = async {
                let login = source.login().await?;
                if login != current {
                    link.send(login.command()).await?;
                    current = login;
                    self.shard.bulk.follow(Some(self.shard.dialer.clone()));
                    self.login_changed.notify_waiters();
                }
                Ok::<_, Fault>(())
            };
            let fault =
                renewal.await.err().map(|fault| self.located(fault.within("the login is not renewed")));
            pause = if fault.is_some() { RECHECK.min(source.interval) } else { source.interval };
            self.report_defects(|defects| defects.login = fault);
        }
    }

    /// Fails if the shard is of no use. If it only refuses writes, returns that refusal.
    async fn probe(&self, link: &Link, key: String) -> Result<Option<Fault>, Fault> {
        match link.call(&Call::Script { script: &PROBE, keys: vec![key], args: words![] }).await {
            Ok(_) => Ok(None),
            Err(fault) => match fault.kind {
                Kind::Moving | Kind::Moved => Ok(None),
                Kind::Lost | Kind::Unavailable | Kind::Rejected => Err(fault),
                _ => Ok(Some(self.located(fault))),
            },
        }
    }

    fn probing_link(&self, connection: &Connection) -> Link {
        connection.link(self.shard.breaker.timeout.max(LEAST_PROBE_TIMEOUT))
    }

    fn located(&self, fault: Fault) -> Fault {
        fault.within(&self.shard.breaker.address)
    }

    fn report_defects(&self, update: impl FnOnce(&mut Defects)) {
        let mut defects = self.defects.lock();
        update(&mut defects);
        self.common.health.report_shard(&self.shard.breaker.address, Condition::Up(defects.clone()));
    }

    /// Returns how long to leave between this attempt and the next.
    fn open_breaker(&self, problem: Fault) -> Duration {
        let pause = if problem.kind == Kind::Rejected { RECHECK } else { RETRY };
        self.common.health.report_shard(&self.shard.breaker.address, Condition::Down(problem.clone()));
        self.disconnect(problem);
        pause
    }

    fn disconnect(&self, problem: Fault) {
        self.shard.bulk.follow(None);
        if !self.shard.breaker.set(Circuit::Open(problem)) {
            self.common.signals.wake_all();
        }
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        self.disconnect(Fault::disconnected());
    }
}
