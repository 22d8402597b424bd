//! The layer around a reqwest client, in front of an API that allows three calls and then asks for a pause.
//!
//! `cargo run --example client` serves that API itself, on loopback.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::extract::Path;
use axum::response::IntoResponse;
use axum::{Router, routing};
use futures_util::future::try_join_all;
use http::header::{AUTHORIZATION, RETRY_AFTER};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tower::util::BoxCloneService;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_stampede::{Cache, CacheBody, CacheLayer};

const TOKEN: &str = "Bearer example";
const QUOTA: usize = 3;
const PENALTY: Duration = Duration::from_secs(3);

type Client = BoxCloneService<Request<String>, Response<CacheBody<reqwest::Body>>, reqwest::Error>;

fn cached_client(cache: &Cache) -> Result<Client, BoxError> {
    // The token is added inside the layer. Outside, it would count as a credential, and nothing would be shared.
    let token = HeaderMap::from_iter([(AUTHORIZATION, TOKEN.parse()?)]);
    let client = reqwest::Client::builder().default_headers(token).no_proxy().build()?;
    let cached = CacheLayer::new(cache).ttl(Duration::from_secs(60)).pause_on_429(true);
    Ok(ServiceBuilder::new().boxed_clone().layer(cached).service_fn(move |request: Request<String>| {
        let client = client.clone();
        async move { client.execute(request.try_into()?).await.map(Response::from) }
    }))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(
        axum::serve(listener, Router::new().route("/rates/{currency}", routing::get(api))).into_future(),
    );

    let client = cached_client(&Cache::in_memory())?;
    let rate = async |currency: &str| {
        let request = Request::get(format!("http://{address}/rates/{currency}")).body(String::new())?;
        let (head, body) = client.clone().oneshot(request).await?.into_parts();
        Ok::<_, BoxError>((head.status, String::from_utf8(body.collect().await?.to_bytes().into())?))
    };

    let currencies = ["eur", "gbp", "jpy"].repeat(50);
    let answers = try_join_all(currencies.iter().map(|currency| rate(currency))).await?;
    for (currency, answer) in currencies.iter().zip(answers) {
        assert_eq!(answer, (StatusCode::OK, format!("the rate of {currency}")));
    }
    assert_eq!(report("150 callers at once, for three rates"), 3);

    for _ in 0..50 {
        assert_eq!(rate("chf").await?.0, StatusCode::TOO_MANY_REQUESTS);
    }
    assert_eq!(report("50 in a row, for a fourth, over the quota"), 1);

    assert_eq!(rate("eur").await?.0, StatusCode::OK);
    assert_eq!(report("a cached rate, during the pause"), 0);

    sleep(PENALTY).await;
    assert_eq!(rate("chf").await?, (StatusCode::OK, "the rate of chf".into()));
    assert_eq!(report("the fourth, after Retry-After"), 1);
    Ok(())
}

/// Prints and returns the API's calls since the last report.
fn report(label: &str) -> usize {
    let calls = API_CALLS.swap(0, SeqCst);
    println!("{label:<44}API calls: {calls}");
    calls
}

static API_CALLS: AtomicUsize = AtomicUsize::new(0);
static ALLOWANCE: Mutex<Allowance> = Mutex::new(Allowance::Calls(QUOTA));

enum Allowance {
    Calls(usize),
    NoneUntil(Instant),
}

impl Allowance {
    fn take(&mut self) -> bool {
        *self = match *self {
            Self::Calls(0) => Self::NoneUntil(Instant::now() + PENALTY),
            Self::Calls(left) => Self::Calls(left - 1),
            Self::NoneUntil(end) if Instant::now() < end => Self::NoneUntil(end),
            Self::NoneUntil(_) => Self::Calls(QUOTA - 1),
        };
        matches!(self, Self::Calls(_))
    }
}

async fn api(Path(currency): Path<String>, headers: HeaderMap) -> axum::response::Response {
    API_CALLS.fetch_add(1, SeqCst);
    if headers.get(AUTHORIZATION).is_none_or(|token| token != TOKEN) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if !ALLOWANCE.lock().take() {
        return (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, PENALTY.as_secs())]).into_response();
    }
    sleep(Duration::from_millis(50)).await;
    format!("the rate of {currency}").into_response()
}
