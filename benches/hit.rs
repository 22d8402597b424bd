//! What one request costs on the paths that most take: time, allocations and bytes allocated.
//!
//! `cargo bench --bench hit`. It fails if a path allocates more often than its budget allows, or
//! as much as a body, or if pages take other memory than is counted for them. With `--features values` it also sets a cached function's hit beside moka's,
//! and measures the memory of a full near cache.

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

/// A page that states no lifetime varies by some of these.
fn browse(path: &str) -> request::Builder {
    let headers = [
        ("user-agent", "Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.0"),
        ("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
        ("accept-language", "en-GB,en;q=0.5"),
        ("accept-encoding", "gzip, deflate, br, zstd"),
        ("sec-fetch-dest", "document"),
        ("cookie", "_ga=GA1.1.7; _fbp=fb.1.7"),
    ];
    headers.into_iter().fold(get(path), |request, (name, value)| request.header(name, value)).extension(7_u8)
}

/// Of one call, on average over a round.
struct Cost {
    nanos: f64,
    allocations: f64,
    bytes: f64,
}

/// `round` makes [`TIMED`] calls.
fn time_round(round: impl FnOnce()) -> Cost {
    let start = Instant::now();
    let allocated = allocation_counter::measure(round);
    let totals = [start.elapsed().as_nanos() as u64, allocated.count_total, allocated.bytes_total];
    let [nanos, allocations, bytes] = totals.map(|total| total as f64 / TIMED as f64);
    Cost { nanos, allocations, bytes }
}

/// Prints and returns the round that took the median time.
fn report(name: &str, mut rounds: Vec<Cost>) -> Cost {
    rounds.sort_by(|one, other| one.nanos.total_cmp(&other.nanos));
    let median @ Cost { nanos, allocations, bytes } = rounds.swap_remove(ROUNDS / 2);
    println!("{name:<28}{nanos:>6.0} ns{allocations:>6.1} allocations{bytes:>6.0} bytes");
    median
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
        let requests = requests();
        rounds.push(time_round(|| answer_all(requests)));
    }
    let Cost { allocations, bytes, .. } = report(name, rounds);
    assert!(allocations.round() <= budget, "{name} allocates more than {budget} times");
    assert!(bytes < BODY.len() as f64 / 10.0, "{name} copies a body");
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut handler = service_fn(|request| ready(Ok(page(&request))));
    let mut cached = CacheLayer::new(&Cache::in_memory()).layer(handler);
    measure("hot hit, 1 KiB", 5.0, &mut cached, |_| get("/small")).await;
    measure("hot hit, 100 KiB", 7.0, &mut cached, |_| get("/large")).await;
    measure("hot hit, for a browser", 5.0, &mut cached, |_| browse("/page")).await;
    measure("hit among 1,000 keys", 7.0, &mut cached, |number| get(&format!("/{}", number % KEYS))).await;
    measure("hit answered 304", 7.0, &mut cached, |_| get("/small").header(IF_NONE_MATCH, "\"1\"")).await;
    measure("bypass", 5.0, &mut cached, |_| get("/small").method(Method::OPTIONS)).await;
    measure("the handler alone", 2.0, &mut handler, |_| get("/small")).await;
    std::thread::spawn(pages::measure_all).join().expect("pages that take what is counted");
    #[cfg(feature = "values")]
    {
        values::compare("integer", 7_u64).await;
        values::compare("string", "shop:7:opening-hours".to_owned()).await;
        values::compare("list", vec![7_u32, 8, 9]).await;
        std::thread::spawn(memory::measure_all).join().expect("a near cache within its bounds");
    }
}

#[path = "hit/pages.rs"]
mod pages;

#[cfg(feature = "values")]
#[path = "hit/memory.rs"]
mod memory;

#[cfg(feature = "values")]
mod values {
    use std::future::pending;
    use std::hash::Hash;
    use std::sync::Arc;
    use std::time::Duration;

    use serde::Serialize;
    use tower_stampede::ValueCache;

    use super::*;

    /// Both caches have one, so that both look at the clock.
    const TTL: Duration = Duration::from_secs(3600);

    /// A near hit beside moka's. Their rounds alternate, so that a busy machine slows both alike.
    pub(super) async fn compare<K>(kind: &str, key: K)
    where
        K: Serialize + Clone + Eq + Hash + Send + Sync + 'static,
    {
        let shop = || "Corner shop".to_owned();
        let ours = ValueCache::new(&Cache::in_memory(), "shop").ttl(TTL);
        let moka = moka::future::Cache::builder().max_capacity(KEYS as u64).time_to_live(TTL).build();
        ours.get_or_load(&key, move || ready(Ok::<_, Infallible>(Some(shop())))).await.unwrap();
        moka.insert(key.clone(), Arc::new(shop())).await;

        let (mut our_rounds, mut moka_rounds) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            tokio::task::yield_now().await;
            our_rounds.push(time_round(|| {
                for _ in 0..TIMED {
                    let hit = ours.get_or_load(black_box(&key), pending::<Result<_, Infallible>>);
                    black_box(hit.now_or_never().expect("a hit").unwrap().expect("a value"));
                }
            }));
            // `get_with` takes its key by value, and making one is not part of the hit.
            let keys = vec![key.clone(); TIMED];
            moka_rounds.push(time_round(|| {
                for key in keys {
                    black_box(moka.get_with(black_box(key), pending()).now_or_never().expect("a hit"));
                }
            }));
        }
        let ours = report(&format!("value hit, {kind} key"), our_rounds);
        let moka = report(&format!("moka's hit, {kind} key"), moka_rounds);
        println!("{:<28}{:>6.2}", "  ours over moka's", ours.nanos / moka.nanos);
        assert!(ours.allocations == 0.0, "a near hit of a value allocates");
    }
}
