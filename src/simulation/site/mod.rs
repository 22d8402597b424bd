//! The origin, its pages and those who ask for them.

mod ask;
mod page;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::stream;
use http::header::{
    ACCEPT_LANGUAGE, CACHE_CONTROL, CONTENT_RANGE, ETAG, IF_NONE_MATCH, RANGE, RETRY_AFTER, SET_COOKIE, VARY,
};
use http::response::Builder;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use tokio::time::sleep;
use tower::BoxError;

use self::ask::RANGE_START;
pub(super) use self::ask::{Ask, Form};
pub(super) use self::page::Page;
use super::history::{Answer, Call, NEVER, Pid, Sickness};
use super::ms;
use super::world::World;

pub(super) fn call_of(headers: &HeaderMap) -> Option<usize> {
    headers.get("x-call")?.to_str().ok()?.parse().ok()
}

/// The visit whose session a response begins.
pub(super) fn session_of(headers: &HeaderMap) -> Option<usize> {
    headers.get(SET_COOKIE)?.to_str().ok()?.strip_prefix("session=")?.parse().ok()
}

/// A page is read as the call begins, from a replica that may lag. It changes once for each purge of it.
pub(super) async fn serve(
    world: Arc<World>,
    pid: Pid,
    request: Request<String>,
) -> Result<Response<Body>, BoxError> {
    world.until_running(pid).await;
    let Some(&(visit, ask)) = request.extensions().get::<(usize, Ask)>() else {
        return Ok(Response::default());
    };
    let answer = choose_answer(&world, pid, ask, request.method());
    let is_draining = world.is_sick(pid, Sickness::Drains);
    let latency = world.origin_latency.lock().unwrap_or_else(any_latency) + world.hang_of(pid);
    let (under, _) = world.lease_of_this_task();
    let (id, version) = world.record(|history, now| {
        let version = history.purges_of(ask.page).filter(|purge| purge.visible_at < now).count();
        history.calls.push(Call { pid, visit, ask, version, under, answer, latency, during: now..NEVER });
        (history.calls.len() - 1, version)
    });
    sleep(latency).await;
    world.until_running(pid).await;
    world.record(|history, now| history.calls[id].during.end = now);

    let head = Response::builder().header("x-call", id);
    let text = ask.text(version);
    match answer {
        Answer::Page => page(describe(head, ask, version), &request, ask, text),
        Answer::PageWithCookie => {
            let head = head.header(SET_COOKIE, format!("session={visit}"));
            page(describe(head, ask, version), &request, ask, text)
        }
        // As from a firewall, which knows nothing of the page's headers.
        Answer::Refusal => with_text(head.status(StatusCode::FORBIDDEN), &request, text),
        Answer::Failure if is_draining => busy(describe(head, ask, version), &request, text),
        Answer::Failure => failure(describe(head, ask, version), &request, text),
    }
}

fn choose_answer(world: &World, pid: Pid, ask: Ask, method: &Method) -> Answer {
    if ask.blocked || (ask.is_signed() && *method != ask.method()) {
        Answer::Refusal
    } else if world.fails_a_call_of(pid) {
        Answer::Failure
    } else if world.cookie_odds.lock().is_some_and(|odds| fastrand::u32(..odds) == 0) {
        Answer::PageWithCookie
    } else {
        Answer::Page
    }
}

fn describe(head: Builder, ask: Ask, version: usize) -> Builder {
    let head = head.header("surrogate-key", ask.page.tag());
    let head = if ask.page.varies() { head.header(VARY, ACCEPT_LANGUAGE) } else { head };
    match ask.page {
        _ if ask.is_private() => head.header(CACHE_CONTROL, "private"),
        Page::Greeting => head,
        Page::Public => head.header(CACHE_CONTROL, "public").header(ETAG, format!("\"{version}\"")),
        _ => head.header(CACHE_CONTROL, "public"),
    }
}

/// The greeting ignores ranges, so a request that goes alone for one brings back all of it.
fn page(
    head: Builder,
    request: &Request<String>,
    ask: Ask,
    text: String,
) -> Result<Response<Body>, BoxError> {
    let etag = head.headers_ref().and_then(|headers| headers.get(ETAG));
    if etag.is_some() && etag == request.headers().get(IF_NONE_MATCH) {
        Ok(head.status(StatusCode::NOT_MODIFIED).body(Body::empty())?)
    } else if request.headers().contains_key(RANGE) && ask.page != Page::Greeting {
        let range = format!("bytes {RANGE_START}-{}/{}", text.len() - 1, text.len());
        let head = head.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, range);
        with_text(head, request, text[RANGE_START..].to_owned())
    } else {
        with_text(head, request, text)
    }
}

fn failure(head: Builder, request: &Request<String>, text: String) -> Result<Response<Body>, BoxError> {
    match fastrand::u8(..5) {
        0 => with_text(head.status(StatusCode::INTERNAL_SERVER_ERROR), request, text),
        1 => with_text(head.status(StatusCode::BAD_GATEWAY).header(CACHE_CONTROL, "no-store"), request, text),
        2 => Ok(head.body(Body::from_stream(stream::iter([Ok("half"), Err("the body is cut")])))?),
        3 => busy(head, request, text),
        _ => Err("the origin is down".into()),
    }
}

fn busy(head: Builder, request: &Request<String>, text: String) -> Result<Response<Body>, BoxError> {
    with_text(head.status(StatusCode::SERVICE_UNAVAILABLE).header(RETRY_AFTER, 2), request, text)
}

fn with_text(head: Builder, request: &Request<String>, text: String) -> Result<Response<Body>, BoxError> {
    Ok(head.body(if request.method() == Method::HEAD { Body::empty() } else { text.into() })?)
}

/// Some fills outlast a lease, and the trust in an unconfirmed entry.
pub(super) fn any_latency() -> Duration {
    ms(match fastrand::u8(..20) {
        0 => fastrand::u64(2_000..7_000),
        1..=5 => fastrand::u64(300..2_000),
        _ => fastrand::u64(..300),
    })
}
