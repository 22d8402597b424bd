//! Runs a load in its caller's own future, so that it may borrow.
//!
//! The engine's fill still has a task of its own, which holds the lease. Its loader only asks the caller to run the
//! load, and waits for the result.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::ancestry::Ancestry;
use super::error::Loaded;
use super::lookup;
use super::source::{Call, Loader};
use super::stored::StoredValue;
use crate::engine::{Caller, Held};
use crate::purge::inherit::{self, Inherited};

/// A caller that has a stale value waits this long to hear whether the refresh is its own to run. That takes one round
/// trip, unless another node is refreshing the key or the origin's budget is spent.
const TIME_TO_BE_ASKED: Duration = Duration::from_millis(250);

/// The fill's request to run the load, with what the load would have had in the fill's own task.
struct Turn<V, E> {
    held: Held,
    ancestry: Ancestry,
    result: oneshot::Sender<(Loaded<V, E>, Inherited)>,
}

pub(super) async fn serve<K, V, E>(
    caller: Box<Caller<Call<K, V, E>>>,
    load: impl Future<Output = Loaded<V, E>>,
) -> Loaded<V, E>
where
    K: Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
    E: Debug + Send + Sync + 'static,
{
    let settings = Arc::clone(&caller.source.settings);
    let (ask, mut asked) = oneshot::channel();
    let mut answer = pin!(lookup::serve(caller, loader(ask)));
    let (cached, own) = tokio::select! {
        biased;
        cached = &mut answer => {
            // The loader is gone by now, unless a refresh has it.
            let turn = if asked.is_terminated() { None } else { timeout(TIME_TO_BE_ASKED, asked).await.ok() };
            let Some(Ok(turn)) = turn else { return cached };
            (cached, turn.run(load).await)
        }
        Ok(turn) = &mut asked => {
            let mut running = pin!(turn.run(load));
            tokio::select! {
                biased;
                // A soft timeout has given it the stale value, but nobody else would finish its load.
                cached = &mut answer => (cached, running.await),
                _ = &mut running => return answer.await,
            }
        }
    };
    let Some((Ok(fresh), inherited)) = own else { return cached };
    if settings.is_inherited {
        inherit::hand_down(inherited.targets(), inherited.fresh_until);
    }
    Ok(StoredValue::new(fresh, settings.max_size).value)
}

fn loader<V, E>(ask: oneshot::Sender<Turn<V, E>>) -> Loader<V, E>
where
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
{
    let load = async move {
        let (result, loaded) = oneshot::channel();
        ask.send(Turn { held: Held::now(None), ancestry: Ancestry::now(), result }).ok()?;
        let (loaded, inherited) = loaded.await.ok()?;
        inherit::hand_down(inherited.targets(), inherited.fresh_until);
        Some(loaded)
    };
    Box::new(|| load.boxed())
}

impl<V, E> Turn<V, E> {
    /// `None` if the fill has run out of time, which drops the load.
    async fn run(self, load: impl Future<Output = Loaded<V, E>>) -> Option<(Loaded<V, E>, Inherited)> {
        let Self { held, ancestry, mut result } = self;
        let loaded = tokio::select! {
            biased;
            loaded = held.during(ancestry.during(inherit::collect(load))) => loaded,
            () = result.closed() => return None,
        };
        let _ = result.send(loaded.clone());
        Some(loaded)
    }
}
