//! Remembers the keys whose responses cannot be shared, so that their requests go side by side.
//!
//! A mark turns single flight off, so it needs more than one stray answer, keeps to its variant, hides
//! nothing that is in the store, and goes with the first response that can be shared.

use std::time::Duration;

use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::caller::Caller;
use super::fill::outcome::Unshareable;
use super::source::Source;
use crate::model::entry::{Metadata, Variant};
use crate::model::ids::Digest;
use crate::model::reason::Reason;

/// Past this the coldest is forgotten, which costs its requests one wait.
const MAX_MARKS: usize = 16_384;

const MARKED_FOR: Duration = Duration::from_secs(30);

/// Refusals may all be one client's, so their mark lasts only while they keep coming.
const MARKED_FOR_REFUSALS: Duration = Duration::from_secs(1);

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

impl HitForPass {
    pub(super) fn new() -> Self {
        Self { marks: Cache::new(MAX_MARKS), splits: Cache::new(MAX_MARKS) }
    }

    /// The variant whose flight the request belongs in, though the store knows of none. A variant with no
    /// mark stays with the whole URL, where nodes that know nothing of the split will be.
    pub(super) fn variant_of(&self, caller: &Caller<impl Source>) -> Option<Digest> {
        let split =
            self.splits.get(&caller.lease_name_of(None)).filter(|split| Instant::now() < split.until)?;
        let is_marked = |digest| {
            self.current(&caller.lease_name_of(Some(digest))).is_some_and(|mark| mark.reason.is_some())
        };
        caller
            .key_by(&split.variant.vary)
            .variant_digest()
            .filter(|digest| split.several || (*digest == split.variant.digest && is_marked(*digest)))
    }

    /// Why the request should not queue, if it should not.
    pub(super) fn reason(&self, caller: &Caller<impl Source>) -> Option<Reason> {
        let reason = |variant| self.current(&caller.lease_name_of(variant))?.reason;
        reason(None).or_else(|| reason(Some(caller.split?))).filter(|_| !caller.needs.warm)
    }

    /// For the answer to this node's own call. Returns whether its key is marked now.
    ///
    /// Refusals alone never mark one, or a blocked crawler would do so for every page that it tries twice.
    pub(super) fn strike(&self, caller: &Caller<impl Source>, answer: &Unshareable) -> bool {
        let earlier = self.current(&name_of(caller, answer));
        let is_marked = match earlier {
            Some(Mark { reason: Some(_), .. }) => true,
            _ if is_refusal(answer) => return false,
            _ => earlier.is_some() || answer.reason == Reason::InnerLayer,
        };
        self.insert(caller, answer, is_marked);
        is_marked
    }

    /// For a waiter that goes alone. Those who come after it would only queue behind it.
    pub(super) fn mark(&self, caller: &Caller<impl Source>, answer: &Unshareable) {
        self.insert(caller, answer, true);
    }

    pub(super) fn clear(&self, caller: &Caller<impl Source>, shared: &Metadata) {
        let variant = shared.variant_digest();
        let whole = caller.lease_name_of(None);
        // Most keys have nothing to clear, and looking takes no write lock.
        if self.marks.contains_key(&whole) || self.splits.contains_key(&whole) {
            for variant in [None, caller.split, variant] {
                self.marks.remove(&caller.lease_name_of(variant));
            }
            if variant.is_none() {
                self.splits.remove(&whole);
            }
        }
    }

    fn insert(&self, caller: &Caller<impl Source>, answer: &Unshareable, is_marked: bool) {
        let marked_for = if is_refusal(answer) { MARKED_FOR_REFUSALS } else { MARKED_FOR };
        let (until, whole, name) =
            (Instant::now() + marked_for, caller.lease_name_of(None), name_of(caller, answer));
        // One refusal among private pages must not cut their mark short.
        let until = self
            .current(&name)
            .filter(|mark| mark.reason.is_some())
            .map_or(until, |mark| mark.until.max(until));
        self.marks.insert(name, Mark { reason: is_marked.then_some(answer.reason), until });
        if let Some(variant) = answer.variant.clone().filter(|_| name != whole) {
            let earlier = self.splits.get(&whole).filter(|split| Instant::now() < split.until);
            let several = earlier.is_some_and(|split| split.several || split.variant != variant);
            self.splits.insert(whole, Split { variant, several, until });
        }
    }

    fn current(&self, name: &Digest) -> Option<Mark> {
        self.marks.get(name).filter(|mark| Instant::now() < mark.until)
    }
}

fn name_of(caller: &Caller<impl Source>, answer: &Unshareable) -> Digest {
    caller.lease_name_of(answer.variant.as_ref().map(|variant| variant.digest))
}

fn is_refusal(answer: &Unshareable) -> bool {
    answer.stray && answer.reason != Reason::SetCookie
}
