//! A request that goes to the origin alone, exactly as it was sent.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Response};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::fetch::{self, Fetched, NoResponse};
use super::leader::{self, Caller, Leader, Led};
use super::lookup::{Lookup, Sighting, look_up};
use super::nesting::Nesting;
use super::node::Route;
use super::origin::{Answer, Origin};
use super::progress::Pilot;
use super::settle::{self, Yield};
use super::visit::Visit;
use super::write::Write;
use super::{answer, fill, hit_for_pass, lease, warmed};
use crate::body::Payload;
use crate::engine::flight::Role;
use crate::http::policy::Protocol;
use crate::http::rules::grpc;
use crate::http::rules::verdict::Class;
use crate::model::ids::Digest;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::model::time::Timestamp;
use crate::purge::mirror::Horizon;

/// For a request that may not be cached, where calls that go alone are bounded.
pub(crate) async fn bypass<E>(
    route: Arc<Route>,
    head: Parts,
    origin: Origin<E>,
    reason: Reason,
) -> Answer<E> {
    let call = async |mut head: Parts| {
        route.node.counters.count_bypass(reason);
        let mut write = Write::of(&route, &head);
        Nesting::hand_down(&route, &mut head);
        write.iter_mut().for_each(|write| write.begin());
        let answer = origin.call_as_it_is(head).await;
        let response = answer.as_ref().ok().map(|response| (response.status(), response.headers()));
        let purge = write.and_then(|write| write.end(response));
        (answer, purge)
    };
    let (mut response, purge) = match route.node.permits.pass(head, route.policy.wait, call).await {
        Ok((answer, purge)) => (answer?, purge),
        Err(refusal) => return Ok(answer::refuse(&route, refusal)),
    };
    if let Some(purge) = purge {
        purge.await;
    }
    CacheStatus::bypass(reason).attach_to(&mut response);
    Ok(response)
}

/// For a request that could not use the cache after all.
pub(super) async fn pass<E: Send + 'static>(
    Caller { mut visit, origin }: Caller<E>,
    reason: Reason,
) -> Answer<E> {
    let route = Arc::clone(&visit.route);
    let node = &route.node;
    tracing::debug!(%reason, path = visit.head.uri.path(), "going to the origin alone");
    let call =
        async |request| (node.log.mirror.horizon(), node.clock.now(), origin.call(&route, request).await);
    // The inner layer counts and bounds the request, and may never call the origin.
    let called = if reason == Reason::InnerLayer {
        Ok(call(visit.head.clone()).await)
    } else {
        let counted = |request| {
            node.counters.count_bypass(reason);
            call(request)
        };
        node.permits.pass(visit.head.clone(), route.policy.wait, counted).await
    };
    let (began, requested_at, response) = match called {
        Ok((began, requested_at, answer)) => (began, requested_at, answer?),
        Err(refusal) => return Ok(visit.cover_or_refuse(refusal)),
    };

    let (head, body) = response.into_parts();
    let keeper = is_worth_keeping(&visit, &head, &body, requested_at).then(|| keeper(&visit)).flatten();
    let mut response = Response::from_parts(head, body);
    let Some(keeper) = keeper else {
        CacheStatus::bypass(reason).attach_to(&mut response);
        return Ok(response);
    };
    (visit.passed, visit.stale) = (Some(reason), None);
    let (reply, replied) = oneshot::channel();
    node.fills.spawn(keep(visit, response, began, requested_at, keeper, Leader::Waiting(reply)));
    match leader::reply(&route, replied).await {
        Led::Answered(answer) => answer,
        Led::Landed(_) => Ok(answer::refuse(&route, Reason::OriginFailed)),
    }
}

/// A response that may not be shared counts against its key.
fn is_worth_keeping(
    visit: &Visit,
    head: &http::response::Parts,
    body: &Payload,
    requested_at: Timestamp,
) -> bool {
    let meaning =
        if visit.ask.protocol == Protocol::Grpc { grpc::meaning_of_head(head) } else { head.status };
    let is_partial = visit.head.method == Method::HEAD || matches!(meaning.as_u16(), 206 | 304 | 416);
    let is_inner = head.extensions.get::<CacheStatus>().is_some();
    if !is_inner && (is_partial || Class::of(meaning) == Class::Failure) {
        return false;
    }
    // Only its trailers can tell.
    if !is_inner && visit.ask.protocol == Protocol::Grpc {
        return true;
    }
    let Err(reason) = fetch::admit(visit, head, fetch::length_of(head, body), requested_at) else {
        return true;
    };
    visit.node().hit_for_pass.strike(visit, &hit_for_pass::judge(visit, meaning, head, reason));
    false
}

/// Of the requests that went alone together, one keeps its response. That counts as a fill.
fn keeper(visit: &Visit) -> Option<(Pilot, OwnedSemaphorePermit)> {
    let permit = Arc::clone(&visit.node().permits.fills).try_acquire_owned().ok()?;
    match visit.node().flights.join(Digest::of(&[&visit.lane().0[..], b"pass"].concat()), None).1 {
        Role::Pilot(keeper) => Some((keeper, permit)),
        Role::Waiter => None,
    }
}

/// A fill in reverse order: the response is here, and the lease comes after it.
async fn keep<E>(
    visit: Box<Visit>,
    response: Response<Payload>,
    began: Horizon,
    requested_at: Timestamp,
    _keeper: (Pilot, OwnedSemaphorePermit),
    mut leader: Leader<E>,
) {
    let node = visit.node();
    let fetched = fetch::judge_head(&visit, response, None, began, requested_at);
    let fetched =
        fill::read_to_end(&visit, fetched, &mut leader, Instant::now() + visit.policy().fill_timeout).await;
    let mut claimed = None;
    if fetched.admission.as_ref().is_ok_and(|admission| admission.storable)
        && let Lookup::Here(Sighting { cached, record_id }) = look_up(&visit).await
        && let Some(keep_warmed) = warmed::admit(&visit, cached.as_deref()).await
    {
        claimed = lease::claim_at_once(node, lease::lease_for(&visit), record_id)
            .await
            .map(|turn| (turn, keep_warmed));
    }
    let (turn, keep_warmed) = claimed.unzip();
    let fetched: Result<Fetched, NoResponse<E>> = Ok(fetched);
    let yielded = Yield::of(&visit, &fetched, keep_warmed.unwrap_or_default());
    let settled = settle::settle(&visit, turn, yielded, false).await;
    leader.answer(&visit, fetched, settled);
}
