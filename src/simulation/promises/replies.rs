//! Every caller gets an answer, its own, in date, and an error only from the origin.

use std::time::Duration;

use http::StatusCode;

use super::Run;
use crate::simulation::history::{Answer, NEVER, overlap};
use crate::simulation::link::TIMEOUT;
use crate::simulation::site::Form;
use crate::{Outcome, Reason};

pub(super) fn foreign_reply(run: &Run) -> Option<String> {
    run.history.visits.iter().enumerate().find_map(|(id, visit)| {
        let reply = visit.reply.as_ref()?;
        let call = &run.history.calls[reply.call?];
        let is_partial = reply.status == Some(StatusCode::PARTIAL_CONTENT);
        let is_for_one = !run.can_be_shared(call.ask)
            || matches!(call.answer, Answer::PageWithCookie | Answer::Refusal)
            || reply.status == Some(StatusCode::BAD_GATEWAY);
        let is_foreign = (is_for_one && call.visit != id)
            || reply.session.is_some_and(|session| session != id)
            // The answer to a HEAD has no body to tell by.
            || call.ask.text(call.version) != visit.ask.text(call.version)
            || reply.body != visit.ask.body(call.version, is_partial)
            || (is_partial && visit.ask.form != Form::Range);
        is_foreign.then(|| format!("{visit:?} got {call:?}"))
    })
}

/// By the true time, whatever the nodes' wall clocks say.
pub(super) fn expired_reply(run: &Run) -> Option<String> {
    let settings = &run.settings;
    run.history.replies().filter(|(_, reply)| reply.is_success()).find_map(|(visit, reply)| {
        let call = &run.history.calls[reply.call?];
        let window = match reply.cache.map(|cache| (cache.outcome(), cache.reason())) {
            Some((Outcome::Stale, None)) => settings.strategy.stale_window(),
            Some((Outcome::Stale, Some(_))) => settings.strategy.stale_window().max(settings.stale_if_error),
            _ => Duration::ZERO,
        };
        let lag = run.clock_lag(call.pid, visit.pid, call.during.start..visit.during.end);
        let expiry = (call.during.end + settings.ttl + TIMEOUT + lag).saturating_add(window);
        (expiry < visit.during.start).then(|| format!("{visit:?} got {call:?}"))
    })
}

pub(super) fn unexplained_failure(run: &Run) -> Option<String> {
    let (visit, _) = run.history.replies().find(|(visit, reply)| {
        let lead_up = run.with_lead_up(visit.ask.page, visit.during.clone());
        let is_explained = match (reply.status, reply.cache.and_then(|cache| cache.reason())) {
            (Some(StatusCode::OK | StatusCode::PARTIAL_CONTENT), _) => true,
            (Some(StatusCode::FORBIDDEN), _) => visit.ask.blocked,
            (Some(StatusCode::NOT_FOUND), _) => run.settings.strategy.is_warmed_only(),
            (_, Some(Reason::Timeout)) => run.may_time_out(visit.pid, lead_up),
            _ => run
                .history
                .calls_for(visit.ask.page)
                .any(|call| call.answer == Answer::Failure && overlap(&call.during, &lead_up)),
        };
        !is_explained
    })?;
    Some(format!("{visit:?}"))
}

pub(super) fn unanswered(run: &Run) -> Option<String> {
    let history = &run.history;
    let visit = history.visits.iter().find(|visit| visit.during.end == NEVER && history.survives(visit.pid));
    let purge = history.purges.iter().find(|purge| purge.during.end == NEVER && history.survives(purge.pid));
    visit.map(|visit| format!("{visit:?}")).or(purge.map(|purge| format!("{purge:?}")))
}
