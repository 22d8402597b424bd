//! Listens on the namespace's channel, and keeps proving that messages arrive.

use std::time::Duration;

use bytes::Bytes;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use super::dialer::Dialer;
use super::fault::{Fault, Kind};
use super::link::Link;
use super::names::{self, HEARTBEAT};
use super::reply::{Frame, bytes_of};
use super::wire::Wire;
use super::word::words;
use crate::store::Signals;

/// The silence after which a node sends a heartbeat. Each waits a random time and any message
/// counts, so a fleet sends about one a second, whatever its size.
const QUIET_MILLIS: std::ops::Range<u64> = 1_000..1_500;

pub(super) struct Subscription {
    wire: Wire,
    channel: String,
    patience: Duration,
}

impl Subscription {
    /// Returns only once a message has arrived, because a proxy may accept SUBSCRIBE and pass nothing on.
    pub(super) async fn open(
        dialer: &Dialer,
        channel: String,
        publisher: &Link,
        signals: &Signals,
    ) -> Result<Self, Fault> {
        let (mut wire, _) = dialer.open().await?;
        wire.ask(words!["SUBSCRIBE", channel], dialer.patience()).await?;
        let mut subscription = Self { wire, channel, patience: dialer.patience() };
        subscription.prove(publisher, signals).await?;
        Ok(subscription)
    }

    /// Passes pushes on until they stop arriving.
    pub(super) async fn listen(mut self, publisher: &Link, signals: &Signals) -> Fault {
        loop {
            // One read can bring many pushes, and those whom they wake need turns too.
            consume_budget().await;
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
        publisher.send(words!["PUBLISH", self.channel, HEARTBEAT]).await?;
        timeout(self.patience, self.pass_on_next(signals))
            .await
            .map_err(|_| Fault::new(Kind::Other, "a heartbeat was lost; check the permission to subscribe"))?
    }

    async fn pass_on_next(&mut self, signals: &Signals) -> Result<(), Fault> {
        let frame = Fault::or_reply(self.wire.next_frame().await?)?;
        if let Some(push) = message_in(frame).as_deref().and_then(names::read_push) {
            signals.deliver(push);
        }
        Ok(())
    }
}

/// It follows the word `message` and the channel.
fn message_in(frame: Frame) -> Option<Bytes> {
    if let Frame::Array(mut items) = frame { items.pop().and_then(bytes_of) } else { None }
}
