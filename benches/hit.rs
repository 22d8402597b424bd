//! What one request costs on the paths that most take: time, allocations and bytes allocated.
//!
//! `cargo bench --bench hit`. It fails if a path allocates more often than its budget allows, or
//! as much as a body.

use std::convert::Infallible;
use std::future::ready;
use std::hint::black_box;
use std::time::Instant;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use http::{HeaderValue, Method, Request, Response, StatusCode, request};
use http_body_util::{BodyExt, Full};
use tower::{Layer, Service, service_fn};
use tower_stampede::{Cache, CacheLayer};

const TIMED: usize = 1000;
const ROUNDS: usize = 201;
const KEYS: usize = 1000;

static BODY: [u8; 100 << 10] = [b'x'; 100 << 10];

fn page(request: &Request<String>) -> Response<Full<Bytes>> {
    let size = if request.uri().path() == "/large" { BODY.len() } else { 1024 };
    let mut page = Response::new(Full::new(Bytes::from_static(&BODY[..size])));
    page.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    page.headers_mut().insert(ETAG, HeaderValue::from_static("\"1\""));
    page
}

fn get(path: &str) -> request::Builder {
    Request::get(path).header("host", "shop.test")
}

/// The requests are made beforehand, so that only the service is measured.
async fn measure<S, B>(name: &str, budget: f64, service: &mut S, request: impl Fn(usize) -> request::Builder)
where
    S: Service<Request<String>, Response = Response<B>, Error = Infallible>,
    B: http_body::Body + Unpin,
{
    let requests =
        || (0..TIMED).map(|number| request(number).body(String::new()).unwrap()).collect::<Vec<_>>();
    for request in requests() {
        let Ok(response) = service.call(request).await;
        assert!(response.into_body().collect().await.is_ok());
    }
    let mut answer_all = |requests: Vec<Request<String>>| {
        for request in requests {
            let Ok(mut response) = service.call(request).now_or_never().expect("an answer at once");
            assert!(matches!(response.status(), StatusCode::OK | StatusCode::NOT_MODIFIED));
            black_box(response.body_mut().frame().now_or_never());
        }
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        // The cache's background task must run, or its entries would stop being trusted.
        tokio::task::yield_now().await;
        let (requests, start) = (requests(), Instant::now());
        let allocated = allocation_counter::measure(|| answer_all(requests));
        rounds.push((start.elapsed().as_nanos() as u64, allocated.count_total, allocated.bytes_total));
    }
    rounds.sort_unstable();
    let [nanos, count, bytes] = <[u64; 3]>::from(rounds[ROUNDS / 2]).map(|total| total as f64 / TIMED as f64);
    println!("{name:<28}{nanos:>6.0} ns{count:>6.1} allocations{bytes:>6.0} bytes");
    assert!(count.round() <= budget, "{name} allocates more than {budget} times");
    assert!(bytes < BODY.len() as f64 / 10.0, "{name} copies a body");
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut handler = service_fn(|request| ready(Ok(page(&request))));
    let mut cached = CacheLayer::new(&Cache::in_memory()).layer(handler);
    measure("hot hit, 1 KiB", 5.0, &mut cached, |_| get("/small")).await;
    measure("hot hit, 100 KiB", 8.0, &mut cached, |_| get("/large")).await;
    measure("hit among 1,000 keys", 8.0, &mut cached, |number| get(&format!("/{}", number % KEYS))).await;
    measure("hit answered 304", 7.0, &mut cached, |_| get("/small").header(IF_NONE_MATCH, "\"1\"")).await;
    measure("bypass", 5.0, &mut cached, |_| get("/small").method(Method::OPTIONS)).await;
    measure("the handler alone", 2.0, &mut handler, |_| get("/small")).await;
}
