//! An origin whose every body says whom it is for and when it was fetched.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::routing::get;
use http::header::{ACCEPT_LANGUAGE, COOKIE};
use http::{HeaderMap, StatusCode};
use tokio::net::TcpListener;

use crate::ledger::Ledger;

const BODY_BYTES: usize = 4096;
const TAGS: u32 = 50;

#[derive(Clone, Copy, Debug)]
pub struct Item(pub u32);

impl Item {
    pub fn path(self) -> String {
        format!("/items/{}", self.0)
    }

    pub fn tag(self) -> String {
        format!("tag-{}", self.0 % TAGS)
    }

    /// The body for this caller. One item in three varies by language, and one in four greets its user.
    pub fn body(self, language: &str, cookie: &str, fetched_at: Duration) -> String {
        let language = if self.varies() { language } else { "" };
        let cookie = if self.is_personal() { cookie } else { "" };
        let line = format!("{} {} {language} {cookie}\n", fetched_at.as_micros(), self.path());
        line.repeat(BODY_BYTES / line.len())
    }

    fn varies(self) -> bool {
        self.0.is_multiple_of(3)
    }

    fn is_personal(self) -> bool {
        self.0.is_multiple_of(4)
    }

    fn cache_control(self) -> String {
        let public = if self.is_personal() { "" } else { "public, " };
        let lifetime = match self.0 % 5 {
            0 => "max-age=2",
            1 => "max-age=2, stale-while-revalidate=300",
            _ => "max-age=300",
        };
        format!("{public}{lifetime}")
    }
}

pub fn fetched_at(body: &str) -> Option<Duration> {
    body.split(' ').next()?.parse().ok().map(Duration::from_micros)
}

/// Returns its URL.
pub async fn start(ledger: Arc<Ledger>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = Router::new().route("/items/{id}", get(read).put(StatusCode::NO_CONTENT)).with_state(ledger);
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

async fn read(
    State(ledger): State<Arc<Ledger>>,
    Path(id): Path<u32>,
    request: HeaderMap,
) -> impl IntoResponse {
    let (item, header) = (Item(id), |name| request.get(name).map_or("", |value| value.to_str().unwrap()));
    ledger.count("origin calls");
    let body = item.body(header(ACCEPT_LANGUAGE), header(COOKIE), ledger.now());
    // The slow ones are under way when a purge or a fault comes.
    let millis = if fastrand::u8(..50) == 0 { 1_000 } else { fastrand::u64(5..50) };
    tokio::time::sleep(Duration::from_millis(millis)).await;
    let headers = [("cache-control", item.cache_control()), ("surrogate-key", item.tag())];
    (headers, item.varies().then_some([("vary", "accept-language")]), body)
}
