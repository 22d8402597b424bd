//! A fleet seen from outside: requests go to the nodes in turn, so a hit has usually been through the store.

use std::cell::Cell;

use http::Response;
use http::request::Builder;
use tower::ServiceExt;
use tower_stampede::{CacheBody, CacheLayer};

use crate::message::request;
use crate::support::origin::TestBody;
use crate::support::{Answer, Call, Fleet, Herd, Origin, Reply, Store, ms, until};

pub struct Site {
    pub fleet: Fleet,
    sent: Cell<usize>,
}

impl Store {
    pub async fn site(self, script: impl FnMut(&Call) -> Reply + Send + 'static) -> Site {
        self.site_with(|layer| layer, script).await
    }

    pub async fn site_with(
        self,
        policy: impl Fn(CacheLayer) -> CacheLayer,
        script: impl FnMut(&Call) -> Reply + Send + 'static,
    ) -> Site {
        Site::of(Fleet::new(self, Origin::new(script), policy).await)
    }
}

impl Site {
    pub fn of(fleet: Fleet) -> Self {
        Self { fleet, sent: Cell::new(0) }
    }

    pub fn calls(&self) -> usize {
        self.fleet.origin.calls()
    }

    /// Reads the whole response, and waits for any fill or refresh that it started.
    pub async fn send(&self, line: &str, lines: &str) -> Answer {
        let answer = self.fleet.send(self.next_node(), request(line, lines)).await;
        self.settle().await;
        answer
    }

    pub async fn get(&self, lines: &str) -> Answer {
        self.send("GET /", lines).await
    }

    /// A response whose body has not been read.
    pub async fn open(&self) -> Response<CacheBody<TestBody>> {
        let node = self.fleet.nodes[self.next_node()].clone();
        node.oneshot(Builder::new().body(String::new()).unwrap()).await.unwrap()
    }

    /// Sends a GET for each set of headers while the origin is held. So all overlap, and the first leads.
    pub async fn herd(&self, requests: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Answer> {
        self.fleet.origin.hold();
        let mut callers = Vec::new();
        for lines in requests {
            let busy = || self.calls() as u64 + self.fleet.total(|stats| stats.waiting);
            let before = busy();
            let caller = self.fleet.start(self.next_node(), request("GET /", lines.as_ref()));
            until("the request is under way", || caller.is_finished() || busy() > before).await;
            callers.push(caller);
        }
        self.fleet.origin.release();
        let answers = Herd(callers).answers().await;
        self.settle().await;
        answers
    }

    pub async fn settle(&self) {
        until("no fill is under way", || self.fleet.total(|stats| stats.filling) == 0).await;
    }

    fn next_node(&self) -> usize {
        self.sent.replace(self.sent.get() + 1) % self.fleet.nodes.len()
    }
}

pub async fn outlive_one_second() {
    tokio::time::sleep(ms(1100)).await;
}
