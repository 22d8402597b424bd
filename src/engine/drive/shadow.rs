//! Shadow mode: once the origin has answered a request, that request goes through the engine as a rehearsal.
//!
//! A rehearsal has keys, counters and a budget of its own. Its origin is the answer that has already come, and its
//! entries hold a fingerprint in place of a body. All else is as it would be, in the whole fleet.

use std::sync::Arc;

use tokio::time::Instant;

use super::judge::Subject;
use super::serve::serve;
use crate::engine::caller::Caller;
use crate::engine::checks::{Identity, Sample};
use crate::engine::node::{FetchStart, Node};
use crate::engine::source::Context;
use crate::engine::upstream::Upstream;
use crate::model::codec::Content;
use crate::model::entry::Entry;
use crate::model::fingerprint::Fingerprint;
use crate::model::status::{CacheStatus, Outcome};
use crate::stats::counters::{Counters, Event};

/// What the cache would have said.
pub(crate) struct Rehearsed<C> {
    pub(crate) entry: Option<Arc<Entry<C>>>,
    pub(crate) outcome: Outcome,
}

impl<C> Rehearsed<C> {
    pub(crate) fn new(entry: Option<&Arc<Entry<C>>>, status: CacheStatus) -> Self {
        Self { entry: entry.cloned(), outcome: status.outcome() }
    }
}

/// A request in shadow mode, from before its call to the origin.
pub(crate) struct Observation {
    pub(crate) start: FetchStart,
    began: Instant,
    /// Those of the real layer.
    counters: Arc<Counters>,
}

impl Observation {
    pub(crate) fn begin(node: &Arc<Node>, counters: &Arc<Counters>) -> Self {
        node.start();
        Self { start: node.start_fetch(), began: Instant::now(), counters: Arc::clone(counters) }
    }

    /// For a request that the cache would not have answered, whatever it held.
    pub(crate) fn end_unrehearsed(self) {
        self.counters.count(Event::Shadowed);
    }

    /// `prepare` runs behind the response. It gives the rehearsal, and the origin's answer if that can be compared.
    pub(crate) fn end<C, S>(
        self,
        node: &Node,
        prepare: impl FnOnce() -> (Box<Caller<S>>, S::Origin, Option<(Identity, Fingerprint)>) + Send + 'static,
        answer_of: fn(&C) -> Fingerprint,
    ) where
        C: Content,
        S: Upstream<Content = C, Answer = Rehearsed<C>>,
    {
        let Ok(permit) = Arc::clone(&node.ledger.rehearsals).try_acquire_owned() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let ended = Instant::now();
        let rehearsal = async move {
            let (caller, origin, answer) = prepare();
            let sample = answer.map(|(identity, answer)| Sample {
                identity,
                check: None,
                answer,
                began: self.began,
                ended,
            });
            self.rehearse(caller, origin, sample, answer_of).await;
            drop(permit);
        };
        node.fills.spawn_on(Box::pin(rehearsal), &runtime);
    }

    async fn rehearse<C, S>(
        &self,
        mut caller: Box<Caller<S>>,
        origin: S::Origin,
        sample: Option<Sample>,
        answer_of: fn(&C) -> Fingerprint,
    ) where
        C: Content,
        S: Upstream<Content = C, Answer = Rehearsed<C>>,
    {
        let counters = &self.counters;
        let node = &Arc::clone(caller.node());
        let budget = &Arc::clone(caller.budget());
        let policy = &{ *caller.policy() };
        let path = &caller.source.label().to_owned();
        caller.needs.is_observed = true;
        let Rehearsed { entry, outcome } = serve(caller, origin).await;
        let would_hit = matches!(outcome, Outcome::Hit | Outcome::Collapsed | Outcome::Stale);
        counters.count(Event::Shadowed);
        if would_hit {
            counters.count(Event::WouldHit);
        }

        let Some(sample) = sample else { return };
        if !would_hit {
            let case = node.ledger.open(format!("{} {path}", counters.name).as_bytes());
            if let Some(verdict) = case.weigh_unshared(sample.clone()) {
                node.figures.verdicts.record_unshared(&counters.name, path, verdict);
            }
        }
        // An expired entry is expected to differ.
        let Some(entry) = entry.filter(|_| outcome != Outcome::Stale) else { return };
        let case = &node.ledger.open(&entry.meta.variant_digest().unwrap_or(entry.meta.key).0);
        let answer = would_hit.then(|| answer_of(&entry.content));
        let context = Context { node, policy, counters, budget };
        Subject { context, path, case, entry: &entry, answer }.judge(sample, self.start.known_purges).await;
    }
}
