//! The origin, its pages and those who ask for them.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::stream;
use http::header::{ACCEPT_LANGUAGE, CACHE_CONTROL, ETAG, IF_NONE_MATCH, VARY};
use http::{HeaderMap, Request, Response, StatusCode};
use tokio::time::sleep;
use tower::BoxError;

use super::history::{Call, NEVER, Pid, Trouble};
use super::ms;
use super::world::World;
use crate::engine::Warming;

/// User `n` sends the `n`th of these, round and round.
const CREDENTIALS: [&str; 3] = ["cookie", "authorization", "x-api-key"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Page {
    /// Has no `Cache-Control`, and greets a signed-in user by name.
    Greeting,
    /// The same for all, with a validator.
    Public,
    /// Public, and varies by language.
    Translated,
    /// Marked `private`.
    Basket,
}

impl Page {
    pub(super) const ALL: [Self; 4] = [Self::Greeting, Self::Public, Self::Translated, Self::Basket];

    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Greeting => "/home/greeting",
            Self::Basket => "/home/basket",
            Self::Public => "/shop/public",
            Self::Translated => "/shop/translated",
        }
    }

    pub(super) fn tag(self) -> &'static str {
        if matches!(self, Self::Greeting | Self::Translated) { "words" } else { "prices" }
    }

    pub(super) fn anonymously(self) -> Ask {
        Ask { page: self, language: "en", user: None, warm: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Ask {
    pub(super) page: Page,
    pub(super) language: &'static str,
    pub(super) user: Option<usize>,
    pub(super) warm: bool,
}

impl Ask {
    pub(super) fn request(self, visit: usize) -> Request<String> {
        let mut request = Request::get(self.page.path()).header(ACCEPT_LANGUAGE, self.language);
        if let Some(user) = self.user {
            request = request.header(CREDENTIALS[user % CREDENTIALS.len()], format!("user={user}"));
        }
        if self.warm {
            request = request.extension(Warming::default());
        }
        request.extension((visit, self)).body(String::new()).unwrap()
    }

    pub(super) fn has_cookie(self) -> bool {
        self.user.is_some_and(|user| user % CREDENTIALS.len() == 0)
    }

    /// The only right body for this caller.
    pub(super) fn body(self, version: usize) -> String {
        match self.page {
            Page::Greeting | Page::Basket => format!("{:?} {version} for {:?}", self.page, self.user),
            Page::Public => format!("Public {version}"),
            Page::Translated => format!("Translated {version} in {}", self.language),
        }
    }
}

pub(super) fn call_of(headers: &HeaderMap) -> Option<usize> {
    headers.get("x-call")?.to_str().ok()?.parse().ok()
}

/// A page is read as the call begins, and changes just before each purge of it.
pub(super) async fn serve(
    world: Arc<World>,
    pid: Pid,
    request: Request<String>,
) -> Result<Response<Body>, BoxError> {
    world.until_running(pid).await;
    let Some(&(visit, ask)) = request.extensions().get::<(usize, Ask)>() else {
        return Ok(Response::default());
    };
    let fails = world.suffering(Trouble::OriginFailing).is_some() && fastrand::u8(..4) > 0;
    let latency = world.origin_latency.lock().unwrap_or_else(any_latency);
    let place = tokio::task::try_id().and_then(|task| world.places.lock().get(&task).copied());
    let for_whole_url = place.is_some_and(|place| place.variant.is_none());
    let (id, version) = world.record(|history, now| {
        let version = history.purges_of(ask.page).count();
        history.calls.push(Call {
            pid,
            visit,
            ask,
            version,
            for_whole_url,
            fails,
            latency,
            during: now..NEVER,
        });
        (history.calls.len() - 1, version)
    });
    sleep(latency).await;
    world.until_running(pid).await;
    world.record(|history, now| history.calls[id].during.end = now);

    let etag = format!("\"{version}\"");
    let is_unchanged = request.headers().get(IF_NONE_MATCH).is_some_and(|known| *known == etag);
    let head = Response::builder().header("x-call", id).header("surrogate-key", ask.page.tag());
    let head = match ask.page {
        Page::Greeting => head,
        Page::Public => head.header(CACHE_CONTROL, "public").header(ETAG, etag),
        Page::Translated => head.header(CACHE_CONTROL, "public").header(VARY, ACCEPT_LANGUAGE),
        Page::Basket => head.header(CACHE_CONTROL, "private"),
    };
    Ok(match fails.then(|| fastrand::u8(..3)) {
        None if is_unchanged => head.status(StatusCode::NOT_MODIFIED).body(Body::empty())?,
        None => head.body(ask.body(version).into())?,
        Some(0) => head.status(StatusCode::INTERNAL_SERVER_ERROR).body(ask.body(version).into())?,
        Some(1) => head.body(Body::from_stream(stream::iter([Ok("half"), Err("the body is cut")])))?,
        Some(_) => return Err("the origin is down".into()),
    })
}

/// Some fills outlast a lease, and the trust in an unconfirmed entry.
fn any_latency() -> Duration {
    ms(match fastrand::u8(..20) {
        0 => fastrand::u64(2_000..7_000),
        1..=5 => fastrand::u64(300..2_000),
        _ => fastrand::u64(..300),
    })
}
