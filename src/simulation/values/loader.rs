//! The functions behind the caches.

use std::panic::resume_unwind;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::{How, Item, Kind, Ledger, Load, Loaded, Maker};
use crate::simulation::history::NEVER;
use crate::simulation::process::Process;
use crate::simulation::site::any_latency;
use crate::simulation::world::World;

pub(super) const PANIC: &str = "the loader panics";

/// The keys that were found, each with its value. The error is the number of a load too.
type Found = Result<Vec<(u8, usize)>, usize>;

/// Ends its loads and their reads when dropped, as they are if a caller that went alone hangs up.
struct UnderWay<'a> {
    world: &'a World,
    loads: Vec<usize>,
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.world.record(|history, now| {
            let Ledger { loads, reads, .. } = &mut history.values;
            for id in &self.loads {
                // The ledger is gone if the run is over.
                let Some(load) = loads.get_mut(*id) else { return };
                load.during.end = now;
                reads[load.parts.clone()]
                    .iter_mut()
                    .for_each(|part| part.during.end = part.during.end.min(now));
            }
        });
    }
}

impl Process {
    /// Makes the items of these reads, which are all of one kind. It does without a part that it cannot get.
    pub(super) fn load(&self, reads: Vec<usize>) -> BoxFuture<'static, Found> {
        let node = self.clone();
        async move {
            let (world, pid) = (&node.world, node.pid);
            world.until_running(pid).await;
            let fails = world.fails_a_call_of(pid);
            let hang = world.hang_of(pid);
            let missing_odds = *world.missing_odds.lock();
            let loads: Vec<_> = world.record(|history, now| {
                let ledger = &mut history.values;
                let begin = |read: usize| {
                    let (item, by) = (ledger.reads[read].item, Maker::Read(read));
                    let result = match missing_odds {
                        _ if fails => Loaded::Failure,
                        // With no TTL for a 404, its page would go on to bypass the cache.
                        Some(odds) if item.0 != Kind::Receipt && fastrand::u32(..odds) == 0 => {
                            Loaded::Missing
                        }
                        _ => Loaded::Found,
                    };
                    ledger.loads.push(Load { pid, item, by, result, parts: 0..0, during: now..NEVER });
                    (ledger.loads.len() - 1, item, result)
                };
                reads.into_iter().map(begin).collect()
            });

            let under_way = UnderWay { world, loads: loads.iter().map(|(id, ..)| *id).collect() };

            let (first, Item(kind, _), _) = loads[0];
            let keys: Vec<_> = loads.iter().map(|(_, item, _)| item.1).collect();
            if let Some((kind, keys)) = kind.parts(&keys) {
                let how = if fastrand::bool() { How::One } else { How::Many };
                let parts = node.begin_reads(kind, &keys, how);
                loads
                    .iter()
                    .for_each(|(id, ..)| world.history.lock().values.loads[*id].parts = parts.clone());
                node.finish_reads(parts, NEVER).await;
            }
            let latency = world.origin_latency.lock().unwrap_or_else(|| latency_of(kind));
            sleep(hang + latency).await;
            world.until_running(pid).await;
            drop(under_way);

            match fails {
                // Unlike `panic!`, it prints nothing.
                true if fastrand::u8(..4) == 0 => resume_unwind(Box::new(PANIC)),
                true => Err(first),
                false => {
                    let found = loads.iter().filter(|(.., result)| *result == Loaded::Found);
                    Ok(found.map(|(id, item, _)| (item.1, *id)).collect())
                }
            }
        }
        .boxed()
    }

    pub(super) async fn load_one(self, read: usize) -> Result<Option<usize>, usize> {
        Ok(self.load(vec![read]).await?.pop().map(|(_, value)| value))
    }
}

/// Only prices are slow, so that three loads within each other still end before their callers' wait does.
fn latency_of(kind: Kind) -> Duration {
    if kind == Kind::Price { any_latency() } else { any_latency() / 10 }
}
