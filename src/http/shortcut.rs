//! A request whose answer will hardly be shareable goes to the origin as a bypass does. Only its response's head is
//! looked at, to learn whether the next request may do the same.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tower::{BoxError, ServiceExt};
use tower_service::Service;

use super::arrival::Miss;
use super::nesting::Nesting;
use super::origin::Answer;
use super::policy::Route;
use super::request::{CacheRequest, Profile};
use super::rules::upgrade;
use super::{admit, key, streak, tally};
use crate::body::Payload;
use crate::engine::{Shortcut, Sign};
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::stats::origin::OriginCall;

/// `None` if the request must go the usual way.
#[inline]
pub(super) fn find(miss: &Miss) -> Option<Shortcut> {
    let Miss { request, key, needs, arrived } = miss;
    let Route { node, policy, streak, .. } = &*request.route;
    // The usual way also refuses what was never warmed, and bounds the calls that go alone.
    let is_plain = streak::is_whole_get(request)
        && !(needs.warm || needs.is_observed || policy.fill.lifetimes.strategy.is_warmed_only())
        && !node.permits.bounds_passes();
    let page = || streak::page_of(request, key);
    is_plain.then(|| node.streaks.shortcut(streak, page, node.clock.at(*arrived))).flatten()
}

/// Counts the request, and gives it back ready to be sent.
pub(super) fn begin(shortcut: &Shortcut, Miss { request, key, .. }: Miss) -> (Arc<Route>, Parts, Profile) {
    let Route { node, counters, .. } = &*request.route;
    let reason = shortcut.reason;
    counters.count_bypass(reason);
    let names = || tally::names_at_fault(&request, &key, Some(reason), None);
    node.figures.costs.count(&counters.name, key::full_uri(&request.head).path(), reason.as_str(), names);
    let CacheRequest { route, mut head, profile } = request;
    upgrade::decline_offer(&mut head.headers);
    Nesting::hand_down(&route, &mut head);
    (route, head, profile)
}

pub(super) fn call<S, ReqB, ResB>(
    shortcut: Shortcut,
    route: Arc<Route>,
    profile: Profile,
    inner: S,
    request: Request<ReqB>,
) -> impl Future<Output = Answer<S::Error>>
where
    S: Service<Request<ReqB>, Response = Response<ResB>>,
    ResB: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let mut tally = OriginCall::alone(&route.counters);
    inner.oneshot(request).map(move |answer| match tally::end_call(&mut tally, answer, tally::own_status) {
        Ok(response) => Ok(end(shortcut, &route, profile, response.map(Payload::arriving))),
        Err(error) => {
            route.counters.count_not_stored(Reason::OriginFailed);
            shortcut.end(&route.streak, Sign::Failure, route.node.clock.now());
            Err(error)
        }
    })
}

fn end(
    shortcut: Shortcut,
    route: &Route,
    profile: Profile,
    response: Response<Payload>,
) -> Response<Payload> {
    let (mut head, body) = response.into_parts();
    route.policy.responses.strip(&mut head);
    let now = route.node.clock.now();
    let refusal = admit::by_head(route, profile, &head, now, now).err();
    let sign = streak::sign_of(route, &head, refusal);
    let reason = refusal.unwrap_or(shortcut.reason);
    route.counters.count_not_stored(if sign == Sign::Failure { Reason::OriginFailed } else { reason });
    shortcut.end(&route.streak, sign, now);
    let mut response = Response::from_parts(head, body);
    CacheStatus::bypass(reason).attach_to(&mut response);
    response
}
