//! What the engine does for a caller that goes to the origin alone: it bounds the call, and learns from it.

use std::time::Duration;

use tokio::time::Instant;

use super::back_off::Pause;
use super::caller::Caller;
use super::fill::outcome::Unshareable;
use super::limits::PassPermit;
use super::read::{Found, look_up};
use super::source::Source;
use crate::model::expiry::Reuse;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;

impl<S: Source> Caller<S> {
    /// Waits for a permit to call the origin alone. The error is an answer that needs no call.
    pub(crate) async fn pass_permit(&self, reason: Reason) -> Result<PassPermit<'_>, S::Answer> {
        tracing::debug!(%reason, route = &*self.source.counters().name, path = self.source.label(), "going to the origin alone");
        // The inner layer counts and bounds the request, and may never call the origin.
        if reason == Reason::InnerLayer {
            return Ok(PassPermit::default());
        }
        // These callers leave a fill all at once, for an origin that may be in trouble.
        let was_waiter = matches!(reason, Reason::OriginFailed | Reason::Timeout | Reason::Outrun);
        let permit = self.node().permits.for_pass(&self.held, was_waiter, self.source.policy().wait).await;
        // Another fill, or a caller ahead in the queue, may have brought back what can be shared.
        if (reason == Reason::Outrun || permit.as_ref().is_ok_and(|permit| permit.has_queued))
            && let Ok(Found { entry: Some(entry), .. }) = Box::pin(look_up(self)).await
            && self.reuse(&entry) == Reuse::Fresh
        {
            return Err(self.answer_with(&entry, Reuse::Fresh));
        }
        let permit = permit.map_err(|refusal| self.stale_or_refuse(refusal))?;
        self.source.counters().count_bypass(reason);
        Ok(permit)
    }

    pub(crate) fn pass_was_unshareable(&self, answer: &Unshareable) {
        self.node().hit_for_pass.strike(self, answer);
    }

    /// Keeps the next callers from a failing origin, although their key is marked. Gives the stale entry if allowed.
    pub(crate) fn pass_failed(&self, status: Option<u16>, pause: Option<Duration>) -> Option<S::Answer> {
        let (back_offs, name, stale) =
            (&self.node().back_offs, self.lease_name(), self.stale_for(Reuse::OnError));
        if let Some(pause) = pause {
            back_offs.note_pause::<S::Content>(name, &Pause { until: Instant::now() + pause, failure: None });
        } else if stale.is_some() && !back_offs.is_backing_off(&name) {
            back_offs.note_failure(name);
        }
        Some(self.source.answer(stale?, CacheStatus::covering(Reason::OriginFailed, status)))
    }
}
