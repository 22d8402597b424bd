//! The server's life: check, listen, serve, drain.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http_body_util::Either;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::idle;
use super::reload::reload;
use super::signals::{Signal, Signals};
use crate::admin::{self, Admin, Caller, Guard, Readiness, Reporter};
use crate::config::Config;
use crate::router::{Router, Visit};
use crate::server::logs::{self, Access};
use crate::server::{self, Excess, Limits};
use crate::text;
use crate::upstream::{Address, Connector, Pool};

const MAX_ADMIN_CONNECTIONS: usize = 256;
/// The first requests wait this long for Redis, so that a node does not start by filling alone.
const REDIS_HEAD_START: Duration = Duration::from_millis(500);
const ONLY_MARKED: &str = "without --ttl, only responses that state a lifetime are stored";

pub fn run(config: &Config) -> Result<(), String> {
    let upstream = config.check_server()?;
    let connector = connector(config, upstream)?;
    if config.flags.check {
        config.cache()?;
        report(config, upstream);
        return Ok(());
    }
    let runtime = runtime(config.flags.process.workers).map_err(|error| format!("cannot start: {error}"))?;
    let served = runtime.block_on(serve(config, connector));
    // A hung name lookup would hold up an ordinary drop.
    runtime.shutdown_background();
    logs::finish();
    served
}

fn connector(config: &Config, upstream: &Address) -> Result<Connector, String> {
    let path = config.flags.proxy.upstream_ca.as_deref();
    let authorities = path.map(|path| config.read("upstream-ca", path)).transpose()?;
    Connector::new(upstream.clone(), authorities.as_deref())
        .map_err(|cause| config.fault("upstream-ca", &cause))
}

fn report(config: &Config, upstream: &Address) {
    let flags = &config.flags;
    for warning in &config.warnings {
        text::note(&format!("warning: {warning}"));
    }
    let store = if flags.redis.is_some() { "in Redis" } else { "in memory" };
    text::say(&format!("The settings are valid: {} to {upstream}, cached {store}", flags.listen));
    if flags.policy.lacks_ttl() {
        text::say(&format!("  {ONLY_MARKED}"));
    }
    for pattern in config.routes.iter().flat_map(|route| &route.patterns) {
        text::say(&format!("  route for {pattern}"));
    }
}

fn runtime(workers: Option<usize>) -> io::Result<tokio::runtime::Runtime> {
    match workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)) {
        1 => tokio::runtime::Builder::new_current_thread().enable_all().build(),
        workers => tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .on_thread_park(idle::release_memory)
            .enable_all()
            .build(),
    }
}

async fn serve(config: &Config, connector: Connector) -> Result<(), String> {
    let flags = &config.flags;
    let mut signals = Signals::new().map_err(|error| format!("cannot handle signals: {error}"))?;
    let (public, address) = listen(config, "listen", flags.listen)?;
    let private = flags.admin.map(|address| listen(config, "admin", address)).transpose()?;
    logs::start(&flags.process)?;
    let cache = config.cache()?;
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }
    if flags.policy.lacks_ttl() {
        tracing::info!("{ONLY_MARKED}");
    }
    server::descriptors::raise_limit(flags.proxy.max_connections);
    // The cache logs what is wrong, and serves in any case.
    let _ = timeout(REDIS_HEAD_START, cache.ready()).await;
    tracing::info!(
        %address,
        id = cache.stats().node_id,
        admin = private.as_ref().map(|(_, address)| address.to_string()),
        upstream = %connector.address,
        redis = %cache.stats().redis.state,
        "listening"
    );

    let pool = Pool::new(connector, flags.proxy.upstream_idle_timeout, &flags.proxy.grpc_method);
    let router = Router::new(config, cache.clone(), pool.clone());
    let readiness = Arc::new(Readiness::default());
    if let Some(path) = flags.proxy.upstream_probe.clone() {
        readiness.clone().start_probing(cache.clone(), pool, path, flags.proxy.upstream_http2);
    }
    let reporter = Reporter::start(router.clone(), readiness.clone(), address);
    tokio::spawn(idle::watch());
    let excess = Excess::new(tower_stampede::internal::body_memory(&cache));
    let stop = CancellationToken::new();
    let servers = TaskTracker::new();
    let limits = Limits {
        connections: flags.proxy.max_connections,
        client_timeout: flags.proxy.client_timeout,
        idle_timeout: flags.proxy.idle_timeout,
    };
    if let Some((listener, _)) = private {
        let [token, metrics_token] = [&flags.admin_token, &flags.metrics_token]
            .map(|token| token.as_ref().map(|token| token.0.as_str()));
        let admin = Admin {
            router: router.clone(),
            readiness: readiness.clone(),
            reporter: reporter.clone(),
            body_timeout: limits.client_timeout,
        };
        let routes = admin::routes(admin, Guard::new(token, metrics_token));
        let limits = Limits { connections: MAX_ADMIN_CONNECTIONS, ..limits };
        let router = router.clone();
        servers.spawn(server::serve(listener, limits, excess.clone(), stop.clone(), move |peer, place| {
            let caller = Caller { routes: routes.clone(), router: router.clone(), address: peer.ip(), place };
            move |request| caller.answer(request)
        }));
    }
    let access_log = flags.process.access_log;
    let public_router = router.clone();
    servers.spawn(server::serve(public, limits, excess, stop.clone(), move |peer, place| {
        let mut visit = Visit::new(&public_router, peer.ip(), place);
        move |request| {
            let access = access_log.then(|| Access::begin(visit.describe(&request), &request));
            visit.answer(request).map(|response| match access {
                Some(access) => access.follow(response).map(Either::Right),
                None => response,
            })
        }
    }));
    servers.close();

    while let Signal::Reload = signals.next().await {
        reporter.note_reload(reload(config, &router).await);
    }
    tracing::info!("draining");
    readiness.start_draining();
    let drain = async {
        sleep(flags.process.drain_delay).await;
        stop.cancel();
        if timeout(flags.process.drain_timeout, servers.wait()).await.is_err() {
            tracing::warn!("cutting the connections that are still open");
        }
        reporter.sign_off().await;
        cache.shutdown().await;
    };
    tokio::select! {
        () = drain => tracing::info!("stopped"),
        () = signals.next_stop() => tracing::warn!("stopped at once by a second signal"),
    }
    Ok(())
}

fn listen(config: &Config, key: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr), String> {
    let bound =
        server::listen(address).and_then(|listener| listener.local_addr().map(|local| (listener, local)));
    bound.map_err(|error| config.fault(key, &format!("cannot listen on {address}: {error}")))
}
