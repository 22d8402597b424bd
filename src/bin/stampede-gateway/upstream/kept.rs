//! The HTTP/1 connections that a pool keeps between requests.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower_stampede::internal::lists;

use super::upload::Upload;

const MAX_IDLE: usize = 1024;
/// Such a body mostly comes with its head, so its end is not worth a task that waits for it.
const SHORT_BODY: u64 = 16 << 10;
/// Time for a request to reach the app before the end that it announced.
const MARGIN: Duration = Duration::from_secs(1);

static KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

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
        self.sender.is_ready() && !self.has_expired(now)
    }

    fn has_expired(&self, now: Instant) -> bool {
        self.expiry.is_some_and(|expiry| now >= expiry)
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
    pub fn put(&self, sender: Sender, response: &Response<Incoming>) {
        let announced = announced_limit(response.headers());
        match self {
            Self::Shared { idle, idle_timeout } => {
                let limit = announced.map_or(*idle_timeout, |announced| announced.min(*idle_timeout));
                let mut connection = Connection::new(sender, Some(limit));
                if connection.sender.is_ready() {
                    return idle.push(connection);
                }
                if response.body().size_hint().exact().is_some_and(|length| length <= SHORT_BODY) {
                    return idle.expect(connection);
                }
                let idle = idle.clone();
                tokio::spawn(async move {
                    if connection.sender.ready().await.is_ok() && !connection.has_expired(Instant::now()) {
                        idle.push(connection);
                    }
                });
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
            let mut idle = idle.0.lock();
            let now = Instant::now();
            idle.collect_finished(now);
            idle.ready.retain(|connection| connection.is_usable(now));
        }
    }
}

/// How long a connection is safe to reuse, by `Keep-Alive: timeout=SECONDS`.
fn announced_limit(response: &HeaderMap) -> Option<Duration> {
    let seconds = lists::tokens(response, &KEEP_ALIVE).filter_map(|parameter| {
        let (name, value) = str::from_utf8(parameter).ok()?.split_once('=')?;
        let seconds = value.trim().trim_matches('"').parse().ok()?;
        name.trim().eq_ignore_ascii_case("timeout").then_some(seconds)
    });
    let timeout = Duration::from_secs(seconds.min()?);
    Some(timeout.saturating_sub(MARGIN.min(timeout / 2)))
}

#[derive(Default)]
pub struct Idle(Mutex<Queues>);

/// Each holds up to [`MAX_IDLE`], oldest first.
#[derive(Default)]
struct Queues {
    ready: VecDeque<Connection>,
    /// Their short bodies had not been read when they came.
    finishing: VecDeque<Connection>,
}

impl Idle {
    fn push(&self, connection: Connection) {
        enqueue(&mut self.0.lock().ready, connection);
    }

    fn expect(&self, connection: Connection) {
        enqueue(&mut self.0.lock().finishing, connection);
    }

    /// The newest, which the upstream is the least likely to have closed.
    fn pop(&self) -> Option<Sender> {
        let mut idle = self.0.lock();
        let now = Instant::now();
        let newest = |ready: &mut VecDeque<Connection>| {
            std::iter::from_fn(|| ready.pop_back()).find(|connection| connection.is_usable(now))
        };
        let connection = newest(&mut idle.ready).or_else(|| {
            idle.collect_finished(now);
            newest(&mut idle.ready)
        });
        connection.map(|connection| connection.sender)
    }
}

impl Queues {
    fn collect_finished(&mut self, now: Instant) {
        for _ in 0..self.finishing.len() {
            match self.finishing.pop_front() {
                Some(connection) if connection.is_usable(now) => enqueue(&mut self.ready, connection),
                Some(connection) if !(connection.sender.is_closed() || connection.has_expired(now)) => {
                    self.finishing.push_back(connection);
                }
                _ => {}
            }
        }
    }
}

/// A connection that is dropped still finishes its response.
fn enqueue(queue: &mut VecDeque<Connection>, connection: Connection) {
    if queue.len() == MAX_IDLE {
        queue.pop_front();
    }
    queue.push_back(connection);
}
