//! What the origin's answers for one key show. It has no I/O, and reads no clock.
//!
//! An answer that differs from the entry has three possible causes: time, chance or the caller. It is time if the new
//! answer then holds for everyone. It is chance if one caller's own answer keeps changing. It is the caller if answers
//! alternate while each caller keeps their own.

use std::time::Duration;

use http::HeaderName;
use tokio::time::Instant;

use crate::model::fingerprint::Fingerprint;
use crate::stats::checks::Verdict;

/// An answer is steady after this long. That outlasts a clock that shows seconds, and a purge that is on its way.
pub(crate) const STEADY_FOR: Duration = Duration::from_millis(1100);
const STEADY_SAMPLES: u32 = 4;

/// Changes of a caller's own answer, with no steady answer between them, that make a body volatile.
const CHANGES_FOR_VOLATILE: u32 = 3;

/// New answers in a row after which a key is reported as volatile, although no caller has come twice to prove it.
const TURNS_FOR_UNSETTLED: u32 = 8;

/// A page that picks one of two bodies at random passes for personal once in 2^10 tries, and is found volatile sooner.
const RETURNS_FOR_PERSONAL: usize = 10;
/// So many of them must be to other answers than the commonest.
const RETURNS_OF_MINORITY: usize = 3;

/// The longest that a check keeps its request to ask again.
pub(crate) const STANDBY: Duration = Duration::from_secs(30);

const MOST_WITNESSES: usize = 64;

/// A witness is forgotten after this long, and so is the finding that a body is volatile.
const MEMORY: Duration = Duration::from_secs(60 * 60);

/// Who asked. It has hashes only.
#[derive(Clone, Debug, Default)]
pub(crate) struct Identity {
    /// Requests with the same one are taken to be of one caller.
    pub(crate) caller: u64,
    pub(crate) headers: Vec<(HeaderName, u64)>,
}

/// One answer from the origin.
#[derive(Clone)]
pub(crate) struct Sample {
    pub(crate) identity: Identity,
    /// The check that asked, if it can ask again.
    pub(crate) check: Option<u64>,
    pub(crate) answer: Fingerprint,
    pub(crate) began: Instant,
    pub(crate) ended: Instant,
}

/// One caller's latest sample.
#[derive(Clone, Copy)]
struct Witness {
    caller: u64,
    check: Option<u64>,
    answer: Fingerprint,
    /// When this caller first had this answer.
    since: Instant,
    began: Instant,
    ended: Instant,
}

/// The latest samples in a row that agree.
#[derive(Clone, Copy)]
struct Run {
    answer: Fingerprint,
    samples: u32,
    since: Instant,
    /// Some caller had another answer before.
    is_change: bool,
}

#[derive(Default)]
pub(super) struct Evidence {
    /// The latest is last.
    witnesses: Vec<Witness>,
    run: Option<Run>,
    /// Both count from the last steady answer.
    turns: u32,
    changes: u32,
    /// The answers that their callers got again while others got another, since any caller's last changed.
    returns: Vec<Fingerprint>,
    latest_headers: Vec<(HeaderName, u64)>,
    /// The headers that differed at each turn.
    suspects: Option<Vec<HeaderName>>,
    volatile_since: Option<Instant>,
}

impl Evidence {
    /// `stored` is the answer of the entry that is in use. `None` means that it is too early to say.
    pub(super) fn weigh(&mut self, mut sample: Sample, stored: Option<Fingerprint>) -> Option<Verdict> {
        if self.volatile_since.is_some_and(|since| sample.began >= since + MEMORY) {
            *self = Self::default();
        } else if self.is_volatile() {
            sample.answer = sample.answer.without_body();
        }
        let answer = sample.answer;
        // The answer to a HEAD or a condition would pass for a witness to any body.
        if self.run.is_some_and(|run| run.answer.body.is_some() && run.answer.without_body() == answer) {
            return None;
        }
        let mut run = self.follow_run(&mut sample);
        let has_changed = self.hear(&sample);
        if has_changed && !std::mem::replace(&mut run.is_change, true) {
            self.changes += 1;
        }
        self.run = Some(run);
        let has_lasted = sample.began >= run.since + STEADY_FOR;
        if has_lasted {
            self.turns = 0;
            self.changes = 0;
        }

        if self.changes >= CHANGES_FOR_VOLATILE {
            *self = Self { volatile_since: Some(sample.ended), ..Self::default() };
            Some(Verdict::Volatile)
        } else if self.is_personal() {
            Some(Verdict::Personal)
        } else if self.is_unsettled() {
            Some(Verdict::Volatile)
        } else if stored?.agrees_with(answer) {
            Some(if self.is_volatile() { Verdict::Volatile } else { Verdict::Same })
        } else {
            (has_lasted && run.samples >= STEADY_SAMPLES).then_some(Verdict::Stale)
        }
    }

    /// A purge explains any difference from what came before it.
    pub(super) fn forget_answers(&mut self) {
        *self = Self { volatile_since: self.volatile_since, ..Self::default() };
    }

    /// Whether all the callers that it remembers got one answer. It takes two to tell.
    pub(super) fn agreement(&self) -> Option<Verdict> {
        let (first, others) = self.witnesses.split_first()?;
        match others {
            _ if self.is_volatile() => Some(Verdict::Volatile),
            [] => None,
            _ if others.iter().all(|other| other.answer.agrees_with(first.answer)) => Some(Verdict::Same),
            _ => Some(Verdict::Personal),
        }
    }

    /// Whether the latest sample differs from this answer.
    pub(super) fn contradicts(&self, answer: Fingerprint) -> bool {
        self.run.is_some_and(|run| !run.answer.agrees_with(answer))
    }

    pub(super) fn bears_out(&self, answer: Fingerprint) -> bool {
        self.run.is_some_and(|run| run.answer.agrees_with(answer))
    }

    /// Whether the latest answer is new, and further samples could explain it.
    pub(super) fn has_just_turned(&self) -> bool {
        self.turns > 0 && self.run.is_some_and(|run| run.samples < STEADY_SAMPLES)
    }

    pub(super) fn is_volatile(&self) -> bool {
        self.volatile_since.is_some()
    }

    pub(super) fn is_unsettled(&self) -> bool {
        self.turns >= TURNS_FOR_UNSETTLED && self.returns.is_empty()
    }

    pub(super) fn suspects(&self) -> Vec<String> {
        self.suspects.iter().flatten().map(HeaderName::to_string).collect()
    }

    fn follow_run(&mut self, sample: &mut Sample) -> Run {
        let earlier =
            std::mem::replace(&mut self.latest_headers, std::mem::take(&mut sample.identity.headers));
        match self.run {
            Some(run) if run.answer == sample.answer => {
                return Run { samples: run.samples.saturating_add(1), ..run };
            }
            Some(run) if !run.answer.agrees_with(sample.answer) => {
                self.turns = self.turns.saturating_add(1);
                let mut names = differing(&earlier, &self.latest_headers);
                let known = self.suspects.take().unwrap_or_default();
                // One turn may be by time or by another header, and must not clear every suspect.
                if names.iter().any(|name| known.contains(name)) {
                    names.retain(|name| known.contains(name));
                }
                self.suspects = Some(names);
            }
            // It is the first, or in another coding than the last, and so shows neither a turn nor a steady answer.
            _ => {}
        }
        Run { answer: sample.answer, samples: 1, since: sample.ended, is_change: false }
    }

    /// Returns whether the caller had another answer before.
    fn hear(&mut self, sample: &Sample) -> bool {
        let Sample { ref identity, check, answer, began, ended } = *sample;
        self.witnesses.retain(|witness| began < witness.ended + MEMORY);
        let own = self.earlier_witness(sample).map(|index| self.witnesses.remove(index));
        let kept = own.filter(|own| own.answer.agrees_with(answer));
        let has_changed = own.is_some() && kept.is_none();
        if has_changed {
            self.returns.clear();
        } else if kept.is_some_and(|own| self.was_contradicted(&own, began)) {
            let alike = self.returns.iter().filter(|other| other.agrees_with(answer)).count();
            self.returns.extend((alike < RETURNS_FOR_PERSONAL).then_some(answer));
        }
        if self.witnesses.len() >= MOST_WITNESSES {
            // A rare answer is worth more than one more witness to a common one.
            let spare = self.witnesses.iter().position(|witness| witness.answer.agrees_with(answer));
            self.witnesses.remove(spare.unwrap_or_default());
        }
        let since = kept.map_or(ended, |own| own.since);
        self.witnesses.push(Witness { caller: identity.caller, check, answer, since, began, ended });
        has_changed
    }

    /// Callers may differ by what no header shows. So checks that could ask in turns count as callers of their own.
    fn earlier_witness(&self, sample: &Sample) -> Option<usize> {
        let mut latest_first = self.witnesses.iter().enumerate().rev();
        let by_check = latest_first.clone().find(|(_, it)| it.check.is_some() && it.check == sample.check);
        let by_caller = latest_first.find(|(_, it)| it.caller == sample.identity.caller);
        let by_caller = by_caller.filter(|(_, it)| it.check.is_none() || sample.began >= it.ended + STANDBY);
        by_check.or(by_caller).map(|(index, _)| index)
    }

    /// Whether another caller has lately had another answer, in an order that no single change could bring about. Calls
    /// overlap, so each of the two answers must have been seen whole before a call for the other began.
    fn was_contradicted(&self, own: &Witness, began_again: Instant) -> bool {
        self.witnesses.iter().any(|other| {
            !other.answer.agrees_with(own.answer)
                && other.ended >= own.began
                && other.since <= began_again
                && own.since <= other.began
        })
    }

    fn is_personal(&self) -> bool {
        let alike = |answer: &Fingerprint| self.returns.iter().filter(|it| it.agrees_with(*answer)).count();
        let commonest = self.returns.iter().map(alike).max().unwrap_or_default();
        self.returns.len() >= RETURNS_FOR_PERSONAL && self.returns.len() - commonest >= RETURNS_OF_MINORITY
    }
}

fn differing(one: &[(HeaderName, u64)], other: &[(HeaderName, u64)]) -> Vec<HeaderName> {
    let unmatched =
        one.iter().filter(|it| !other.contains(it)).chain(other.iter().filter(|it| !one.contains(it)));
    let mut names: Vec<_> = unmatched.map(|(name, _)| name.clone()).collect();
    names.sort_unstable_by(|one, other| one.as_str().cmp(other.as_str()));
    names.dedup();
    names
}

#[cfg(test)]
mod tests;
