//! Watches a flight until it lands, or until this request has no need or no time to.

use std::sync::Arc;

use tokio::time::timeout_at;

use super::progress::{Landing, Progress};
use super::visit::Visit;
use crate::engine::flight::Flight;
use crate::http::rules::expiry::Reuse;
use crate::model::entry::Entry;
use crate::model::reason::Reason;

pub(super) async fn wait(visit: &mut Visit, flight: &Flight<Progress>) -> Landing {
    let mut reports = flight.watch();
    // The store's own timeout bounds the lookup, which is no wait for a fill.
    let looked_up = reports.wait_for(|progress| progress.filling || progress.landing.is_some());
    let Ok(Progress { stale, filling, landing }) = looked_up.await.map(|progress| progress.clone()) else {
        return Landing::Abandoned;
    };
    visit.stale = stale;

    let landing = match landing {
        Some(landing) if !filling => return landing,
        Some(landing) => landing,
        None => {
            if let Some(stale) = visit.stale_for(Reuse::WhileRefreshing) {
                return Landing::Found(Arc::clone(stale));
            }
            if !visit.can_wait() {
                return Landing::Pass(Reason::Partial);
            }
            if let Some(reason) = visit.node().hit_for_pass.reason(visit) {
                return Landing::Pass(reason);
            }
            // The pilot may be queueing for the very permit that this request holds.
            if visit.holds_permit() {
                flight.urge();
            }
            let Ok(_place_in_queue) = visit.node().permits.waiting.try_acquire() else {
                return Landing::Overloaded;
            };
            match timeout_at(visit.deadline, reports.wait_for(|progress| progress.landing.is_some())).await {
                Ok(Ok(progress)) => progress.landing.clone().unwrap_or(Landing::Abandoned),
                _ => return Landing::TimedOut,
            }
        }
    };
    match &landing {
        Landing::Abandoned | Landing::Saturated => {}
        Landing::Found(cached) | Landing::Unstored(cached) if counts_as_first(visit, &cached.entry) => {
            visit.fills_awaited = visit.fills_awaited.max(1);
        }
        _ => visit.fills_awaited += 1,
    }
    landing
}

/// Fills that were under way when the request arrived run side by side, under several leases, and take no
/// longer than one. Counting each would send a whole herd to the origin after a purge. And a warm-up
/// gains nothing by going alone.
fn counts_as_first(visit: &Visit, entry: &Entry) -> bool {
    visit.ask.warm || entry.life.requested_at <= visit.node().clock.at(visit.arrived)
}
