//! Listens on the namespace's channel, and keeps proving that messages arrive.

use std::time::Duration;

use fred::interfaces::{EventInterface, PubsubInterface};
use fred::types::Message;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::timeout;

use super::dialer::Dialer;
use super::fault::{Fault, Kind};
use super::link::{Connection, Link};
use super::names::{self, HEARTBEAT};
use crate::store::Signals;

/// The silence after which a node sends a heartbeat. Each waits a random time and any message
/// counts, so a fleet sends about one a second, whatever its size.
const QUIET_MILLIS: std::ops::Range<u64> = 1_000..1_500;

pub(super) struct Subscription {
    connection: Connection,
    /// Read directly, because fred's own listeners end in silence at their first lag.
    messages: Receiver<Message>,
    channel: String,
    patience: Duration,
}

impl Subscription {
    /// Returns only once a message has arrived, because fred says `Ok` to a refused SUBSCRIBE too.
    pub(super) async fn open(
        dialer: &Dialer,
        channel: String,
        publisher: &Link,
        signals: &Signals,
    ) -> Result<Self, Fault> {
        let connection = dialer.dial().await?;
        let client = &connection.client;
        let messages = client.message_rx();
        client.subscribe(channel.as_str()).await?;
        // A PING behind SUBSCRIBE returns once that has taken effect, and is often handed its refusal.
        connection.link(dialer.patience()).send("PING", Vec::new()).await?;
        let mut subscription = Self { connection, messages, channel, patience: dialer.patience() };
        subscription.prove(publisher, signals).await?;
        Ok(subscription)
    }

    /// Passes pushes on until they stop arriving.
    pub(super) async fn listen(mut self, publisher: &Link, signals: &Signals) -> Fault {
        loop {
            let quiet = Duration::from_millis(fastrand::u64(QUIET_MILLIS));
            let heard = match timeout(quiet, self.pass_on_next(signals)).await {
                Ok(heard) => heard,
                Err(_) => self.prove(publisher, signals).await,
            };
            if let Err(fault) = heard {
                return fault;
            }
        }
    }

    async fn prove(&mut self, publisher: &Link, signals: &Signals) -> Result<(), Fault> {
        let beat = vec![self.channel.as_str().into(), HEARTBEAT.into()];
        publisher.send("PUBLISH", beat).await?;
        timeout(self.patience, self.pass_on_next(signals))
            .await
            .map_err(|_| Fault::new(Kind::Other, "a heartbeat was lost; check the permission to subscribe"))?
    }

    async fn pass_on_next(&mut self, signals: &Signals) -> Result<(), Fault> {
        let received = tokio::select! {
            received = self.messages.recv() => received,
            fault = self.connection.ended() => return Err(fault),
        };
        match received {
            Ok(message) => {
                if let Some(push) = message.value.as_bytes().and_then(names::read_push) {
                    signals.deliver(push);
                }
            }
            Err(RecvError::Lagged(_)) => signals.wake_all(),
            Err(RecvError::Closed) => return Err(Fault::new(Kind::Lost, "the subscription has ended")),
        }
        Ok(())
    }
}
