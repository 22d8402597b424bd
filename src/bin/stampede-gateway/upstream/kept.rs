//! The HTTP/1 connections that a pool keeps between requests.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::upload::Upload;
use crate::common::lists;

const MAX_IDLE: usize = 1024;
/// Time for a request to reach the app before the end that it announced.
const MARGIN: Duration = Duration::from_secs(1);

type Sender = SendRequest<Upload>;

pub struct Connection {
    sender: Sender,
    /// It counts from the response's head. The app's clock starts when it has written the body, which may
    /// be long before a slow client has read it.
    expiry: Option<Instant>,
}

impl Connection {
    fn new(sender: Sender, limit: Option<Duration>) -> Self {
        Self { sender, expiry: limit.and_then(|limit| Instant::now().checked_add(limit)) }
    }

    fn is_usable(&self, now: Instant) -> bool {
        self.sender.is_ready() && self.expiry.is_none_or(|expiry| now < expiry)
    }
}

pub enum Kept {
    /// Any of them serves any client.
    Shared { idle: Arc<Idle>, idle_timeout: Duration },
    /// The one connection of a client that sends one request at a time. It holds a sign-in, so it is kept
    /// for as long as the app allows.
    Tied(Mutex<Option<Connection>>),
}

impl Kept {
    /// Takes a connection back once its response has a head. The body may still be arriving.
    pub fn put(&self, sender: Sender, response: &HeaderMap) {
        let announced = announced_limit(response);
        match self {
            Self::Shared { idle, idle_timeout } => {
                let limit = announced.map_or(*idle_timeout, |announced| announced.min(*idle_timeout));
                let mut connection = Connection::new(sender, Some(limit));
                if connection.sender.is_ready() {
                    return idle.push(connection);
                }
                let idle = idle.clone();
                tokio::spawn(async move { connection.sender.ready().await.map(|()| idle.push(connection)) });
            }
            Self::Tied(slot) => *slot.lock() = Some(Connection::new(sender, announced)),
        }
    }

    pub async fn take(&self) -> Option<Sender> {
        match self {
            Self::Shared { idle, .. } => idle.pop(),
            Self::Tied(slot) => {
                let mut connection = slot.lock().take()?;
                // No other connection knows the challenge, so a handshake's next leg waits for this one.
                connection.sender.ready().await.ok()?;
                connection.is_usable(Instant::now()).then_some(connection.sender)
            }
        }
    }

    pub fn close_expired(&self) {
        if let Self::Shared { idle, .. } = self {
            let now = Instant::now();
            idle.0.lock().retain(|connection| connection.is_usable(now));
        }
    }
}

/// How long a connection is safe to reuse, by `Keep-Alive: timeout=SECONDS`.
fn announced_limit(response: &HeaderMap) -> Option<Duration> {
    let seconds = lists::tokens(response, "keep-alive").filter_map(|parameter| {
        let (name, value) = str::from_utf8(parameter).ok()?.split_once('=')?;
        let seconds = value.trim().trim_matches('"').parse().ok()?;
        name.trim().eq_ignore_ascii_case("timeout").then_some(seconds)
    });
    let timeout = Duration::from_secs(seconds.min()?);
    Some(timeout.saturating_sub(MARGIN.min(timeout / 2)))
}

/// Oldest first.
#[derive(Default)]
pub struct Idle(Mutex<VecDeque<Connection>>);

impl Idle {
    fn push(&self, connection: Connection) {
        if !connection.is_usable(Instant::now()) {
            return;
        }
        let mut idle = self.0.lock();
        if idle.len() == MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back(connection);
    }

    /// The newest, which the upstream is the least likely to have closed.
    fn pop(&self) -> Option<Sender> {
        let (mut idle, now) = (self.0.lock(), Instant::now());
        let newest = std::iter::from_fn(|| idle.pop_back()).find(|connection| connection.is_usable(now));
        newest.map(|connection| connection.sender)
    }
}
