//! The site that every contestant serves. Each size and key has its own bytes, so a mix-up shows.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;

pub const SMALL: usize = 1 << 10;
pub const LARGE: usize = 100 << 10;

/// Asks a server how many pages it has made.
pub const CALLS: &str = "/calls";

/// Pages below it say `no-store`.
pub const PRIVATE: &str = "/private";

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    (0..1 << 20).map(|_| random.u8(b'a'..=b'z')).collect()
});

static CALLS_SO_FAR: AtomicU64 = AtomicU64::new(0);

pub type Page = Response<Full<Bytes>>;

pub fn path(size: usize, key: usize) -> String {
    format!("/{size}/{key}")
}

pub fn paths(size: usize, keys: usize) -> Vec<String> {
    (0..keys).map(|key| path(size, key)).collect()
}

/// URLs that nobody has asked for.
pub fn new_paths(size: usize, keys: usize) -> Vec<String> {
    (0..keys).map(|key| format!("{}/{}", path(size, key), fastrand::u64(..))).collect()
}

/// Segments after the key make another URL for the same bytes.
pub fn body(path: &str) -> Option<Bytes> {
    let mut segments = path.strip_prefix(PRIVATE).unwrap_or(path).strip_prefix('/')?.split('/');
    let (size, key): (usize, usize) = (segments.next()?.parse().ok()?, segments.next()?.parse().ok()?);
    NOISE.get(key..key.checked_add(size)?).map(Bytes::from_static)
}

/// A page that leaves its lifetime to the cache.
pub fn unmarked(path: &str) -> Page {
    let body = body(path);
    let status = if body.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let mut page = Response::new(Full::new(body.unwrap_or_default()));
    *page.status_mut() = status;
    page.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    page
}

/// A page that stays fresh for longer than any run, unless it is private.
pub fn lasting(path: &str) -> Page {
    let mut page = unmarked(path);
    let terms = if path.starts_with(PRIVATE) { "no-store" } else { "max-age=3600" };
    page.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static(terms));
    page
}

pub fn handle<B>(request: Request<B>) -> Ready<Result<Page, Infallible>> {
    ready(Ok(lasting(request.uri().path())))
}

/// Every origin and loader in this process counts here.
pub fn count_call() {
    CALLS_SO_FAR.fetch_add(1, Relaxed);
}

pub fn calls() -> u64 {
    CALLS_SO_FAR.load(Relaxed)
}

/// As [`handle`], and answers any path below [`CALLS`] with the number of pages made so far.
pub fn handle_and_count<B>(request: Request<B>) -> Ready<Result<Page, Infallible>> {
    if request.uri().path().starts_with(CALLS) {
        return ready(Ok(Response::new(calls().to_string().into())));
    }
    count_call();
    handle(request)
}
