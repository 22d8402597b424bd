//! What the engine needs to know of a caller of whatever it caches. HTTP, gRPC and functions are its three sources.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::budget::Budget;
use super::node::Node;
use crate::common::defaults;
use crate::model::codec::Content;
use crate::model::entry::{Entry, Metadata, Vary};
use crate::model::expiry::{Class, Lifetimes};
use crate::model::key::Key;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::stats::counters::Counters;

/// The settings that every source has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FillPolicy {
    pub(crate) lifetimes: Lifetimes,
    pub(crate) wait: Duration,
    pub(crate) fill_timeout: Duration,
    pub(crate) soft_timeout: Option<Duration>,
    /// Without it, the cache's own counts.
    pub(crate) max_fills: Option<usize>,
    pub(crate) shadow: bool,
    /// The share of hits that are checked.
    pub(crate) verify: f64,
}

impl Default for FillPolicy {
    fn default() -> Self {
        Self {
            lifetimes: Lifetimes::default(),
            wait: defaults::WAIT,
            fill_timeout: defaults::FILL_TIMEOUT,
            soft_timeout: None,
            max_fills: None,
            shadow: false,
            verify: 0.0,
        }
    }
}

impl FillPolicy {
    pub(crate) fn set_verify(&mut self, share: f64) {
        if !(0.0..=1.0).contains(&share) {
            tracing::warn!(
                share,
                "the share of hits to verify is not from 0 to 1, so the nearer of those counts"
            );
        }
        self.verify = if share > 0.0 { share.min(1.0) } else { 0.0 };
    }
}

/// What the rehearsals of a layer or a function cache in shadow mode have in place of its own.
pub(crate) struct Stage {
    pub(crate) node: Arc<Node>,
    pub(crate) policy: FillPolicy,
    /// They are in no report, but lend their name to the costliest paths.
    pub(crate) counters: Arc<Counters>,
    pub(crate) budget: Arc<Budget>,
}

impl Stage {
    /// `None` unless it is in shadow mode.
    pub(crate) fn of(Context { node, policy, counters, .. }: &Context<'_>) -> Option<Self> {
        policy.shadow.then(|| {
            let mut policy = FillPolicy { verify: 0.0, ..**policy };
            // A warm-up stores real entries, so a rehearsal takes each key for warmed.
            policy.lifetimes.strategy = policy.lifetimes.strategy.for_any_key();
            let counters = Counters::new(&counters.name);
            Self { node: Arc::clone(node), policy, budget: node.budget(None, &counters), counters }
        })
    }

    #[cfg(feature = "values")]
    pub(crate) fn context(&self) -> Context<'_> {
        Context { node: &self.node, policy: &self.policy, counters: &self.counters, budget: &self.budget }
    }
}

/// The layer or the function cache that a caller came through.
pub(crate) struct Context<'a> {
    pub(crate) node: &'a Arc<Node>,
    pub(crate) policy: &'a FillPolicy,
    pub(crate) counters: &'a Arc<Counters>,
    pub(crate) budget: &'a Arc<Budget>,
}

/// One request, or one call of a function: which entries are for it, and how it is answered.
pub(crate) trait Source: Sized + Send + Sync + 'static {
    type Content: Content;
    /// The one call that it may make.
    type Origin: Send + 'static;
    /// What a fill brings for its own caller, such as the response's extensions or an error.
    type Fetched: Send + 'static;
    type Answer: Send + 'static;

    fn context(&self) -> Context<'_>;

    /// For traces, and the list of costly paths. It holds no secret.
    fn label(&self) -> &str;

    fn class(content: &Self::Content) -> Class;

    /// Whether the entry is for this caller at all, whatever its age.
    fn may_use(&self, entry: &Entry<Self::Content>) -> bool;

    /// Whether the entry serves as many as one that a warm-up fetched would.
    fn is_for_all(_entry: &Entry<Self::Content>) -> bool {
        true
    }

    /// Adds the purge targets that a stored entry would have if it were filled today.
    fn complete(&self, _meta: &mut Metadata, _content: &Self::Content) {}

    /// Corrects the weight of content that has come from the store.
    fn weigh(&self, _content: &mut Self::Content) {}

    /// Narrows the key to this caller's variant.
    fn vary_by(&self, _key: &mut Key, _vary: &Vary) {}

    /// With an entry that another caller fetched.
    fn answer(&self, entry: &Arc<Entry<Self::Content>>, status: CacheStatus) -> Self::Answer;

    /// With its own fill, and the entry if that has brought one to store.
    fn answer_leader(
        &self,
        fetched: Self::Fetched,
        entry: Option<&Arc<Entry<Self::Content>>>,
        status: CacheStatus,
    ) -> Self::Answer;

    /// With neither an entry nor the origin.
    fn refuse(reason: Reason, retry_after: Option<Duration>) -> Self::Answer;

    /// With the error of another caller's fill on this node, if errors can be shared.
    fn share_error(&self, _error: &Arc<dyn Any + Send + Sync>) -> Option<Self::Answer> {
        None
    }

    /// The names of the cookies or headers that made a fill needed, or of no use.
    fn names_at_fault(
        &self,
        _key: &Key,
        _reason: Option<Reason>,
        _fetched: Option<&Self::Fetched>,
    ) -> Vec<String> {
        Vec::new()
    }
}
