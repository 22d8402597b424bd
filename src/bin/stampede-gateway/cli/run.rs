//! The server's life: check, listen, serve, drain.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use http::Uri;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::text;
use crate::admin;
use crate::config::Config;
use crate::router::Site;
use crate::server::logs::{self, Access};
use crate::server::{self, Limits};
use crate::upstream::{Connector, Pool};

const MAX_ADMIN_CONNECTIONS: usize = 256;
/// The first requests wait this long for Redis, so that a node does not start by filling alone.
const REDIS_HEAD_START: Duration = Duration::from_millis(500);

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
    served
}

fn connector(config: &Config, upstream: &Uri) -> Result<Connector, String> {
    let path = config.flags.proxy.upstream_ca.as_deref();
    let authorities = path.map(|path| config.read("upstream-ca", path)).transpose()?;
    Connector::new(upstream.clone(), authorities.as_deref())
        .map_err(|cause| config.fault("upstream-ca", &cause))
}

fn report(config: &Config, upstream: &Uri) {
    let flags = &config.flags;
    for warning in &config.warnings {
        text::note(&format!("warning: {warning}"));
    }
    let store = if flags.redis.is_some() { "in Redis" } else { "in memory" };
    text::say(&format!("The settings are valid: {} to {upstream}, cached {store}", flags.listen));
    for (pattern, _) in &config.routes {
        text::say(&format!("  route for {pattern}"));
    }
}

fn runtime(workers: Option<usize>) -> io::Result<tokio::runtime::Runtime> {
    match workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)) {
        1 => tokio::runtime::Builder::new_current_thread().enable_all().build(),
        workers => tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build(),
    }
}

async fn serve(config: &Config, connector: Connector) -> Result<(), String> {
    let flags = &config.flags;
    let mut signals = Signals::new().map_err(|error| format!("cannot handle signals: {error}"))?;
    let (public, address) = listen(config, "listen", flags.listen)?;
    let private = flags.admin.map(|address| listen(config, "admin", address)).transpose()?;
    logs::start(&flags.process);
    let cache = config.cache()?;
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }
    // The usual soft limit, 1,024, is less than one herd.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    // The cache logs what is wrong, and serves in any case.
    let _ = timeout(REDIS_HEAD_START, cache.ready()).await;
    tracing::info!(
        %address,
        admin = private.as_ref().map(|(_, address)| address.to_string()),
        upstream = %connector.url,
        redis = %cache.stats().redis.state,
        "listening"
    );

    let site = Site::new(config, &cache, &Pool::new(connector));
    let (stop, servers) = (CancellationToken::new(), TaskTracker::new());
    let limits = Limits {
        connections: flags.proxy.max_connections,
        client_timeout: flags.proxy.client_timeout,
        idle_timeout: flags.proxy.idle_timeout,
    };
    if let Some((listener, _)) = private {
        let token = flags.admin_token.as_ref().map(|token| token.0.as_str());
        let routes = admin::routes(cache.clone(), site.clone(), token, limits.client_timeout);
        let limits = Limits { connections: MAX_ADMIN_CONNECTIONS, ..limits };
        servers.spawn(server::serve(listener, limits, stop.clone(), move |_, _| {
            let routes = routes.clone();
            move |request| routes.clone().oneshot(request).map(|Ok(response)| response)
        }));
    }
    let access_log = flags.process.access_log;
    servers.spawn(server::serve(public, limits, stop.clone(), move |peer, place| {
        let mut visit = site.visit(peer.ip(), place);
        move |request| {
            let access = access_log.then(|| Access::begin(peer.ip(), &request));
            visit
                .answer(request)
                .inspect(|response| access.into_iter().for_each(|access| access.log(response)))
        }
    }));
    servers.close();

    signals.next().await;
    tracing::info!("draining");
    stop.cancel();
    let drain = async {
        if timeout(flags.process.drain_timeout, servers.wait()).await.is_err() {
            tracing::warn!("cutting the connections that are still open");
        }
        cache.shutdown().await;
    };
    tokio::select! {
        () = drain => tracing::info!("stopped"),
        () = signals.next() => tracing::warn!("stopped at once by a second signal"),
    }
    Ok(())
}

fn listen(config: &Config, key: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr), String> {
    let bound =
        server::listen(address).and_then(|listener| listener.local_addr().map(|local| (listener, local)));
    bound.map_err(|error| config.fault(key, &format!("cannot listen on {address}: {error}")))
}

/// Requests to stop: SIGTERM and SIGINT. SIGHUP is caught too, since it would kill with no drain.
#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 3]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt, hangup] = &mut self.0;
        loop {
            tokio::select! {
                _ = terminate.recv() => return,
                _ = interrupt.recv() => return,
                Some(()) = hangup.recv() => tracing::warn!("ignoring SIGHUP: settings are read only at start"),
            }
        }
    }
}

/// Requests to stop: Ctrl-C.
#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
