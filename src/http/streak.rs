//! What a response says of the next one for its page: whether that too will be unshareable.

use http::header::{ACCEPT_ENCODING, COOKIE};
use http::{Method, response};

use super::policy::Route;
use super::request::CacheRequest;
use super::rules::{vary, verdict};
use crate::engine::{PageId, Sign};
use crate::model::expiry::Class;
use crate::model::key::Key;
use crate::model::reason::Reason;

/// The answer to any other request may speak of its method, its range or its conditions.
pub(super) fn is_whole_get(CacheRequest { head, profile, .. }: &CacheRequest) -> bool {
    head.method == Method::GET && !profile.range && !profile.conditional
}

pub(super) fn page_of(CacheRequest { route, profile, .. }: &CacheRequest, key: &Key) -> PageId {
    route.node.streaks.id_of(route.policy.id, key, profile.credentials)
}

/// Tells the streaks of an answer that came the usual way.
pub(super) fn learn(request: &CacheRequest, key: &Key, sign: Sign) {
    let Route { node, streak, .. } = &*request.route;
    if is_whole_get(request) || sign == Sign::Shareable {
        node.streaks.learn(streak, || page_of(request, key), sign, || node.clock.now());
    }
}

/// `refusal` is why the response may not be shared.
pub(super) fn sign_of(route: &Route, response: &response::Parts, refusal: Option<Reason>) -> Sign {
    // Most pages vary by these, and are private or not whatever their values.
    let speaks_of_page = || {
        let names = vary::names(&response.headers, &route.policy.responses.ignored_vary).unwrap_or_default();
        names.iter().all(|name| name == ACCEPT_ENCODING || name == COOKIE)
    };
    match (verdict::class(response.status), refusal) {
        (Class::Failure, _) => Sign::Failure,
        (_, None | Some(Reason::InnerLayer)) => Sign::Shareable,
        (Class::Found | Class::Missing, Some(reason)) if speaks_of_page() => Sign::Unshareable(reason),
        _ => Sign::Unclear,
    }
}
