//! One node from its start to its death, and what callers do with it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::COOKIE;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio::task::coop::unconstrained;
use tokio::time::timeout;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::history::{NEVER, Pid, Purged, Reply, Trouble, Visit};
use super::link::Link;
use super::secs;
use super::site::{self, Ask, Page};
use super::world::World;
use crate::engine::{Limits, Node};
use crate::model::clock::Clock;
use crate::store::LogSizes;
use crate::{Cache, CacheBody, CacheLayer, CacheStatus, Purge, Strategy};

/// What all the nodes of a run are configured with.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) limits: Limits,
    pub(super) strategy: Strategy,
    pub(super) ttl: Duration,
    pub(super) negative_ttl: Duration,
    pub(super) jitter: f64,
    pub(super) stale_if_error: Duration,
    pub(super) early_refresh: f64,
    pub(super) partition_by_cookie: bool,
    /// Every visitor has a cookie that means nothing to the origin, so the layer names the one that does.
    pub(super) tracking: bool,
    pub(super) log: LogSizes,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            strategy: Strategy::single_flight(),
            ttl: secs(60),
            negative_ttl: secs(30),
            jitter: 0.0,
            stale_if_error: Duration::ZERO,
            early_refresh: 0.0,
            partition_by_cookie: false,
            tracking: false,
            log: LogSizes::default(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Process {
    pub(super) pid: Pid,
    pub(super) cache: Cache,
    pub(super) world: Arc<World>,
    pub(super) layer: CacheLayer,
    pub(super) settings: Settings,
    callers: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
}

impl Process {
    pub(super) fn start(world: &Arc<World>, settings: &Settings, minutes_ahead: i64) -> Self {
        let (link, skew) = (Link::new(world), secs(minutes_ahead.unsigned_abs() * 60));
        let wall = if minutes_ahead < 0 { SystemTime::now() - skew } else { SystemTime::now() + skew };
        let pid = link.pid;
        let cache = Cache { node: Node::new(Arc::new(link), Clock::starting_at(wall), settings.limits) };
        let partitions = settings.partition_by_cookie;
        let layer = CacheLayer::new(&cache)
            .strategy(settings.strategy)
            .ttl(settings.ttl)
            .negative_ttl(settings.negative_ttl)
            .jitter(settings.jitter)
            .stale_if_error(settings.stale_if_error)
            .early_refresh(settings.early_refresh)
            .partition_by_user(move |request| user_cookie(&request.headers).filter(|_| partitions));
        let layer = if settings.tracking { layer.identity_cookies(["user"]) } else { layer };
        let (callers, arrivals) = mpsc::unbounded_channel();
        tokio::spawn(unconstrained(run_callers(Arc::clone(world), pid, arrivals)));
        Self { pid, cache, world: Arc::clone(world), layer, settings: *settings, callers }
    }

    /// Runs a caller within this process, so that it freezes and dies with it.
    pub(super) fn host<F: Future + Send + 'static>(&self, caller: impl FnOnce(Self) -> F) {
        // The process may be dead.
        let _ = self.callers.send(caller(self.clone()).map(drop).boxed());
    }

    pub(super) fn kill(&self) {
        self.end_guards_by_death();
        self.world.inflict(Trouble::Dead(self.pid), NEVER);
    }

    pub(super) async fn get(&self, ask: Ask) -> Reply {
        self.get_within(ask, secs(600)).await.expect("the request is never answered")
    }

    /// `None` if the caller gave up.
    pub(super) async fn get_within(&self, ask: Ask, patience: Duration) -> Option<Reply> {
        let id = self.world.record(|history, now| {
            history.visits.push(Visit { pid: self.pid, ask, during: now..NEVER, reply: None });
            history.visits.len() - 1
        });
        let exchange = async {
            let (head, body) = self.send(ask.request(id, self.settings.tracking)).await.ok()?.into_parts();
            let body = String::from_utf8(body.collect().await.ok()?.to_bytes().into()).unwrap();
            let cache = head.extensions.get::<CacheStatus>().copied();
            let (call, session) = (site::call_of(&head.headers), site::session_of(&head.headers));
            Some(Reply { status: Some(head.status), cache, call, session, body })
        };
        let reply = timeout(patience, exchange).await.ok().map(Option::unwrap_or_default);
        self.world.record(|history, now| {
            let visit = &mut history.visits[id];
            (visit.during.end, visit.reply) = (now, reply.clone());
        });
        reply
    }

    /// `pages` are those that the purge is meant to reach. Returns whether the store confirmed it.
    pub(super) async fn purge(&self, purge: Purge, pages: Vec<Page>, soft: bool) -> bool {
        let purge = if soft { purge.soft() } else { purge };
        self.record_purge(pages, soft, async { self.cache.purge(purge).await.is_ok() }).await
    }

    /// A write is not told whether the store has its purge, but must succeed either way.
    pub(super) async fn write(&self, page: Page) {
        let write = async {
            let began = self.world.now();
            let response = self.send(Request::put(page.path()).body(String::new()).unwrap()).await;
            assert!(response.is_ok_and(|response| response.status().is_success()), "a write failed");
            self.world.record(|history, now| history.is_connected(self.pid, began..now))
        };
        self.record_purge(vec![page], self.settings.strategy.is_warmed_only(), write).await;
    }

    pub(super) async fn record_purge(
        &self,
        pages: Vec<Page>,
        soft: bool,
        purge: impl Future<Output = bool>,
    ) -> bool {
        let id = self.world.record(|history, now| {
            let hold = self.settings.limits.replica_lag;
            history.purges.push(Purged {
                pid: self.pid,
                pages,
                soft,
                during: now..NEVER,
                confirmed: false,
                hold,
                visible_at: now + hold,
                is_guard: false,
            });
            history.purges.len() - 1
        });
        let confirmed = purge.await;
        self.world.record(|history, now| {
            let purge = &mut history.purges[id];
            (purge.during.end, purge.confirmed) = (now, confirmed);
        });
        confirmed
    }

    fn send(
        &self,
        request: Request<String>,
    ) -> BoxFuture<'static, Result<Response<CacheBody<Body>>, BoxError>> {
        let (world, pid) = (Arc::clone(&self.world), self.pid);
        let origin = service_fn(move |request| site::serve(Arc::clone(&world), pid, request).boxed());
        self.layer.layer(origin).oneshot(request).boxed()
    }
}

fn user_cookie(headers: &HeaderMap) -> Option<HeaderValue> {
    headers.get_all(COOKIE).iter().find(|cookie| cookie.as_bytes().starts_with(b"user=")).cloned()
}

/// One task polls all of a process's callers, oldest first, so that they freeze and die together.
async fn run_callers(
    world: Arc<World>,
    pid: Pid,
    mut arrivals: mpsc::UnboundedReceiver<BoxFuture<'static, ()>>,
) {
    let mut callers = Vec::new();
    loop {
        world.until_running(pid).await;
        poll_fn(|cx| {
            if pin!(world.until_running(pid)).poll(cx).is_pending() {
                return Poll::Ready(());
            }
            while let Poll::Ready(Some(caller)) = arrivals.poll_recv(cx) {
                callers.push(caller);
            }
            callers.retain_mut(|caller| caller.poll_unpin(cx).is_pending());
            Poll::Pending
        })
        .await;
    }
}
