//! A fill or a background refresh. It runs in a task of its own, so it outlives its client.

use std::pin::pin;
use std::sync::Arc;

use tokio::time::Instant;
use tracing::Instrument;

use super::fetch::{Fetched, NoResponse, STREAM_AFTER, fetch_head};
use super::leader::{Caller, Leader};
use super::lease;
use super::origin::Origin;
use super::progress::{Landing, Pilot};
use super::settle::{self, Yield};
use super::visit::Visit;
use super::warmed::Warmth;
use crate::http::policy::Protocol;
use crate::http::rules::expiry::Reuse;
use crate::stats::counters::Event;
use crate::store::{Ending, Known};

pub(super) struct Job<E> {
    pub(super) caller: Caller<E>,
    pub(super) pilot: Pilot,
    pub(super) known: Known,
    pub(super) warmth: Warmth,
    pub(super) leader: Leader<E>,
}

pub(super) fn spawn<E: Send + 'static>(job: Job<E>) {
    let visit = &job.caller.visit;
    job.pilot.report(|progress| (progress.filling, progress.stale) = (true, visit.stale.clone()));
    // Without a subscriber for this level, the handler still runs within its request's span.
    let span = tracing::debug_span!("fill", path = visit.head.uri.path(), refresh = job.leader.is_answered());
    let route = Arc::clone(&visit.route);
    route.node.fills.spawn(run(job).instrument(span.or_current()));
}

async fn run<E>(Job { caller, mut pilot, known, warmth, mut leader }: Job<E>) {
    let (route, refreshing) = (Arc::clone(&caller.visit.route), leader.is_answered());
    let node = &route.node;
    let mut abort = pin!(node.abort.notified());

    let (mut turn, permit) = match lease::claim(node, &caller.visit, &pilot, known, refreshing).await {
        Ok(claimed) => claimed,
        Err(landing) => {
            settle::remember(&caller.visit, &landing, refreshing);
            return leader.hand_back(caller.land(&mut pilot, landing));
        }
    };
    let Some(keep_warmed) = turn.hold_during(warmth.confirm(&caller.visit)).await else {
        turn.finish(Ending::default).await;
        return leader.hand_back(caller.land(&mut pilot, Landing::NotWarmed));
    };

    let Caller { visit, origin } = caller;
    let started = Instant::now();
    let fetched = tokio::select! {
        biased;
        () = &mut abort => Err(NoResponse::Aborted),
        fetched = turn.hold_during(node.permits.holding(&visit.held, fetch(&visit, origin, &mut leader))) => fetched,
    };
    node.counters.fill_time.record(started.elapsed());
    drop(permit);

    let yielded = Yield::of(&visit, &fetched, keep_warmed);
    let settled = settle::settle(&visit, Some(turn), yielded, refreshing).await;
    pilot.land_with(settled.landing.clone());
    leader.answer(&visit, fetched, settled);
}

async fn fetch<E>(
    visit: &Visit,
    origin: Origin<E>,
    leader: &mut Leader<E>,
) -> Result<Fetched, NoResponse<E>> {
    visit.node().counters.count(Event::Fetch);
    if leader.is_answered() {
        visit.node().counters.count(Event::Refresh);
    }
    let deadline = Instant::now() + visit.policy().fill_timeout;
    let fetched = fetch_head(visit, origin, deadline).await?;
    Ok(read_to_end(visit, fetched, leader, deadline).await)
}

pub(super) async fn read_to_end<E>(
    visit: &Visit,
    mut fetched: Fetched,
    leader: &mut Leader<E>,
    deadline: Instant,
) -> Fetched {
    // With a stale entry on hand, a body that stalls is a failure to cover, not a stream to let through.
    let wants_whole = leader.is_answered() || visit.ask.warm || visit.stale_for(Reuse::OnError).is_some();
    if !wants_whole {
        leader.start_relay(visit, &fetched);
    }
    let stream_at = if wants_whole { deadline } else { Instant::now() + STREAM_AFTER };
    fetched.read_body(leader.relay(), visit.policy(), stream_at, deadline).await;
    if visit.ask.protocol == Protocol::Grpc {
        fetched.judge_trailers(visit);
    }
    fetched
}
