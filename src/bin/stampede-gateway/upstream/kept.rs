//! The HTTP/1 connections that a pool keeps between requests.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::upload::Upload;

const MAX_IDLE: usize = 1024;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

type Sender = SendRequest<Upload>;

pub enum Kept {
    /// Any of them serves any client.
    Shared(Arc<Idle>),
    /// The one connection of a client that sends one request at a time.
    Tied(Mutex<Option<Sender>>),
}

impl Kept {
    /// Takes a connection back once its response has a head. The body may still be arriving.
    pub fn put(&self, mut sender: Sender) {
        match self {
            Self::Shared(idle) if sender.is_ready() => idle.push(sender),
            Self::Shared(idle) => {
                let idle = idle.clone();
                tokio::spawn(async move { sender.ready().await.map(|()| idle.push(sender)) });
            }
            Self::Tied(slot) => *slot.lock() = Some(sender),
        }
    }

    pub async fn take(&self) -> Option<Sender> {
        match self {
            Self::Shared(idle) => idle.pop(),
            Self::Tied(slot) => {
                let mut sender = slot.lock().take()?;
                // No other connection knows the challenge, so a handshake's next leg waits for this one.
                sender.ready().await.ok().map(|()| sender)
            }
        }
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Idle(Mutex<VecDeque<(Sender, Instant)>>);

impl Idle {
    fn push(&self, sender: Sender) {
        let mut idle = self.0.lock();
        if idle.len() == MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back((sender, Instant::now()));
    }

    /// The newest, which the upstream is the least likely to have closed.
    fn pop(&self) -> Option<Sender> {
        let mut idle = self.0.lock();
        while idle.pop_front_if(|(_, since)| since.elapsed() > IDLE_TIMEOUT).is_some() {}
        std::iter::from_fn(|| idle.pop_back()).map(|(sender, _)| sender).find(Sender::is_ready)
    }
}
