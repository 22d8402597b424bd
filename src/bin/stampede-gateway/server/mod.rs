//! Accepts connections, speaks HTTP/1 and HTTP/2 on them, and ends those that stall.

mod activity;
mod backlog;
mod cork;
pub mod descriptors;
mod linger;
mod log_queue;
pub mod logs;
mod place;
mod window;

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode, Version};
use http_body::Body;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::BoxError;
use tower_stampede::internal::throttle::Throttle;

use self::activity::{Activity, BusyBody, Phase, Socket};
use self::backlog::Backlog;
pub use self::backlog::Excess;
use self::cork::Cork;
use self::place::MAX_STREAMS;
pub use self::place::Place;
use self::window::{StreamExecutor, WatchedBody};
use crate::message::MAX_REQUEST_HEAD;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
/// h2 ends the whole connection for a head that is far past its limit. With this room, such a request gets its 431
/// from the intake instead.
const MAX_HEADER_LIST: u32 = 2 * MAX_REQUEST_HEAD as u32;
/// Streams that a client has opened and cancelled before any was looked at. It may cancel all that it has at once.
const MAX_CANCELLED: usize = 2 * MAX_STREAMS as usize;
/// The most of an HTTP/2 upload that waits here for the app to read it.
const STREAM_WINDOW: u32 = 128 * 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Time for bytes that are already on their way: a first request at shutdown, or a GOAWAY.
const GRACE: Duration = Duration::from_millis(250);
const OVERLOADED: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub client_timeout: Duration,
    pub idle_timeout: Duration,
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    // Accepted sockets inherit both.
    socket.set_keepalive(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves each connection with a handler of its own. After `stop`, it ends with the last connection
/// and the last task that one left behind.
pub async fn serve<H, F, B>(
    listener: TcpListener,
    limits: Limits,
    excess: Arc<Excess>,
    stop: CancellationToken,
    handler_for: impl Fn(SocketAddr, Arc<Place>) -> H,
) where
    H: FnMut(Request<Incoming>) -> F + Send + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let mut http = auto::Builder::new(StreamExecutor { client_timeout: limits.client_timeout });
    http.http1().header_read_timeout(None).max_buf_size(MAX_REQUEST_HEAD);
    http.http2().max_header_list_size(MAX_HEADER_LIST).max_concurrent_streams(MAX_STREAMS);
    http.http2().max_pending_accept_reset_streams(MAX_CANCELLED);
    // With room for every stream's window, unread uploads never stall the others.
    http.http2().initial_stream_window_size(STREAM_WINDOW);
    http.http2().initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW);
    let http = Arc::new(http);
    let places = Arc::new(Semaphore::new(limits.connections));
    let connections = TaskTracker::new();

    while let Some((stream, peer)) = stop.run_until_cancelled(accept(&listener)).await {
        let Ok(permit) = places.clone().try_acquire_owned() else {
            refuse(stream);
            continue;
        };
        let place = Place::new(permit, connections.clone());
        let activity = Arc::new(Activity::default());
        let socket = Socket::new(stream, activity.clone(), place.clone());
        let (close, closing) = oneshot::channel();
        let backlog = Backlog::new(excess.clone());
        let task =
            tokio::spawn(converse(http.clone(), socket, backlog.clone(), handler_for(peer, place), closing));
        connections.spawn(supervise(task, close, activity, backlog, limits, stop.clone()));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            // Out of descriptors, most likely. Trying again at once would spin.
            Err(error) => {
                static ERRORS: Throttle = Throttle::new();
                if let Some(failures) = ERRORS.admit() {
                    tracing::error!(%error, failures, "cannot accept a connection");
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// A new socket's buffer has room for the answer, so this never waits.
fn refuse(stream: TcpStream) {
    let told = stream.into_std().and_then(|mut stream| stream.write_all(OVERLOADED));
    static WARNINGS: Throttle = Throttle::new();
    if let Some(connections) = WARNINGS.admit() {
        tracing::warn!(told = told.is_ok(), connections, "refused a connection over the limit");
    }
}

async fn converse<H, F, B>(
    http: Arc<auto::Builder<StreamExecutor>>,
    socket: Socket,
    backlog: Arc<Backlog>,
    handler: H,
    closing: oneshot::Receiver<()>,
) where
    H: FnMut(Request<Incoming>) -> F + Send + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    // The lock saves cloning the handler for each request. Only one that was held back can contend for it.
    let handler = Arc::new(Mutex::new(handler));
    let activity = socket.activity.clone();
    let service = service_fn({
        let activity = activity.clone();
        move |request: Request<Incoming>| {
            let version = request.version();
            let has_body = !request.body().is_end_stream();
            let busy = activity.busy(version, has_body);
            let uploader = has_body.then(|| activity.clone());
            let counted_in = (version == Version::HTTP_2).then(|| backlog.clone());
            Backlog::admit(counted_in.as_ref(), &handler, request).map(move |response| {
                // What follows belongs to the tunnel, and must not be discarded.
                if let Some(activity) = uploader
                    && response.status() == StatusCode::SWITCHING_PROTOCOLS
                {
                    activity.expect_no_upload();
                }
                let watch = |body| BusyBody { body: WatchedBody::new(body, counted_in), _busy: busy };
                Ok::<_, Infallible>(response.map(watch))
            })
        }
    });
    let (cork, flusher) = Cork::new(socket);
    let mut connection = pin!(http.serve_connection_with_upgrades(TokioIo::new(cork), service));
    let ended = tokio::select! {
        biased;
        ended = flusher.flush_after(connection.as_mut()) => ended,
        _ = closing => {
            if activity.phase() == Phase::Idle {
                activity.expect_no_upload();
            }
            connection.as_mut().graceful_shutdown();
            flusher.flush_after(connection).await
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "a client connection failed");
    }
}

/// A task apart from the connection's, so that a request polls neither a timer nor the shared `stop`.
async fn supervise(
    mut task: JoinHandle<()>,
    close: oneshot::Sender<()>,
    activity: Arc<Activity>,
    backlog: Arc<Backlog>,
    limits: Limits,
    stop: CancellationToken,
) {
    let mut stalled = pin!(stalled(&activity, limits));
    tokio::select! {
        _ = &mut task => return,
        () = &mut stalled => drop(close),
        () = backlog.overstayed(limits.client_timeout) => {
            tracing::debug!("closed a connection that held too much that its client did not read");
            return task.abort();
        }
        () = stop.cancelled() => {
            if activity.phase() == Phase::Head {
                sleep(GRACE).await;
            }
            drop(close);
            tokio::select! {
                _ = &mut task => return,
                () = stalled => {}
            }
        }
    }
    // A request can arrive just as the connection is closed. It is still served.
    while timeout(GRACE, &mut task).await.is_err() {
        if activity.phase() != Phase::Serving && !activity.take_progress() {
            return task.abort();
        }
    }
}

/// Ends when the connection has spent its limit in one phase without writing.
async fn stalled(activity: &Activity, limits: Limits) {
    let period = limits.client_timeout.min(limits.idle_timeout) / 8;
    let mut phase = Phase::Head;
    let mut since = Instant::now();
    loop {
        sleep(period).await;
        let current = activity.phase();
        if activity.take_progress() || current != phase {
            phase = current;
            since = Instant::now();
        }
        let limit = match phase {
            Phase::Serving => continue,
            Phase::Idle => limits.idle_timeout,
            Phase::Head | Phase::Blocked => limits.client_timeout,
        };
        if since.elapsed() >= limit {
            return;
        }
    }
}
