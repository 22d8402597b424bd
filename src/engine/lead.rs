//! What a flight's pilot does: look in the store, then land, refresh behind, or fill.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::fill::{self, Job};
use super::leader::{self, Caller, Leader, Led};
use super::lookup::{Lookup, Sighting, look_up};
use super::pass::pass;
use super::progress::{Landing, Pilot};
use super::visit::Visit;
use super::warmed::{self, Warmth};
use crate::http::rules::expiry::{self, Reuse};
use crate::model::reason::Reason;
use crate::purge::mirror::Cached;
use crate::store::Known;

/// The lookup runs in the request's own future, so that a hit from the store spawns no task.
pub(super) async fn lead<E: Send + 'static>(mut caller: Caller<E>, mut pilot: Pilot) -> Led<E> {
    let visit = &mut caller.visit;
    let Sighting { cached, record_id } = match look_up(visit).await {
        Lookup::Here(sighting) => sighting,
        Lookup::Elsewhere(landing) => return caller.land(&mut pilot, landing),
    };
    let reuse = judge(visit, cached.as_deref()).await;
    visit.stale = cached.clone().filter(|_| reuse > Reuse::Never);
    let keep_for = visit
        .stale
        .as_ref()
        .and_then(|stale| expiry::keep_when_asked(&stale.entry.life, &visit.policy().lifetimes));
    let known = Known { record_id, keep_for, ..Known::default() };

    if let Some(cached) = cached.clone().filter(|_| reuse >= Reuse::WhileRefreshing) {
        let response = visit.answer_with(&cached.entry, reuse);
        if reuse == Reuse::Fresh {
            visit.node().hit_for_pass.clear(visit, &cached.entry);
        }
        if reuse == Reuse::WhileRefreshing || is_due_early(visit, &cached) {
            refresh_behind(caller, pilot, known, cached);
        } else {
            pilot.land_with(Landing::Found(cached));
        }
        return Led::Answered(Ok(response));
    }

    if reuse == Reuse::OnError && visit.node().memos.is_backing_off(&visit.lane()) {
        pilot.report(|progress| progress.stale = cached);
        return caller.land(&mut pilot, Landing::BackingOff);
    }
    let Some(is_warmed) = warmed::admit(visit, cached.as_deref()).await else {
        return caller.land(&mut pilot, Landing::NotWarmed);
    };
    let (node, stale) = (visit.node(), visit.stale.clone());
    let landing = (node.memos.pause(&visit.lane()).map(Landing::Paused))
        .or_else(|| node.hit_for_pass.reason(visit).map(Landing::Pass));
    if let Some(landing) = landing {
        pilot.report(|progress| progress.stale = stale);
        return caller.land(&mut pilot, landing);
    }
    if !visit.can_wait() {
        drop(pilot);
        return Led::Answered(pass(caller, Reason::Partial).await);
    }
    fill_and_wait(caller, pilot, known, Warmth { is_warmed, found: cached }).await
}

async fn judge(visit: &Visit, cached: Option<&Cached>) -> Reuse {
    let Some(cached) = cached else { return Reuse::Never };
    match visit.reuse(cached) {
        // A warm-up lists the entry again, in case the store has lost the list.
        Reuse::Fresh if visit.ask.warm && !warmed::list(visit, &cached.entry).await => Reuse::AfterRenewal,
        reuse => reuse,
    }
}

fn is_due_early(visit: &Visit, cached: &Cached) -> bool {
    let (entry, now) = (&cached.entry, visit.node().clock.at(visit.arrived));
    visit.ask.refresh_early == Some(entry.id)
        || expiry::is_due_early(&entry.life, &visit.policy().lifetimes, now, fastrand::f64)
}

/// The refresh takes over the request that triggered it. If it may not run now, the entry stays stale.
fn refresh_behind<E: Send + 'static>(caller: Caller<E>, mut pilot: Pilot, known: Known, cached: Arc<Cached>) {
    let (visit, node) = (&caller.visit, caller.visit.node());
    if visit.can_fetch()
        && !node.memos.is_backing_off(&visit.lane())
        && let Ok(permit) = Arc::clone(&node.permits.refreshes).try_acquire_owned()
    {
        let warmth = Warmth { is_warmed: cached.entry.warmed, found: Some(cached) };
        fill::spawn(Job {
            caller,
            pilot,
            known,
            warmth,
            leader: Leader::Answered { _refresh_permit: permit },
        });
    } else {
        pilot.land_with(Landing::Found(cached));
    }
}

async fn fill_and_wait<E: Send + 'static>(
    caller: Caller<E>,
    pilot: Pilot,
    known: Known,
    warmth: Warmth,
) -> Led<E> {
    let route = Arc::clone(&caller.visit.route);
    let (reply, replied) = oneshot::channel();
    fill::spawn(Job { caller, pilot, known, warmth, leader: Leader::Waiting(reply) });
    leader::reply(&route, replied).await
}
