//! Bounds the bytes that HTTP/2 clients have asked for and not yet taken.
//!
//! A stream that waits keeps a whole page or chunk alive, and a connection has 256 streams. So each connection has an
//! allowance, and what the connections hold beyond theirs counts under `body_memory`:
//!
//! - Over a quarter of `body_memory`, a connection that is over its allowance starts no further request.
//! - Requests that had started can still carry the sum over a half, or overspend `body_memory`. Such a connection is then
//!   closed if it takes nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use tower_stampede::internal::BodyMemory;

const ALLOWANCE: i64 = 1 << 20;
/// Requests that were held back start this many at a time, or together they would overshoot as far as before.
const TURNS: usize = 8;
/// A request that takes longer to answer gives up its turn, so that a slow app holds up no hit.
const TURN: Duration = Duration::from_millis(25);
/// How often a connection that is over its allowance looks at the node's sum.
const RECHECK: Duration = Duration::from_millis(100);
/// How long such a connection may take nothing while the sum is over a half.
const GRACE: Duration = Duration::from_millis(500);

/// What all connections hold beyond their allowances.
pub struct Excess {
    memory: Arc<BodyMemory>,
    body_memory: i64,
    /// Two threads may add and subtract out of order, so it can be negative for a moment.
    bytes: AtomicI64,
}

impl Excess {
    pub fn new(memory: Arc<BodyMemory>) -> Arc<Self> {
        let body_memory = memory.limit().try_into().unwrap_or(i64::MAX);
        Arc::new(Self { memory, body_memory, bytes: AtomicI64::new(0) })
    }

    fn is_high(&self) -> bool {
        self.bytes.load(Relaxed) > self.body_memory / 4
    }

    fn is_too_high(&self) -> bool {
        self.bytes.load(Relaxed) > self.body_memory / 2 || (self.is_high() && self.memory.is_overspent())
    }
}

/// What one connection holds.
pub struct Backlog {
    excess: Arc<Excess>,
    bytes: AtomicI64,
    pieces_taken: AtomicU64,
    rose_over_allowance: Notify,
    fell_within_allowance: Notify,
    turns: Semaphore,
}

/// Dropping it says that a piece has left, and takes its bytes off the backlog.
pub struct Charge {
    backlog: Arc<Backlog>,
    bytes: i64,
}

impl Backlog {
    pub fn new(excess: Arc<Excess>) -> Arc<Self> {
        Arc::new(Self {
            excess,
            bytes: AtomicI64::new(0),
            pieces_taken: AtomicU64::new(0),
            rose_over_allowance: Notify::new(),
            fell_within_allowance: Notify::new(),
            turns: Semaphore::new(TURNS),
        })
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let bytes = bytes as i64;
        self.add(bytes);
        Charge { backlog: self.clone(), bytes }
    }

    fn add(&self, bytes: i64) {
        let before = self.bytes.fetch_add(bytes, Relaxed);
        let excess_before = (before - ALLOWANCE).max(0);
        let excess_after = (before + bytes - ALLOWANCE).max(0);
        if excess_before == excess_after {
            return;
        }
        self.excess.bytes.fetch_add(excess_after - excess_before, Relaxed);
        self.excess.memory.add(excess_after - excess_before);
        if excess_before == 0 {
            self.rose_over_allowance.notify_one();
        } else if excess_after == 0 {
            self.fell_within_allowance.notify_waiters();
        }
    }

    fn is_over_allowance(&self) -> bool {
        self.bytes.load(Relaxed) > ALLOWANCE
    }

    fn is_full(&self) -> bool {
        self.is_over_allowance() && self.excess.is_high()
    }

    /// Gives the request to the handler once there is room for its response. HTTP/1 has no backlog.
    pub fn admit<H, R, F>(
        backlog: Option<&Arc<Self>>,
        handler: &Arc<Mutex<H>>,
        request: R,
    ) -> Either<F, BoxFuture<'static, F::Output>>
    where
        H: FnMut(R) -> F + Send + 'static,
        R: Send + 'static,
        F: Future + Send + 'static,
    {
        let Some(backlog) = backlog.filter(|backlog| backlog.is_full()).cloned() else {
            return Either::Left(handler.lock()(request));
        };
        let handler = handler.clone();
        let held_back = async move {
            let turn = backlog.turns.acquire().await;
            backlog.room().await;
            let mut answer = Box::pin(handler.lock()(request));
            if let Ok(response) = timeout(TURN, &mut answer).await {
                return response;
            }
            drop(turn);
            answer.await
        };
        Either::Right(held_back.boxed())
    }

    async fn room(&self) {
        loop {
            let fell = self.fell_within_allowance.notified();
            if !self.is_full() {
                return;
            }
            let _ = timeout(RECHECK, fell).await;
        }
    }

    /// Ends when the connection must be closed for its memory.
    pub async fn overstayed(&self, client_timeout: Duration) {
        loop {
            self.rose_over_allowance.notified().await;
            let mut taken = self.pieces_taken.load(Relaxed);
            let mut since = Instant::now();
            while self.is_over_allowance() {
                sleep(RECHECK).await;
                let now_taken = self.pieces_taken.load(Relaxed);
                if now_taken != taken {
                    taken = now_taken;
                    since = Instant::now();
                }
                // A stream whose last piece hyper has accepted can no longer be reset. The others go first, at the timeout.
                let limit = if self.excess.is_too_high() { GRACE } else { client_timeout.saturating_mul(2) };
                if self.is_full() && since.elapsed() >= limit {
                    return;
                }
            }
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.backlog.pieces_taken.fetch_add(1, Relaxed);
        self.backlog.add(-self.bytes);
    }
}
