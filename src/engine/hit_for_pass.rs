//! Remembers the keys whose responses cannot be shared, so that their requests go side by side.
//!
//! A mark turns single flight off, so it needs more than one stray answer, keeps to its variant, hides
//! nothing that is in the store, and goes with the first response that can be shared.

use std::time::Duration;

use http::StatusCode;
use http::header::COOKIE;
use http::response::Parts;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::visit::Visit;
use crate::http::rules::vary;
use crate::http::rules::verdict::Class;
use crate::model::entry::{Entry, Unshareable, Variant};
use crate::model::ids::Digest;
use crate::model::reason::Reason;

/// Past this the coldest is forgotten, which costs its requests one wait.
const MAX_MARKS: usize = 16_384;

const MARKED_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
struct Mark {
    /// `None` after one answer, which a second must confirm.
    reason: Option<Reason>,
    until: Instant,
}

/// A URL of which some variant could not be shared.
#[derive(Clone)]
struct Split {
    variant: Variant,
    /// Others could not be either, so each variant has a flight of its own.
    several: bool,
    until: Instant,
}

pub(super) struct HitForPass {
    marks: Cache<Digest, Mark>,
    splits: Cache<Digest, Split>,
}

/// What an unshareable response says about the next one. `status` is the one that it stands for.
pub(super) fn judge(visit: &Visit, status: StatusCode, head: &Parts, reason: Reason) -> Unshareable {
    let is_refusal =
        Class::of(status) == Class::Other && !status.is_success() && reason != Reason::InnerLayer;
    let mut names = vary::names(&head.headers)
        .ok()
        .filter(|_| !is_refusal && reason != Reason::InnerLayer)
        .unwrap_or_default();
    // With these, each user's page would be a variant that was never seen before.
    names.retain(|name| name != COOKIE && !visit.policy().credentials.counts_header(name.as_ref()));
    let variant = visit.variant_by(&names).map(|digest| Variant { vary: names.into(), digest });
    Unshareable { reason, stray: is_refusal || reason == Reason::SetCookie, variant }
}

impl HitForPass {
    pub(super) fn new() -> Self {
        Self { marks: Cache::new(MAX_MARKS), splits: Cache::new(MAX_MARKS) }
    }

    /// The variant whose flight the request belongs in, though the store knows of none. A variant with no
    /// record against it stays with the whole URL, where nodes that know nothing of the split will be.
    pub(super) fn variant_of(&self, visit: &Visit) -> Option<Digest> {
        let split = self.splits.get(&visit.lane_of(None)).filter(|split| Instant::now() < split.until)?;
        visit
            .variant_by(&split.variant.vary)
            .filter(|digest| split.several || *digest == split.variant.digest)
    }

    /// Why the request should not queue, if it should not.
    pub(super) fn reason(&self, visit: &Visit) -> Option<Reason> {
        let reason = |variant| self.current(&visit.lane_of(variant))?.reason;
        reason(None).or_else(|| reason(Some(visit.split?))).filter(|_| !visit.ask.warm)
    }

    /// For the answer to this node's own call. Returns whether its key is marked now.
    ///
    /// Refusals alone never mark one, or a blocked crawler would do so for every page that it tries twice.
    pub(super) fn strike(&self, visit: &Visit, answer: &Unshareable) -> bool {
        let earlier = self.current(&lane(visit, answer));
        let is_refusal = answer.stray && answer.reason != Reason::SetCookie;
        let is_marked = match earlier {
            Some(Mark { reason: Some(_), .. }) => true,
            _ if is_refusal => return false,
            _ => earlier.is_some() || answer.reason == Reason::InnerLayer,
        };
        self.insert(visit, answer, is_marked);
        is_marked
    }

    /// For a waiter that goes alone. Those who come after it would only queue behind it.
    pub(super) fn mark(&self, visit: &Visit, answer: &Unshareable) {
        self.insert(visit, answer, true);
    }

    pub(super) fn clear(&self, visit: &Visit, shared: &Entry) {
        let variant = shared.variant.as_ref().map(|variant| variant.digest);
        let whole = visit.lane_of(None);
        // Most keys have nothing to clear, and looking takes no write lock.
        if self.marks.contains_key(&whole) || self.splits.contains_key(&whole) {
            for variant in [None, visit.split, variant] {
                self.marks.remove(&visit.lane_of(variant));
            }
            if variant.is_none() {
                self.splits.remove(&whole);
            }
        }
    }

    fn insert(&self, visit: &Visit, answer: &Unshareable, is_marked: bool) {
        let (until, whole, lane) = (Instant::now() + MARKED_FOR, visit.lane_of(None), lane(visit, answer));
        self.marks.insert(lane, Mark { reason: is_marked.then_some(answer.reason), until });
        if let Some(variant) = answer.variant.clone().filter(|_| lane != whole) {
            let earlier = self.splits.get(&whole).filter(|split| Instant::now() < split.until);
            let several = earlier.is_some_and(|split| split.several || split.variant != variant);
            self.splits.insert(whole, Split { variant, several, until });
        }
    }

    fn current(&self, lane: &Digest) -> Option<Mark> {
        self.marks.get(lane).filter(|mark| Instant::now() < mark.until)
    }
}

fn lane(visit: &Visit, answer: &Unshareable) -> Digest {
    visit.lane_of(answer.variant.as_ref().map(|variant| variant.digest))
}
