//! Connects, probes, subscribes and starts over. It alone moves the breaker and reports the state.

use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::breaker::{Breaker, Circuit};
use super::bulk::Bulk;
use super::dialect::Dialect;
use super::dialer::Dialer;
use super::fault::{Fault, Kind};
use super::link::{Call, Connection, Link};
use super::names::Names;
use super::script::PROBE;
use super::subscription::Subscription;
use crate::stats::RedisState;
use crate::store::Signals;

/// The least time between two attempts to connect, and between two probes.
const RETRY: Duration = Duration::from_millis(200);

/// How often Redis is asked again after it has refused something.
const RECHECK: Duration = Duration::from_secs(1);

/// A probe gets this long however short the command timeout is, since its failure opens the breaker.
const LEAST_PROBE_TIMEOUT: Duration = Duration::from_millis(250);

/// Dropping it opens the breaker.
pub(super) struct Supervisor<'a> {
    dialer: Dialer,
    breaker: &'a Breaker,
    bulk: &'a Bulk,
    names: &'a Names,
    signals: &'a Signals,
    defects: Mutex<Defects>,
}

/// What is wrong with a Redis that answers.
#[derive(Default)]
struct Defects {
    writes: Option<Fault>,
    pushes: Option<Fault>,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(
        dialer: Dialer,
        breaker: &'a Breaker,
        bulk: &'a Bulk,
        names: &'a Names,
        signals: &'a Signals,
    ) -> Self {
        // An earlier supervisor leaves the breaker open.
        breaker.report(RedisState::Connecting, None);
        breaker.set(Circuit::Dialing);
        Self { dialer, breaker, bulk, names, signals, defects: Mutex::default() }
    }

    pub(super) async fn run(mut self) -> Infallible {
        loop {
            let began = Instant::now();
            let pause = match self.session().await {
                Ok(()) => {
                    tracing::debug!("replacing the connection to Redis");
                    self.breaker.set(Circuit::Dialing);
                    RETRY
                }
                Err(fault) => self.open_breaker(fault),
            };
            sleep(pause.saturating_sub(began.elapsed())).await;
        }
    }

    /// Serves over one connection. `Ok` means that another is worth trying before the breaker opens.
    async fn session(&mut self) -> Result<(), Fault> {
        let mut connection = self.dialer.dial().await?;
        let link = self.probing_link(&connection);
        let mut doubts = self.breaker.doubts();
        let writes = probe(&link, self.names.log("probe")).await?;
        connection.dialect = Dialect::of(&link, &self.names.log("probe"), &self.names.channel()).await?;
        let subscription = self.subscribe(&link).await;
        *self.defects.lock() = Defects { writes, pushes: subscription.as_ref().err().cloned() };
        self.report_defects(|_| {});
        self.bulk.follow(Some(self.dialer.clone()));
        self.breaker.set(Circuit::Closed(connection.link(self.breaker.timeout)));
        self.signals.wake_all();
        tokio::select! {
            biased;
            _ = connection.ended() => Ok(()),
            verdict = self.settle_doubts(&link, &mut doubts) => verdict,
            never = self.keep_subscribed(&link, subscription.ok()) => match never {},
        }
    }

    /// Probes after a command has failed, and then every second for as long as writes are refused.
    async fn settle_doubts(&self, link: &Link, doubts: &mut watch::Receiver<String>) -> Result<(), Fault> {
        let mut key = self.names.log("probe");
        loop {
            if self.defects.lock().writes.is_none() && doubts.changed().await.is_ok() {
                key = doubts.borrow_and_update().clone();
            }
            let writes = match probe(link, key.clone()).await {
                Err(fault) if fault.kind == Kind::Lost => return Ok(()),
                verdict => verdict?,
            };
            let demoted = writes.as_ref().is_some_and(|fault| fault.kind == Kind::ReadOnly);
            let pause = if writes.is_some() { RECHECK } else { RETRY };
            self.report_defects(|defects| defects.writes = writes);
            if demoted && self.primary_has_moved(key.clone()).await {
                return Ok(());
            }
            sleep(pause).await;
        }
    }

    /// After a failover, the sentinels or the host's name lead to another server.
    async fn primary_has_moved(&self, key: String) -> bool {
        match self.dialer.clone().dial().await {
            Ok(fresh) => matches!(probe(&self.probing_link(&fresh), key).await, Ok(None)),
            Err(_) => false,
        }
    }

    async fn keep_subscribed(&self, link: &Link, mut subscription: Option<Subscription>) -> Infallible {
        loop {
            let began = Instant::now();
            if let Some(subscription) = subscription {
                let fault = subscription.listen(link, self.signals).await;
                tracing::debug!(%fault, "replacing the subscription to Redis");
                // A silent Redis is found out here even if no caller needs it.
                self.breaker.doubt(self.names.log("probe"));
            }
            // Without pushes, waiters look again a few times a second and do not sit out a lease.
            let pause = if self.defects.lock().pushes.is_some() { RECHECK } else { RETRY };
            while began.elapsed() < pause {
                sleep(RETRY).await;
                self.signals.wake_all();
            }
            let attempt = self.subscribe(link).await;
            self.report_defects(|defects| defects.pushes = attempt.as_ref().err().cloned());
            self.signals.wake_all();
            subscription = attempt.ok();
        }
    }

    async fn subscribe(&self, publisher: &Link) -> Result<Subscription, Fault> {
        Subscription::open(self.dialer.clone(), self.names.channel(), publisher, self.signals)
            .await
            .map_err(|fault| fault.within("Redis delivers no pushes"))
    }

    fn probing_link(&self, connection: &Connection) -> Link {
        connection.link(self.breaker.timeout.max(LEAST_PROBE_TIMEOUT))
    }

    fn report_defects(&self, update: impl FnOnce(&mut Defects)) {
        let mut defects = self.defects.lock();
        update(&mut defects);
        match defects.writes.as_ref().or(defects.pushes.as_ref()) {
            None if self.breaker.report(RedisState::Healthy, None) => tracing::info!("Redis is healthy"),
            Some(problem) if self.breaker.report(RedisState::Degraded, Some(problem)) => {
                tracing::warn!(%problem, "Redis is degraded");
            }
            _ => {}
        }
    }

    /// Returns how long to leave between this attempt and the next.
    fn open_breaker(&self, problem: Fault) -> Duration {
        let (state, pause) = match problem.kind {
            Kind::Rejected => (RedisState::Rejected, RECHECK),
            _ => (RedisState::Down, RETRY),
        };
        match (self.breaker.report(state, Some(&problem)), state) {
            (false, _) => {}
            (true, RedisState::Down) => tracing::warn!(%problem, "Redis is down; this node fills for itself"),
            (true, _) => tracing::error!(%problem, "Redis rejects this node, which fills for itself"),
        }
        self.bulk.follow(None);
        if !self.breaker.set(Circuit::Open(problem)) {
            self.signals.wake_all();
        }
        pause
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        self.bulk.follow(None);
        let problem = Fault::new(Kind::Unavailable, "the cache has disconnected from Redis");
        self.breaker.report(RedisState::Down, Some(&problem));
        self.breaker.set(Circuit::Open(problem));
        self.signals.wake_all();
    }
}

/// Fails if Redis is of no use. If it only refuses writes, returns that refusal.
async fn probe(link: &Link, key: String) -> Result<Option<Fault>, Fault> {
    let call = Call::Script { script: &PROBE, keys: vec![key], args: Vec::new() };
    match link.call(&call).await {
        Ok(_) => Ok(None),
        Err(fault) => match fault.kind {
            Kind::Redirected => Ok(None),
            Kind::Lost | Kind::Unavailable | Kind::Rejected => Err(fault),
            _ => Ok(Some(fault)),
        },
    }
}
