//! A request that goes to the origin alone, exactly as it was sent.

use std::sync::Arc;

use futures_util::FutureExt;
use http::header::CONTENT_RANGE;
use http::request::Parts;
use http::{Method, Response, StatusCode};

use super::invalidate::{Head, Write};
use super::nesting::Nesting;
use super::origin::{Answer, Origin, Reply};
use super::policy::Route;
use super::request::{CacheRequest, ResponseSource};
use super::rules::{failure, upgrade, verdict};
use super::{admit, key, respond, tally};
use crate::engine::{Caller, KeepTurn};
use crate::model::expiry::Class;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::stats::origin::OriginCall;

/// For a request that may not be cached, where calls that go alone are bounded.
pub(super) async fn bypass<E>(
    route: Arc<Route>,
    head: Parts,
    origin: Origin<E>,
    reason: Reason,
) -> Answer<E> {
    let call = async |mut head: Parts| {
        upgrade::decline_offer(&mut head.headers);
        route.count_bypass(key::full_uri(&head).path(), reason);
        let mut write = Write::of(&route, &mut head);
        Nesting::hand_down(&route, &mut head);
        if let Some(write) = &mut write {
            write.begin();
        }
        let answer = origin.call_as_it_is(head, &route.counters).await;
        let response = answer.as_ref().ok().map(Head::of);
        let purge = write.and_then(|write| write.end(response));
        (answer, purge)
    };
    let (answer, purge) = match within_max_passes(&route, head, call).await {
        Ok(called) => called,
        Err(refusal) => return Ok(respond::refusal(refusal, None)),
    };
    if let Some(purge) = purge {
        purge.await;
    }
    let mut response = answer?;
    CacheStatus::bypass(reason).attach_to(&mut response);
    Ok(response)
}

/// Makes a call that has no place in the cache, once there is room for it.
pub(crate) async fn within_max_passes<F: Future>(
    Route { node, policy, counters, .. }: &Route,
    mut request: Parts,
    call: impl FnOnce(Parts) -> F,
) -> Result<F::Output, Reason> {
    // In shadow mode every request goes alone, and the limit would refuse some that the cache would have answered.
    if !node.permits.bounds_passes() || policy.fill.shadow {
        return Ok(call(request).await);
    }
    let permit = node.permits.for_pass(&Nesting::held_by(&request), None, policy.fill.wait).await;
    let permit = permit.inspect_err(|refusal| counters.count_refusal(*refusal))?;
    let call = || {
        Nesting::hand_down_permits(&mut request);
        call(request).map(Ok)
    };
    permit.run(call).await
}

/// For a request that could not use the cache after all. What it brings back is stored if it can be shared.
pub(crate) async fn alone<E, S>(caller: Box<Caller<S>>, origin: Origin<E>, reason: Reason) -> Answer<E>
where
    S: ResponseSource<Origin = Origin<E>, Answer = Answer<E>>,
{
    let request = caller.source.request();
    let permit = match caller.pass_permit(reason).await {
        Ok(permit) => permit,
        Err(answer) => return answer,
    };
    let call =
        || origin.call(&caller.source, request.head.clone(), caller.node().start_fetch(), OriginCall::alone);
    let reply = match permit.run(call).await {
        Ok(reply) => reply,
        Err(error) => {
            caller.count_pass(Reason::OriginFailed, Vec::new);
            return caller.pass_failed(None, None).unwrap_or(Err(error));
        }
    };

    let (meaning, is_inner) = (S::meaning(&reply.head), reply.head.extensions.get::<CacheStatus>().is_some());
    if !is_inner && verdict::class(meaning) == Class::Failure {
        let (pauses, now) = (request.route.policy.pauses, caller.node().clock.now().to_system_time());
        let is_personal = failure::may_be_personal(meaning, reason, caller.needs.credentials, pauses);
        let pause = failure::pause(meaning, &reply.head.headers, now, pauses).filter(|_| !is_personal);
        caller.count_pass(Reason::OriginFailed, Vec::new);
        if let Some(stale) = caller.pass_failed(S::IS_JUDGED_BY_HEAD.then_some(meaning.as_u16()), pause) {
            return stale;
        }
    } else {
        let is_judged = is_inner || speaks_for_all(request, &reply.head);
        let verdict = if is_judged { judge(&caller, &reply, meaning, is_inner) } else { Err(reason) };
        if verdict.is_ok()
            && let Some(turn) = KeepTurn::take(&caller).await
        {
            return turn.keep(caller, Origin::answered(reply)).await;
        }
        let cause = verdict.err().unwrap_or(reason);
        caller.count_pass(cause, || {
            tally::names_at_fault(request, &caller.key, Some(cause), Some(&reply.head.headers))
        });
    }
    let mut response = Response::from_parts(reply.head, reply.body);
    CacheStatus::bypass(reason).attach_to(&mut response);
    Ok(response)
}

/// The request's method, range and conditions are not in the key, so an answer to them is its own.
fn speaks_for_all(
    CacheRequest { head: request, profile, .. }: &CacheRequest,
    response: &http::response::Parts,
) -> bool {
    let ignores_them = response.status == StatusCode::OK && !response.headers.contains_key(CONTENT_RANGE);
    request.method != Method::HEAD && (ignores_them || !(profile.range || profile.conditional))
}

/// A response that cannot be shared counts against its key.
fn judge<S: ResponseSource>(
    caller: &Caller<S>,
    reply: &Reply,
    meaning: StatusCode,
    is_inner: bool,
) -> Result<(), Reason> {
    if !S::IS_JUDGED_BY_HEAD && !is_inner {
        return Ok(());
    }
    let admission = admit::admit(caller, &reply.head, reply.length(), reply.start.at);
    admission
        .inspect_err(|reason| {
            caller.pass_was_unshareable(&admit::unshareable(caller, meaning, &reply.head, *reason))
        })
        .map(drop)
}
