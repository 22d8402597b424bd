//! A pool's HTTP/2 connections, and how full each is.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tower::BoxError;

use crate::upstream::connector::{Connector, MAX_STREAMS};

/// One that the app has sent away no longer counts, and closes with its last stream.
const MAX_CONNECTIONS: usize = 128;

#[derive(Default)]
pub struct Connections {
    /// Oldest first. The first with room is used, so the others fall idle after a burst.
    open: Mutex<Vec<Connection>>,
    /// Calls that found no room take turns, so that a burst opens no more connections than it fills.
    turn: tokio::sync::Mutex<()>,
    freed: Arc<Notify>,
}

/// Room for one stream.
pub struct Vacancy {
    pub sender: SendRequest<Bytes>,
    pub slot: Arc<Slot>,
    /// The connection was open already.
    pub reused: bool,
}

/// Counts a stream against its connection until both of its halves have ended.
pub struct Slot {
    load: Arc<Mutex<Load>>,
    freed: Arc<Notify>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut load = self.load.lock();
        *load = Load { streams: load.streams.saturating_sub(1), last_used: Instant::now() };
        self.freed.notify_one();
    }
}

struct Load {
    streams: usize,
    last_used: Instant,
}

struct Connection {
    sender: SendRequest<Bytes>,
    load: Arc<Mutex<Load>>,
}

impl Connection {
    /// Not after a GOAWAY, an error or the last stream id.
    fn takes_streams(&mut self) -> bool {
        !matches!(self.sender.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Err(_)))
    }

    fn has_room(&self) -> bool {
        let limit = self.sender.current_max_send_streams().min(MAX_STREAMS as usize);
        self.load.lock().streams < limit
    }

    fn is_idle_for(&self, limit: Duration) -> bool {
        let load = self.load.lock();
        load.streams == 0 && load.last_used.elapsed() >= limit
    }
}

impl Connections {
    pub async fn vacancy(&self, connector: &Connector) -> Result<Vacancy, BoxError> {
        if let Some(vacancy) = self.existing_vacancy() {
            return Ok(vacancy);
        }
        let _turn = self.turn.lock().await;
        loop {
            if let Some(vacancy) = self.existing_vacancy() {
                return Ok(vacancy);
            }
            if self.open.lock().len() < MAX_CONNECTIONS {
                break;
            }
            self.freed.notified().await;
        }
        let sender = connector.http2().await?;
        let load = Arc::new(Mutex::new(Load { streams: 0, last_used: Instant::now() }));
        let connection = Connection { sender, load };
        let vacancy = self.claim(&connection, false);
        self.open.lock().push(connection);
        Ok(vacancy)
    }

    pub fn close_idle(&self, limit: Duration) {
        self.open
            .lock()
            .retain_mut(|connection| connection.takes_streams() && !connection.is_idle_for(limit));
    }

    fn existing_vacancy(&self) -> Option<Vacancy> {
        let mut open = self.open.lock();
        open.retain_mut(Connection::takes_streams);
        open.iter().find(|connection| connection.has_room()).map(|connection| self.claim(connection, true))
    }

    fn claim(&self, connection: &Connection, reused: bool) -> Vacancy {
        connection.load.lock().streams += 1;
        let slot = Arc::new(Slot { load: connection.load.clone(), freed: self.freed.clone() });
        Vacancy { sender: connection.sender.clone(), slot, reused }
    }
}
