//! What the engine does for a caller that goes to the origin alone: it bounds the call, learns from it, and keeps
//! what can be shared.

use std::time::Duration;

use tokio::time::Instant;

use super::lead::{self, Job, Start};
use super::read::Search;
use crate::engine::caller::Caller;
use crate::engine::decide::ending::{Failure, Unshareable};
use crate::engine::decide::key_memory::Lesson;
use crate::engine::fill::Handover;
use crate::engine::flight::Leader;
use crate::engine::limits::PassPermit;
use crate::engine::source::Source;
use crate::engine::upstream::Upstream;
use crate::model::expiry::Reuse;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::store::Known;

impl<S: Source> Caller<S> {
    /// Waits for a permit to call the origin alone. The error is an answer that needs no call.
    pub(crate) async fn pass_permit(&self, reason: Reason) -> Result<PassPermit<'_>, S::Answer> {
        tracing::debug!(%reason, route = &*self.counters().name, path = self.source.label(), "going to the origin alone");
        // The inner layer counts and bounds the request, and may never call the origin.
        if reason == Reason::InnerLayer {
            return Ok(PassPermit::default());
        }
        // These callers leave a fill all at once, for an origin that may be in trouble.
        let was_waiter = matches!(reason, Reason::OriginFailed | Reason::Timeout | Reason::Outrun);
        let permit = self
            .node()
            .permits
            .for_pass(&self.held, was_waiter.then(|| self.budget()), self.policy().wait)
            .await;
        // Another fill, or a caller ahead in the queue, may have brought back what can be shared.
        let has_queued = permit.as_ref().is_ok_and(|permit| permit.has_queued);
        if (reason == Reason::Outrun || self.waiter.has_waited() || has_queued)
            && let Some(entry) = Box::pin(Search::fresh_entry(self)).await
        {
            self.learn(Lesson::Hit(entry.meta.variant_digest()));
            return Err(self.answer_with(&entry, Reuse::Fresh));
        }
        let permit = permit
            .map_err(|refusal| self.cover(refusal, None).unwrap_or_else(|| self.refuse(refusal, None)))?;
        self.counters().count_bypass(reason);
        Ok(permit)
    }

    pub(crate) fn pass_was_unshareable(&self, answer: &Unshareable) {
        self.learn(Lesson::Unshareable(answer));
    }

    /// Keeps the next callers from a failing origin, although their key is marked. Gives the stale entry if allowed.
    pub(crate) fn pass_failed(&self, status: Option<u16>, pause: Option<Duration>) -> Option<S::Answer> {
        let stale = self.stale_for(Reuse::OnError);
        if let Some(pause) = pause {
            let failure = Failure::new(Reason::OriginFailed).paused_until(Some(Instant::now() + pause));
            self.learn(Lesson::Paused(&failure));
        } else if stale.is_some() {
            self.learn(Lesson::Failed);
        }
        Some(self.source.answer(stale?, CacheStatus::covering(Reason::OriginFailed, status)))
    }
}

/// Of the callers that went alone together, one leads its flight with the response that it has.
pub(crate) struct KeepTurn<S: Source> {
    leader: Leader<S::Content>,
    warmed: bool,
}

impl<S: Upstream> KeepTurn<S> {
    pub(crate) async fn take(caller: &Caller<S>) -> Option<Self> {
        let node = caller.node();
        let warmed = caller.admit_to_fill(caller.found.entry.as_deref()).await?;
        Some(Self { leader: node.flights.join(caller.lane().name()).take_lead()?, warmed })
    }

    /// `answered` gives the response that the caller has, in place of a call.
    pub(crate) async fn keep(self, mut caller: Box<Caller<S>>, answered: S::Origin) -> S::Answer {
        // The response is here, so the stale entry can neither be revalidated nor cover for it.
        caller.found.reuse = Reuse::Never;
        let Self { leader, warmed } = self;
        let job = Job { caller, origin: answered, known: Known::default(), warmed, start: Start::Answered };
        match lead::for_client(job, leader).await {
            Handover::Answer(answer) => answer,
            Handover::Unanswered(caller, ..) => caller.refuse(Reason::OriginFailed, None),
            Handover::Panic(panic) => std::panic::resume_unwind(panic),
        }
    }
}
