//! Three nodes in front of one origin, and the callers who visit them.

use std::convert::identity;

use bytes::Bytes;
use http::request::Builder;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::task::JoinHandle;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_stampede::{
    Cache, CacheBuilder, CacheLayer, CacheService, CacheStatus, Outcome, Purge, RedisState, Stats,
};

use super::{Origin, Redis, secs, until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// All nodes are then one `Cache`.
    Memory,
    Redis,
}

pub struct Fleet {
    pub origin: Origin,
    pub caches: Vec<Cache>,
    pub nodes: Vec<CacheService<Origin>>,
    pub redis: Option<Redis>,
}

impl Fleet {
    pub async fn new(store: Store, origin: Origin, policy: impl Fn(CacheLayer) -> CacheLayer) -> Self {
        Self::with(store, origin, identity, policy).await
    }

    /// Jitter is off, and Redis's timeout is long, so that a busy machine is not taken for a fault.
    pub async fn with(
        store: Store,
        origin: Origin,
        settings: impl Fn(CacheBuilder) -> CacheBuilder,
        policy: impl Fn(CacheLayer) -> CacheLayer,
    ) -> Self {
        let redis = (store == Store::Redis).then(Redis::start);
        let mut caches = Vec::new();
        for _ in 0..if redis.is_some() { 3 } else { 1 } {
            let builder = redis.iter().fold(Cache::builder(), |builder, redis| builder.redis(redis.url()));
            let cache = settings(builder.redis_timeout(secs(5))).build().unwrap();
            until("Redis is healthy", || {
                matches!(cache.stats().redis.state, RedisState::Healthy | RedisState::Unused)
            })
            .await;
            cache.ready().await.unwrap();
            caches.push(cache);
        }
        let node = |cache| policy(CacheLayer::new(cache).jitter(0.0)).layer(origin.clone());
        let nodes = caches.iter().map(node).collect::<Vec<_>>().into_iter().cycle().take(3).collect();
        Self { origin, caches, nodes, redis }
    }

    pub async fn get(&self, node: usize, target: &str) -> Answer {
        self.send(node, get(target)).await
    }

    pub async fn send(&self, node: usize, request: Builder) -> Answer {
        send(self.nodes[node].clone(), request).await
    }

    /// Aborting the handle is the client hanging up.
    pub fn start(&self, node: usize, request: Builder) -> JoinHandle<Answer> {
        tokio::spawn(send(self.nodes[node].clone(), request))
    }

    /// Starts `size` requests, spread over the nodes.
    pub fn herd(&self, size: usize, request: impl Fn(usize) -> Builder) -> Herd {
        Herd((0..size).map(|caller| self.start(caller % 3, request(caller))).collect())
    }

    /// The calls that a failure costs: one, and a second opinion if there is another node to give it.
    pub fn opinions(&self) -> usize {
        self.caches.len().min(2)
    }

    /// Starts a leader on node 0 and `waiters` more over all nodes, and holds them at the origin's gate.
    pub async fn gather(&self, waiters: usize) -> (JoinHandle<Answer>, Herd) {
        self.gather_as(get("/shops/1"), waiters, |_| get("/shops/1")).await
    }

    pub async fn gather_as(
        &self,
        leader: Builder,
        waiters: usize,
        waiter: impl Fn(usize) -> Builder,
    ) -> (JoinHandle<Answer>, Herd) {
        self.origin.hold();
        let first_call = self.origin.calls() + 1;
        let leader = self.start(0, leader);
        self.origin.called(first_call).await;
        let herd = self.herd(waiters, waiter);
        self.until_waiting(waiters as u64).await;
        (leader, herd)
    }

    /// Lets the origin answer its calls so far, and waits until one more has `waiters` behind it.
    pub async fn until_next_leader(&self, waiters: u64) {
        let calls = self.origin.calls();
        self.origin.release_through(calls);
        self.origin.called(calls + 1).await;
        // The other nodes have yet to read the last leader's note, and then to find the new one's lease.
        self.sync().await;
        self.sync().await;
        self.until_waiting(waiters).await;
    }

    /// The bodies that each node gives in turn.
    pub async fn everywhere(&self, target: &str) -> [String; 3] {
        [self.get(0, target).await.text(), self.get(1, target).await.text(), self.get(2, target).await.text()]
    }

    /// Purges on the first node, and waits until all have heard.
    pub async fn purge(&self, purge: Purge) {
        self.caches[0].purge(purge).await.unwrap();
        self.sync().await;
    }

    pub async fn sync(&self) {
        for cache in &self.caches {
            cache.ready().await.unwrap();
        }
    }

    /// A figure, summed over the fleet.
    pub fn total(&self, figure: impl Fn(&Stats) -> u64) -> u64 {
        self.caches.iter().map(|cache| figure(&cache.stats())).sum()
    }

    pub async fn until_waiting(&self, requests: u64) {
        until(&format!("{requests} requests wait"), || self.total(|stats| stats.waiting) == requests).await;
    }
}

pub struct Herd(pub Vec<JoinHandle<Answer>>);

impl Herd {
    pub async fn answers(self) -> Vec<Answer> {
        futures_util::future::try_join_all(self.0).await.unwrap()
    }

    pub async fn all_get(self, status: u16, text: &str) -> Vec<Answer> {
        let answers = self.answers().await;
        for answer in &answers {
            assert_eq!((answer.status.as_u16(), answer.text().as_str()), (status, text), "{answer:?}");
        }
        answers
    }
}

pub fn get(target: &str) -> Builder {
    Request::get(target).header("host", "shop.test")
}

/// What a caller got. A service error shows as status 599, and a cut body as `error` alone.
#[derive(Debug, Default)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
    pub cache: Option<CacheStatus>,
    pub error: Option<BoxError>,
}

impl Answer {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Empty if absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn outcome(&self) -> Outcome {
        self.cache.expect("the response has no CacheStatus").outcome()
    }
}

pub async fn send<S, B>(service: S, request: Builder) -> Answer
where
    S: Service<Request<String>, Response = Response<B>, Error: Into<BoxError>>,
    B: Body<Error: Into<BoxError>>,
{
    send_body(service, request, String::new()).await
}

pub async fn send_body<S, ReqB, B>(service: S, request: Builder, body: ReqB) -> Answer
where
    S: Service<Request<ReqB>, Response = Response<B>, Error: Into<BoxError>>,
    B: Body<Error: Into<BoxError>>,
{
    let (head, body) = match service.oneshot(request.body(body).unwrap()).await {
        Ok(response) => response.into_parts(),
        Err(error) => {
            return Answer {
                status: 599.try_into().unwrap(),
                error: Some(error.into()),
                ..Answer::default()
            };
        }
    };
    let answer = Answer {
        status: head.status,
        headers: head.headers,
        cache: head.extensions.get().copied(),
        ..Answer::default()
    };
    match body.collect().await {
        Ok(body) => Answer { trailers: body.trailers().cloned(), body: body.to_bytes(), ..answer },
        Err(error) => Answer { error: Some(error.into()), ..answer },
    }
}
