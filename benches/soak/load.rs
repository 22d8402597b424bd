//! Requests at a fixed rate, whether or not earlier ones have been answered.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, StatusCode};
use http_body_util::Full;
use serde_json::json;
use tokio::time::{Instant, interval};
use tokio_util::task::TaskTracker;
use tower::BoxError;

use crate::gateway::{Fleet, Gateway};
use crate::item::{Item, Kind};
use crate::ledger::{FAILED, HardPurge, Ledger};
use crate::read::Read;

const HOT_KEYS: u32 = 30;

pub async fn run(fleet: &Fleet, ledger: &Arc<Ledger>, keys: u32, rate: u32, end: Instant) {
    let requests = TaskTracker::new();
    let mut ticks = interval(Duration::from_secs(1) / rate);
    while ticks.tick().await < end {
        let item = Item(fastrand::u32(..if fastrand::bool() { keys.min(HOT_KEYS) } else { keys }));
        requests.spawn(Errand::at_random(fleet.any_living(), Arc::clone(ledger), item).run());
    }
    requests.close();
    requests.wait().await;
}

#[derive(PartialEq)]
enum Action {
    Write,
    PurgePath,
    PurgeTag,
    Read,
}

struct Errand {
    node: Arc<Gateway>,
    ledger: Arc<Ledger>,
    item: Item,
    action: Action,
    sent: Duration,
}

impl Errand {
    fn at_random(node: Arc<Gateway>, ledger: Arc<Ledger>, item: Item) -> Self {
        let action = match fastrand::u32(..1000) {
            0..15 => Action::Write,
            15..20 => Action::PurgePath,
            20..22 => Action::PurgeTag,
            _ => Action::Read,
        };
        // Before the write is sent, so that its purge forbids the old version.
        if action == Action::Write && item.kind() != Kind::Small {
            ledger.note_change(item);
        }
        Self { node, sent: ledger.now(), ledger, item, action }
    }

    async fn run(self) {
        self.ledger.count("requests sent");
        let outcome = match self.action {
            Action::Write => self.write().await,
            Action::PurgePath => self.purge("path", self.item.path()).await,
            Action::PurgeTag => self.purge("tag", self.item.tag()).await,
            Action::Read => {
                Read::at_random(&self.node, &self.ledger, self.item).run().await.map(|()| "reads checked")
            }
        };
        match outcome {
            Ok(kind) => _ = self.ledger.count(kind),
            Err(_) if self.node.was_killed() => _ = self.ledger.count("requests that died with their node"),
            Err(error) => self.ledger.complain(FAILED, &format!("{:?}: {error:?}", self.item)),
        }
    }

    /// A write succeeds without Redis too, so its purge counts as confirmed only between faults.
    async fn write(&self) -> Result<&'static str, BoxError> {
        let response = self.node.send(self.node.request("PUT", self.item).body(Full::default())?).await?;
        if response.status() != StatusCode::NO_CONTENT {
            return Err(format!("{response:?}").into());
        }
        self.note_purge(self.item.path(), self.ledger.is_calm_since(self.sent));
        Ok("writes")
    }

    async fn purge(&self, kind: &str, subject: String) -> Result<&'static str, BoxError> {
        let soft = fastrand::u8(..4) == 0;
        let request = Request::post(format!("http://{}/purge", self.node.admin))
            .header("content-type", "application/json")
            .body(json!({ kind: subject, "soft": soft }).to_string().into())?;
        let status = self.node.send(request).await?.status();
        let outcome = match status {
            _ if status.is_success() => "purges confirmed",
            StatusCode::SERVICE_UNAVAILABLE if !self.ledger.is_calm_since(self.sent) => {
                "purges held during a fault (503)"
            }
            _ => return Err(format!("a purge was answered {status}").into()),
        };
        if !soft {
            self.note_purge(subject, status.is_success());
        }
        Ok(outcome)
    }

    fn note_purge(&self, subject: String, confirmed: bool) {
        let purge = HardPurge { pid: self.node.pid, sent: self.sent, returned: self.ledger.now(), confirmed };
        self.ledger.note_purge(subject, purge);
    }
}
