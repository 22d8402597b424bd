//! Sends the calls of one script that come together as a single command.
//!
//! fred writes each script to the socket by itself, so a busy node and its Redis would otherwise spend more on system
//! calls than on the scripts. A batch is only a short cut: a call that it does not answer is sent alone.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use fred::types::Value;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::yield_now;

use super::fault::{Fault, Kind};
use super::link::Call;
use super::reply::Items;
use super::router::Router;
use super::script::Script;
use super::word::Word;

/// Together these keep a batch from holding Redis up for more than about a millisecond, or a slow link for longer than one
/// large record would. The script bounds its own reply.
const MOST_CALLS: usize = 32;
const LONGEST_ARGUMENT: usize = 8 << 10;

pub(super) struct Batcher {
    single: &'static Script,
    batched: &'static Script,
    /// The batch that is still taking calls.
    open: Mutex<Vec<Queued>>,
    under_way: AtomicUsize,
    /// A cluster, or a proxy before several servers, refuses a script whose keys lie apart.
    is_refused: AtomicBool,
}

struct Queued {
    keys: Vec<String>,
    args: Vec<Value>,
    reply: oneshot::Sender<Result<Items, Fault>>,
}

/// Counts a call. If the first of a batch is dropped before it has sent that, the others are sent alone.
struct UnderWay<'a> {
    batcher: &'a Batcher,
    has_open_batch: bool,
}

impl Batcher {
    pub(super) fn new(single: &'static Script, batched: &'static Script, in_cluster: bool) -> Self {
        Self { single, batched, open: Mutex::default(), under_way: 0.into(), is_refused: in_cluster.into() }
    }

    pub(super) async fn eval(
        &self,
        router: &Router,
        keys: Vec<String>,
        args: Vec<Value>,
    ) -> Result<Items, Fault> {
        let is_busy = self.under_way.fetch_add(1, Relaxed) > 0;
        let mut under_way = UnderWay { batcher: self, has_open_batch: false };
        let is_small = || args.iter().all(|arg| arg.as_bytes().is_none_or(|it| it.len() <= LONGEST_ARGUMENT));
        if is_busy && !self.is_refused.load(Relaxed) && is_small() {
            let (reply, replied) = oneshot::channel();
            under_way.has_open_batch = self.join(Queued { keys: keys.clone(), args: args.clone(), reply });
            if under_way.has_open_batch {
                // Every task that is ready runs first, and may join.
                yield_now().await;
                let calls = under_way.close_batch();
                Box::pin(self.send_all(router, calls)).await;
            }
            if let Ok(reply) = replied.await {
                return reply;
            }
        }
        Items::of(router.call(&Call::Script { script: self.single, keys, args }).await?)
    }

    /// Returns whether it is the first, which is to send the batch.
    fn join(&self, call: Queued) -> bool {
        let mut open = self.open.lock();
        open.push(call);
        open.len() == 1
    }

    async fn send_all(&self, router: &Router, mut calls: Vec<Queued>) {
        let parts = std::iter::from_fn(|| {
            (calls.len() > 1).then(|| calls.drain(..calls.len().min(MOST_CALLS)).collect::<Vec<_>>())
        });
        let sending: Vec<_> = parts.map(|part| self.send(router, part)).collect();
        drop(calls);
        futures_util::future::join_all(sending).await;
    }

    async fn send(&self, router: &Router, mut calls: Vec<Queued>) {
        let mut keys = Vec::new();
        let mut args = Vec::new();
        for call in &mut calls {
            args.extend([call.keys.len().into_word(), call.args.len().into_word()]);
            args.append(&mut call.args);
            keys.append(&mut call.keys);
        }
        let reply = router.call(&Call::Script { script: self.batched, keys, args }).await;
        match reply.and_then(Items::of).and_then(|mut items| items.number().map(|_| items)) {
            Ok(mut items) => {
                for (call, reply) in calls.into_iter().zip(std::iter::from_fn(|| items.array().ok())) {
                    let _ = call.reply.send(Ok(reply));
                }
            }
            Err(fault) if fault.kind == Kind::Other => self.is_refused.store(true, Relaxed),
            Err(fault) => calls.into_iter().for_each(|call| drop(call.reply.send(Err(fault.clone())))),
        }
    }
}

impl UnderWay<'_> {
    fn close_batch(&mut self) -> Vec<Queued> {
        if std::mem::take(&mut self.has_open_batch) {
            std::mem::take(&mut self.batcher.open.lock())
        } else {
            Vec::new()
        }
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.close_batch();
        self.batcher.under_way.fetch_sub(1, Relaxed);
    }
}
