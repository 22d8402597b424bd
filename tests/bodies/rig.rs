//! Origins that are fed by hand or serve a file, and clients that read at a test's pace.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Builder;
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tower::ServiceExt;
use tower_stampede::{BodyError, CacheBody, CacheBuilder};

use crate::support::origin::{Feed, TestBody};
use crate::support::{Call, Fleet, Origin, Redis, Reply, get, secs, until};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// No two stretches of it are alike, so a byte out of place shows.
pub fn file(length: usize, seed: u64) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

pub fn range(wanted: &str) -> Builder {
    get("/file").header("range", format!("bytes={wanted}"))
}

/// Answers as a static file server does.
pub fn serve(call: &Call, file: &Bytes, etag: &str) -> Reply {
    let reply = match call.header("range").strip_prefix("bytes=").and_then(|range| range.split_once('-')) {
        _ if call.header("if-none-match") == etag => Reply::ok("").status(304),
        Some((first, _)) if first.parse().is_ok_and(|first: usize| first >= file.len()) => {
            Reply::ok("").status(416).header("content-range", format!("bytes */{}", file.len()))
        }
        Some((first, last)) => {
            let (first, last) =
                (first.parse().unwrap(), last.parse().unwrap_or(usize::MAX).min(file.len() - 1));
            let part = Reply::ok(file.slice(first..=last)).status(206);
            part.header("content-range", format!("bytes {first}-{last}/{}", file.len()))
        }
        None => Reply::ok(file.clone()),
    };
    reply.header("etag", etag).header("surrogate-key", "files")
}

pub fn serving(file: &Bytes) -> Origin {
    let file = file.clone();
    Origin::new(move |call| serve(call, &file, "\"a\""))
}

/// An origin whose bodies the test writes.
#[derive(Clone, Default)]
pub struct Feeds(Arc<Mutex<Vec<Option<Feed>>>>);

impl Feeds {
    pub fn origin(&self, headers: &'static [(&'static str, &'static str)]) -> Origin {
        let feeds = self.clone();
        Origin::new(move |_| {
            let (reply, feed) = Reply::stream();
            feeds.0.lock().push(Some(feed));
            headers.iter().fold(reply, |reply, (name, value)| reply.header(name, value))
        })
    }

    /// Calls count from 1.
    pub fn send(&self, call: usize, data: impl Into<Bytes>) {
        self.send_frame(call, Ok(Frame::data(data.into())));
    }

    pub fn send_frame(&self, call: usize, frame: Result<Frame<Bytes>, tower::BoxError>) {
        self.0.lock()[call - 1].as_ref().unwrap().send(frame).unwrap();
    }

    pub fn end(&self, call: usize) {
        self.0.lock()[call - 1] = None;
    }

    pub async fn until_dropped(&self, call: usize) {
        until("the origin's body is dropped", || self.0.lock()[call - 1].as_ref().unwrap().is_closed()).await;
    }
}

pub const SHARED: &[(&str, &str)] = &[("cache-control", "max-age=600")];

/// A client that has the head of its response.
pub struct Client {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: CacheBody<TestBody>,
}

pub async fn open(fleet: &Fleet, node: usize, request: Builder) -> Client {
    let response = fleet.nodes[node].clone().oneshot(request.body(String::new()).unwrap());
    let (head, body) =
        tokio::time::timeout(secs(20), response).await.expect("no head came").unwrap().into_parts();
    Client { status: head.status, headers: head.headers, body }
}

/// The leader on node 0, and then a waiter on each node.
pub async fn open_everywhere(fleet: &Fleet) -> Vec<Client> {
    let mut clients = Vec::new();
    for node in [0, 0, 1, 2] {
        clients.push(open(fleet, node, get("/file")).await);
    }
    clients
}

impl Client {
    pub async fn read(&mut self, length: usize) -> Bytes {
        let mut read = Vec::new();
        while read.len() < length {
            let frame = tokio::time::timeout(secs(20), self.body.frame()).await.expect("no bytes came");
            read.extend(frame.unwrap().unwrap().into_data().unwrap());
        }
        read.into()
    }

    pub async fn rest(self) -> Result<Bytes, BodyError> {
        Ok(self.with_trailers().await?.0)
    }

    pub async fn with_trailers(self) -> Result<(Bytes, Option<HeaderMap>), BodyError> {
        let all =
            tokio::time::timeout(secs(300), self.body.collect()).await.expect("the body never ended")?;
        let trailers = all.trailers().cloned();
        Ok((all.to_bytes(), trailers))
    }
}

/// A reader holds no chunk but the one that it is sending.
pub fn forgetful(cache: CacheBuilder) -> CacheBuilder {
    cache.near_cache(0).body_memory(0)
}

pub fn evict_chunks(fleet: &Fleet) {
    let redis = fleet.redis.as_ref().unwrap();
    let keys = chunk_keys(redis);
    redis.cli(&Vec::from_iter(["del"].into_iter().chain(keys.iter().map(String::as_str))));
}

pub fn chunk_keys(redis: &Redis) -> Vec<String> {
    redis.keys().into_iter().filter(|key| key.contains(":chunk:")).collect()
}

/// How many chunks will still be there in a minute.
pub fn lasting_chunks(redis: &Redis) -> usize {
    chunk_keys(redis)
        .iter()
        .filter(|key| {
            !(-2..60).contains(&redis.cli(&["ttl", key]).parse().unwrap()) || redis.cli(&["ttl", key]) == "-1"
        })
        .count()
}
