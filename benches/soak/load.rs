//! Requests at a fixed rate, whether or not earlier ones have been answered, and the check of each answer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use serde_json::json;
use tokio::time::{Instant, interval};
use tokio_util::task::TaskTracker;
use tower::BoxError;

use crate::gateway::{Fleet, Gateway};
use crate::ledger::{FAILED, HardPurge, Ledger, PURGED_BODY, WRONG_BODY};
use crate::origin::{self, Item};

const HOT_KEYS: u32 = 30;
const HOST: &str = "shop.test";

pub async fn run(fleet: &Fleet, ledger: &Arc<Ledger>, keys: u32, rate: u32, end: Instant) {
    let requests = TaskTracker::new();
    let mut ticks = interval(Duration::from_secs(1) / rate);
    while ticks.tick().await < end {
        let item = Item(fastrand::u32(..if fastrand::bool() { keys.min(HOT_KEYS) } else { keys }));
        let ledger = Arc::clone(ledger);
        requests.spawn(Errand { node: fleet.any_living(), sent: ledger.now(), ledger, item }.run());
    }
    requests.close();
    requests.wait().await;
}

struct Errand {
    node: Arc<Gateway>,
    ledger: Arc<Ledger>,
    item: Item,
    sent: Duration,
}

impl Errand {
    async fn run(self) {
        self.ledger.count("requests sent");
        let outcome = match fastrand::u32(..1000) {
            0..15 => self.write().await,
            15..20 => self.purge("path", self.item.path()).await,
            20..22 => self.purge("tag", self.item.tag()).await,
            _ => self.read().await,
        };
        match outcome {
            Ok(kind) => _ = self.ledger.count(kind),
            Err(_) if self.node.was_killed() => _ = self.ledger.count("requests that died with their node"),
            Err(error) => self.ledger.complain(FAILED, &format!("{:?}: {error:?}", self.item)),
        }
    }

    async fn read(&self) -> Result<&'static str, BoxError> {
        let language = ["en", "de"][fastrand::usize(..2)];
        let cookie = (fastrand::u8(..5) == 0).then(|| format!("session=user-{}", fastrand::u8(..20)));
        let mut request = self.to_item("GET").header("accept-language", language);
        if let Some(cookie) = &cookie {
            request = request.header("cookie", cookie);
        }
        let response = expect(StatusCode::OK, self.node.send(request.body(Full::default())?).await?)?;

        let body = String::from_utf8_lossy(response.body());
        let fetched = origin::fetched_at(&body).unwrap_or_default();
        let detail = || format!("{:?} {:?}", body.lines().next(), response.headers().get("cache-status"));
        if body != self.item.body(language, cookie.as_deref().unwrap_or(""), fetched) {
            self.ledger
                .complain(WRONG_BODY, &format!("{:?} {language} {cookie:?} got {}", self.item, detail()));
        }
        let forbidding =
            |subject: &String| self.ledger.forbidding(subject, self.node.pid, fetched, self.sent);
        if let Some(purge) = [self.item.path(), self.item.tag()].iter().find_map(forbidding) {
            let asked = format!("process {} was asked at {:?}", self.node.pid, self.sent);
            self.ledger.complain(PURGED_BODY, &format!("{asked}, after {purge:?}, and gave {}", detail()));
        }
        Ok("reads checked")
    }

    /// A write succeeds without Redis too, so its purge counts as confirmed only between faults.
    async fn write(&self) -> Result<&'static str, BoxError> {
        expect(StatusCode::NO_CONTENT, self.node.send(self.to_item("PUT").body(Full::default())?).await?)?;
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

    fn to_item(&self, method: &str) -> http::request::Builder {
        let url = format!("http://{}{}", self.node.public, self.item.path());
        Request::builder().method(method).uri(url).header("host", HOST)
    }

    fn note_purge(&self, subject: String, confirmed: bool) {
        let purge = HardPurge { pid: self.node.pid, sent: self.sent, returned: self.ledger.now(), confirmed };
        self.ledger.note_purge(subject, purge);
    }
}

fn expect(status: StatusCode, response: Response<Bytes>) -> Result<Response<Bytes>, BoxError> {
    if response.status() == status { Ok(response) } else { Err(format!("{response:?}").into()) }
}
