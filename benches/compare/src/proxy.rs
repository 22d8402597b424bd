//! The least that a proxy on hyper can do. It adds no header, and has no timeout, figure or cache.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use redis::aio::MultiplexedConnection;
use tokio::net::TcpStream;

static KEPT: Mutex<VecDeque<SendRequest<Incoming>>> = Mutex::new(VecDeque::new());

pub async fn forward(request: Request<Incoming>, origin: SocketAddr) -> Result<Response<Incoming>> {
    let kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner).pop_front();
    let mut sender = match kept {
        Some(sender) => sender,
        None => Box::pin(connect(origin)).await?,
    };
    sender.ready().await?;
    let response = sender.send_request(request).await?;
    KEPT.lock().unwrap_or_else(PoisonError::into_inner).push_back(sender);
    Ok(response)
}

/// The least that a write must do in a cache that a fleet shares: tell Redis before it answers. A lone `DEL` would lose
/// races with fills, and would reach no near cache.
pub async fn forward_and_delete(
    request: Request<Incoming>,
    origin: SocketAddr,
    mut redis: MultiplexedConnection,
) -> Result<Response<Incoming>> {
    let delete = redis::Cmd::del(request.uri().path());
    let response = forward(request, origin).await?;
    delete.exec_async(&mut redis).await?;
    Ok(response)
}

async fn connect(origin: SocketAddr) -> Result<SendRequest<Incoming>> {
    let stream = TcpStream::connect(origin).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = http1::Builder::new().writev(false).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}
