//! The admin port: purges, warm-up, figures and the status page.

mod cures;
mod entry;
mod fault;
mod figures;
mod findings;
mod fleet;
mod guard;
mod minute;
pub mod orders;
mod page;
mod prometheus;
mod pulse;
mod readiness;
mod reporter;
mod roll;
pub mod sitemap;
mod sitemap_fetch;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower::ServiceExt;
use tower_stampede::internal::redact;
use tower_stampede::{Checks, PurgeError};

use self::entry::EntryFigures;
use self::fault::Fault;
use self::fleet::Fleet;
use self::guard::FromTrustedProxy;
pub use self::guard::Guard;
use self::orders::{EntryOrder, PurgeOrder, Purged, WarmOrder, WarmReport};
pub use self::readiness::Readiness;
use self::reporter::{NodeStats, Top};
pub use self::reporter::{Reload, Reporter};
use self::sitemap::Sitemap;
use crate::router::{self, Visit};
use crate::server::Place;
use crate::text;
use crate::upstream::claims;

const MAX_BODY: usize = 1 << 20;

#[derive(Clone)]
pub struct Admin {
    pub router: Arc<router::Router>,
    pub readiness: Arc<Readiness>,
    pub reporter: Arc<Reporter>,
    pub body_timeout: Duration,
}

/// One connection to the admin port.
pub struct Caller {
    pub routes: Router,
    pub router: Arc<router::Router>,
    pub address: IpAddr,
    pub place: Arc<Place>,
}

impl Caller {
    /// An order is carried out even if its sender does not wait for the answer.
    pub fn answer(&self, mut request: http::Request<Incoming>) -> BoxFuture<'static, Response> {
        if self.router.site().is_trusted(self.address) {
            request.extensions_mut().insert(FromTrustedProxy);
        }
        let is_order = !request.method().is_safe();
        let answer = self.routes.clone().oneshot(request).map(|Ok(response)| response);
        if !is_order {
            return answer.boxed();
        }
        let lost = || Fault(StatusCode::INTERNAL_SERVER_ERROR, "the gateway failed".into()).into_response();
        self.place.see_through(answer).map(move |response| response.unwrap_or_else(lost)).boxed()
    }
}

pub fn routes(admin: Admin, guard: Guard) -> Router {
    Router::new()
        .route("/", get(page::page))
        .route("/healthz", get(health))
        .route("/readyz", get(ready))
        .route("/stats", get(stats))
        .route("/metrics", get(metrics))
        .route("/top", get(top))
        .route("/checks", get(checks).delete(share_again))
        .route("/fleet", get(fleet))
        .route("/entry", get(entry).post(entry_with_headers))
        .route("/sitemap", get(fetch_sitemap))
        .route("/purge", post(purge))
        .route("/warm", post(warm))
        .fallback(async || {
            Fault(
                StatusCode::NOT_FOUND,
                "the routes are /, /healthz, /readyz, /stats, /metrics, /top, /checks, /fleet, /entry, /sitemap, /purge and /warm".into(),
            )
        })
        .method_not_allowed_fallback(async || {
            Fault(StatusCode::METHOD_NOT_ALLOWED, "/purge and /warm take POST and the others GET; /entry also takes POST, and /checks DELETE".into())
        })
        .layer(middleware::from_fn_with_state(guard, guarded))
        .with_state(admin)
}

async fn guarded(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let mut response = match guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err(fault) => fault.into_response(),
    };
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

#[derive(Serialize)]
struct Health {
    status: &'static str,
    redis: &'static str,
}

async fn health(State(admin): State<Admin>) -> Json<Health> {
    Json(Health { status: "ok", redis: admin.router.cache.stats().redis.state.as_str() })
}

#[derive(Serialize)]
struct Ready {
    status: &'static str,
}

async fn ready(State(admin): State<Admin>) -> Result<Json<Ready>, Fault> {
    match admin.readiness.objection() {
        Some(objection) => Err(Fault(StatusCode::SERVICE_UNAVAILABLE, objection)),
        None => Ok(Json(Ready { status: "ready" })),
    }
}

async fn stats(State(admin): State<Admin>) -> Json<NodeStats> {
    Json(admin.reporter.stats(&admin.router.cache.stats()))
}

async fn metrics(State(admin): State<Admin>) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        prometheus::text(&admin.router.cache.stats(), admin.reporter.has_failed_reload()),
    )
}

async fn top(State(admin): State<Admin>) -> Json<Top> {
    Json(admin.reporter.top(fleet::MOST_PATHS))
}

async fn checks(State(admin): State<Admin>) -> Json<Checks> {
    Json(admin.router.cache.checks())
}

async fn fleet(State(admin): State<Admin>) -> Json<Fleet> {
    Json(admin.reporter.fleet().await)
}

async fn entry(State(admin): State<Admin>, Subject(request): Subject) -> Result<Json<EntryFigures>, Fault> {
    look_up(&admin, request).await
}

async fn entry_with_headers(
    State(admin): State<Admin>,
    Order(order): Order<EntryOrder>,
) -> Result<Json<EntryFigures>, Fault> {
    look_up(&admin, order.request().map_err(Fault::malformed)?).await
}

async fn look_up(admin: &Admin, mut request: http::Request<()>) -> Result<Json<EntryFigures>, Fault> {
    let site = admin.router.site();
    let route = site.route_of(&request);
    // The headers count as a trusted proxy's, as a warm-up's do.
    claims::screen(&mut request, true, &route.forwarding.keyed);
    let info = route.cached.http.inspect(request).await;
    let info = info.map_err(|error| Fault(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    let node = match &info.filled_by {
        Some(id) => admin.reporter.name_of(id).await,
        None => None,
    };
    Ok(Json(EntryFigures::of(info, node)))
}

/// It comes from the upstream, whatever host its URL names, and never from the cache.
async fn fetch_sitemap(
    State(admin): State<Admin>,
    Subject(request): Subject,
) -> Result<Json<Sitemap>, Fault> {
    let sitemap = sitemap_fetch::fetch(&admin.router, request).await;
    sitemap.map(Json).map_err(|cause| Fault(StatusCode::BAD_GATEWAY, cause))
}

async fn purge(State(admin): State<Admin>, Order(order): Order<PurgeOrder>) -> Result<Json<Purged>, Fault> {
    let purges = order.purges(&admin.router.site()).map_err(Fault::malformed)?;
    let targets = purges.len();
    let outcome = admin.router.cache.purge_many(purges).await;
    if let Err(PurgeError::Invalid(cause)) = outcome {
        return Err(Fault::malformed(cause));
    }
    // A list may be long, so only its first target is named.
    let first = |one: Option<String>, list: Vec<String>| one.into_iter().chain(list).next();
    tracing::info!(
        path = first(order.path, order.paths).as_deref().map(redact::path),
        prefix = first(order.prefix, order.prefixes),
        tag = first(order.tag, order.tags),
        url = first(order.url, order.urls).as_deref().map(redact::path),
        host = first(order.host, order.hosts),
        all = order.all,
        targets,
        soft = order.soft,
        confirmed = outcome.is_ok(),
        "purged"
    );
    outcome.map_err(|error| Fault(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    Ok(Json(Purged { purged: true }))
}

#[derive(Serialize)]
struct Shared {
    shared: bool,
}

async fn share_again(State(admin): State<Admin>, uri: Uri) -> Result<Json<Shared>, Fault> {
    let typed = uri.query().and_then(|query| query.strip_prefix("path="));
    let typed =
        typed.ok_or_else(|| Fault::malformed("name the personal path, as in ?path=/account".into()))?;
    // A plus sign in a path is no space, so this is not read as a form.
    let decoded = percent_decode_str(typed).decode_utf8_lossy();
    let path = redact::path(decoded.trim());
    match admin.router.cache.share_again(path).await {
        Ok(true) => {
            tracing::info!(path, "a personal path is shared again");
            Ok(Json(Shared { shared: true }))
        }
        Ok(false) => Err(Fault(StatusCode::NOT_FOUND, format!("{path:?} is not listed as personal"))),
        Err(error) => Err(Fault(StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
    }
}

async fn warm(State(admin): State<Admin>, Order(order): Order<WarmOrder>) -> Result<Json<WarmReport>, Fault> {
    let concurrency = order.concurrency().map_err(Fault::malformed)?;
    let requests = order.requests().map_err(Fault::malformed)?;
    // A visit for each URL, since they run side by side and a tied connection takes one at a time.
    let service = tower::service_fn(move |request| {
        let answer = Visit::of_admin(&admin.router).answer(request);
        answer.map(|response| Ok::<_, Infallible>(response.map(axum::body::Body::new))).boxed()
    });
    let report = WarmReport::new(order.urls, tower_stampede::warm(service, requests, concurrency).await);
    tracing::info!(report.cached, report.failed, "warmed");
    Ok(Json(report))
}

/// The request for the URL in `?url=`.
struct Subject(http::Request<()>);

impl FromRequest<Admin> for Subject {
    type Rejection = Fault;

    async fn from_request(request: Request, _: &Admin) -> Result<Self, Fault> {
        let pairs: Vec<_> =
            url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).collect();
        match &*pairs {
            [(name, url)] if name == "url" => {
                Ok(Self(orders::request_for(url).map_err(Fault::malformed)?.map(drop)))
            }
            _ => Err(Fault::malformed(
                "give one parameter, url, and percent-encode it, as in ?url=http%3A%2F%2Fshop.test%2F".into(),
            )),
        }
    }
}

/// A JSON object under any content type, so that a plain `curl -d` works.
struct Order<T>(T);

impl<T: DeserializeOwned> FromRequest<Admin> for Order<T> {
    type Rejection = Fault;

    async fn from_request(request: Request, admin: &Admin) -> Result<Self, Fault> {
        let body = Limited::new(request.into_body(), MAX_BODY).collect();
        let body = match tokio::time::timeout(admin.body_timeout, body).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                return Err(Fault(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 1 MiB".into()));
            }
            Ok(Err(error)) => return Err(Fault::malformed(format!("the body is incomplete: {error}"))),
            Err(_) => {
                return Err(Fault(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into()));
            }
        };
        let text = text::read(&*body, "the body", MAX_BODY as u64).map_err(Fault::malformed)?;
        // serde would also read a list, by position.
        if !text.trim_start().starts_with('{') {
            return Err(Fault::malformed("the body is not a JSON object".into()));
        }
        let Json(order) =
            Json::from_bytes(text.as_bytes()).map_err(|error| Fault::malformed(error.body_text()))?;
        Ok(Self(order))
    }
}
