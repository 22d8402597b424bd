//! A warm-up under `encodings` loads its URL once for each combination of the codings, and once with none.

use std::sync::Arc;

use http::request::Parts;

use super::arrival::{Arrival, arrive};
use super::origin::{Answer, Origin};
use super::policy::Route;
use super::rules::codings;
use super::source::Http;
use super::{pass, respond};
use crate::engine;
use crate::model::reason::Reason;
use crate::model::status::CacheStatus;
use crate::warm::WarmOutcome;

/// Answers with the first response that is not cached, or else with one that was stored, if any was.
pub(super) async fn warm_each<E: Send + 'static>(
    route: Arc<Route>,
    mut head: Parts,
    origin: Origin<E>,
) -> Answer<E> {
    let outcome = |response: &http::Response<_>| {
        response.extensions().get::<CacheStatus>().map(|cache| WarmOutcome::of(response.status(), *cache))
    };
    let mut stored = None;
    for choice in route.policy.rewrites.encodings.all() {
        let Some(spare) = origin.spare() else {
            tracing::warn!(
                "only the plain page is warmed, since this type of request body cannot be made empty; box it"
            );
            break;
        };
        codings::ask_for(&mut head.headers, Some(choice.clone()));
        let response = warm(&route, head.clone(), spare).await?;
        match outcome(&response) {
            Some(WarmOutcome::Stored) => stored = Some(response),
            Some(WarmOutcome::AlreadyCached) => {}
            _ => return Ok(response),
        }
    }
    codings::ask_for(&mut head.headers, None);
    let plain = warm(&route, head, origin).await?;
    Ok(stored.filter(|_| outcome(&plain) == Some(WarmOutcome::AlreadyCached)).unwrap_or(plain))
}

async fn warm<E: Send + 'static>(route: &Arc<Route>, head: Parts, origin: Origin<E>) -> Answer<E> {
    match arrive(route, head, true) {
        Arrival::Hit(response) => Ok(response),
        Arrival::Absent => Ok(respond::refusal(Reason::Absent, None)),
        Arrival::Bypass(mut head, reason) => {
            route.policy.rewrites.encodings.expand(&mut head.headers);
            pass::bypass(Arc::clone(route), head, origin, reason).await
        }
        Arrival::Miss(miss) => engine::serve(Http::caller(miss, &origin), origin).await,
    }
}
