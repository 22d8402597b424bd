//! Asks the origin what a hit has just said, behind the response.
//!
//! One answer that differs proves little. So the check asks again, and then stands by with its request for a while. If
//! another caller's check gets yet another answer meanwhile, the two ask in turns.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::Instrument;

use super::judge::Subject;
use crate::engine::budget::{CallEnd, Place, Weight};
use crate::engine::caller::Caller;
use crate::engine::checks::{Case, Priority, STANDBY, STEADY_FOR, Sample};
use crate::engine::decide::needs::Needs;
use crate::engine::source::Context;
use crate::engine::upstream::Upstream;
use crate::model::entry::Entry;
use crate::model::expiry::Reuse;
use crate::model::fingerprint::Fingerprint;
use crate::model::key::Key;
use crate::stats::checks::Verdict;
use crate::stats::counters::Event;

/// Of one check. A purge ends the evidence, so it may have to give its answers more than once.
const MOST_CALLS: u8 = 48;

/// Whether a hit is to be checked, where `verify` is on. `key` is narrowed to its variant.
pub(crate) fn draws_check(context: &Context<'_>, key: &Key, path: &str, needs: &Needs) -> bool {
    let Context { node, policy, counters, budget } = context;
    let priority = || match node.ledger.find(key.bytes()) {
        Some(case) if case.is_full() => Priority::Attended,
        Some(case) if case.invites(Instant::now()) => Priority::Doubted,
        Some(_) => Priority::Known,
        None if node.figures.verdicts.has_seen(&counters.name, path) => Priority::NewKey,
        None => Priority::NewPath,
    };
    needs.may_be_checked() && budget.allowance.draw(policy.verify, priority)
}

/// The same for a hit that has come by the slow path.
pub(super) fn is_drawn<S: Upstream>(caller: &Caller<S>) -> bool {
    caller.policy().verify > 0.0
        && draws_check(&caller.source.context(), &caller.key, caller.source.label(), &caller.needs)
}

/// For a caller whose own call goes to a refresh. Where every hit is stale, each visitor gets the last one's page.
pub(super) fn beside_refresh<S: Upstream>(
    caller: &Caller<S>,
    origin: &S::Origin,
    entry: &Arc<Entry<S::Content>>,
) {
    if caller.policy().verify > 0.0
        && let Some((source, origin)) = S::repeat(caller, origin)
        && is_drawn(caller)
    {
        let double =
            Caller::new(source, caller.key.clone(), caller.needs, caller.held.clone(), Instant::now());
        behind(double, origin, Arc::clone(entry));
    }
}

/// Takes over a caller that has been answered with `entry`. A check that finds no room is dropped.
pub(super) fn behind<S: Upstream>(caller: Box<Caller<S>>, origin: S::Origin, entry: Arc<Entry<S::Content>>) {
    let node = caller.node();
    let route = &*caller.counters().name;
    if caller.policy().verify == 0.0 {
        return;
    }
    node.figures.verdicts.see(route, caller.source.label());
    if node.is_origin_sick() || !S::may_probe(&caller, &origin, &entry) {
        return;
    }
    let Ok(permit) = Arc::clone(&node.ledger.checks).try_acquire_owned() else { return };
    let Some(place) = caller.budget().try_spare_place() else { return };
    let case = node.ledger.open(caller.key.bytes());
    let span = tracing::debug_span!("check", route, path = caller.source.label());
    let check = async move {
        let check = Check { caller: &caller, entry: &entry, case: &case, id: fastrand::u64(..) };
        check.run(origin, place).await;
        drop(permit);
    };
    tokio::spawn(Box::pin(check).instrument(span));
}

struct Check<'a, S: Upstream> {
    caller: &'a Caller<S>,
    entry: &'a Arc<Entry<S::Content>>,
    case: &'a Case,
    id: u64,
}

impl<S: Upstream> Check<'_, S> {
    async fn run(&self, mut origin: S::Origin, mut place: Place) -> Option<()> {
        let Self { caller, entry, case, .. } = *self;
        let stored = S::fingerprint(caller, entry).await?;
        let context = caller.source.context();
        // An expired entry is expected to differ.
        let answer = (caller.reuse(entry) == Reuse::Fresh).then_some(stored);
        let subject = Subject { context, path: caller.source.label(), case, entry, answer };
        let identity = S::identity(caller);
        let mut last = stored;
        let mut until = None;
        // Each round makes one call, and waits until there is a reason for the next.
        for calls in 0..MOST_CALLS {
            let before = caller.node().log.mirror.snapshot();
            let began = Instant::now();
            let again = S::repeat(caller, &origin).map(|(_, again)| again);
            let answer = self.ask(origin, place, calls).await?;
            let check = again.is_some().then_some(self.id);
            let sample = Sample { identity: identity.clone(), check, answer, began, ended: Instant::now() };
            let verdict = subject.judge(sample, before).await;
            origin = again.filter(|_| verdict != Some(Verdict::Personal))?;

            let answer = if case.compares_bodies() { answer } else { answer.without_body() };
            let differs = !answer.agrees_with(stored);
            case.attend(self.id, answer, differs).then_some(())?;
            let until = *until.get_or_insert_with(|| Instant::now() + STANDBY);
            if std::mem::replace(&mut last, answer).agrees_with(answer) {
                let may_be_stale =
                    differs && verdict.is_none() && subject.answer.is_some() && subject.is_in_use();
                timeout_at(until, self.stand_by(answer, may_be_stale)).await.ok()?;
            }
            place = timeout_at(until, self.next_place()).await.ok()??;
        }
        Some(())
    }

    async fn ask(&self, origin: S::Origin, place: Place, calls: u8) -> Option<Fingerprint> {
        let caller = self.caller;
        // A list of keys takes one place for them all.
        let place = caller.group.is_none().then(|| place.begun());
        caller.counters().count(Event::Check);
        let asking = AssertUnwindSafe(S::probe(caller, origin, calls)).catch_unwind();
        let asking = caller.node().permits.holding(&caller.held, caller.budget(), asking);
        let answer = timeout(caller.policy().fill_timeout, asking).await.ok()?.ok()??;
        if let Some(place) = place {
            place.end(CallEnd::Answered);
        }
        Some(answer)
    }

    async fn stand_by(&self, answer: Fingerprint, may_be_stale: bool) {
        tokio::select! {
            () = self.case.until_contradicted(answer) => {}
            () = sleep(STEADY_FOR / 2), if may_be_stale => {}
        }
    }

    /// It queues behind every fill, as a refresh does.
    async fn next_place(&self) -> Option<Place> {
        let caller = self.caller;
        let budget = caller.budget();
        let is_settled = caller.node().personal.has(|| caller.source.label());
        if is_settled || caller.node().fills.is_closed() || !budget.allowance.borrow() {
            return None;
        }
        match budget.try_place() {
            None => Some(budget.queue(Weight::new(0, false)).come().await),
            place => place,
        }
    }
}

impl<S: Upstream> Drop for Check<'_, S> {
    fn drop(&mut self) {
        self.case.leave(self.id);
    }
}
