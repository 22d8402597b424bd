//! Sends all that an HTTP/2 connection writes in one turn of its task with one system call.
//!
//! h2 flushes after each frame of data, so every small response would cost a call and a packet of its own. Here its
//! flushes do nothing, and [`Flusher::flush_after`] sends the frames once the connection has nothing more to say.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::unconstrained;
use tower::BoxError;

use super::activity::{Activity, Socket};

/// With this much held, a further frame waits until all of it has been sent.
const MAX_HELD: usize = 32 << 10;

type Connection<'a> = Pin<&'a mut (dyn Future<Output = Result<(), BoxError>> + Send)>;

/// A client's socket, as hyper has it. HTTP/1 passes straight through, and takes no lock.
pub struct Cork {
    /// Until the connection proves to be HTTP/2.
    own: Option<Socket>,
    shared: Flusher,
}

/// The part that the task which polls hyper keeps.
#[derive(Clone)]
pub struct Flusher {
    activity: Arc<Activity>,
    corked: Arc<OnceLock<Mutex<Corked>>>,
}

struct Corked {
    socket: Socket,
    held: BytesMut,
}

enum Side<'a> {
    Direct(Pin<&'a mut Socket>),
    Corked(MutexGuard<'a, Corked>),
}

impl Cork {
    pub fn new(socket: Socket) -> (Self, Flusher) {
        let shared = Flusher { activity: socket.activity.clone(), corked: Arc::default() };
        (Self { own: Some(socket), shared: shared.clone() }, shared)
    }

    fn side(&mut self) -> io::Result<Side<'_>> {
        if let Some(socket) = self.own.take_if(|socket| socket.activity.is_multiplexed()) {
            self.shared.corked.get_or_init(|| Mutex::new(Corked { socket, held: BytesMut::new() }));
        }
        match &mut self.own {
            Some(socket) => Ok(Side::Direct(Pin::new(socket))),
            None => Ok(Side::Corked(self.shared.corked.get().ok_or(io::ErrorKind::NotConnected)?.lock())),
        }
    }
}

impl Flusher {
    /// Drives a connection that writes to the cork, and sends what is held after each poll.
    pub async fn flush_after(&self, mut connection: Connection<'_>) -> Result<(), BoxError> {
        poll_fn(|cx| {
            let ended = connection.as_mut().poll(cx);
            let Some(corked) = self.activity.is_multiplexed().then(|| self.corked.get()).flatten() else {
                return ended;
            };
            // A connection that has spent its task's budget on reads must still be heard.
            match pin!(unconstrained(poll_fn(|cx| corked.lock().poll_send(cx)))).poll(cx) {
                Poll::Ready(Err(error)) => Poll::Ready(Err(error.into())),
                _ => ended,
            }
        })
        .await
    }
}

impl Corked {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.held.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.held))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                // An idle connection keeps no buffer.
                sent if sent == self.held.len() => self.held = BytesMut::new(),
                sent => self.held.advance(sent),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_hold(&mut self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        if self.held.len() >= MAX_HELD {
            ready!(self.poll_send(cx))?;
        }
        let before = self.held.len();
        self.held.reserve(MAX_HELD.saturating_sub(before));
        for piece in pieces {
            self.held.extend_from_slice(piece);
        }
        Poll::Ready(Ok(self.held.len() - before))
    }
}

impl AsyncRead for Cork {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        match self.get_mut().side()? {
            Side::Direct(socket) => socket.poll_read(cx, buf),
            Side::Corked(mut corked) => Pin::new(&mut corked.socket).poll_read(cx, buf),
        }
    }
}

impl AsyncWrite for Cork {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut().side()? {
            Side::Direct(socket) => socket.poll_write_vectored(cx, bufs),
            Side::Corked(mut corked) => corked.poll_hold(cx, bufs),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// A TCP socket has nothing of its own to flush.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut().side()? {
            Side::Direct(socket) => socket.poll_shutdown(cx),
            Side::Corked(mut corked) => {
                ready!(corked.poll_send(cx))?;
                Pin::new(&mut corked.socket).poll_shutdown(cx)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use http::Version;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};
    use tokio::sync::Semaphore;
    use tokio_util::task::TaskTracker;

    use super::*;
    use crate::server::Place;

    #[tokio::test]
    async fn only_http2_is_held_until_the_end_of_its_turn() {
        for (version, is_held) in [(Version::HTTP_2, true), (Version::HTTP_11, false)] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (stream, _) = listener.accept().await.unwrap();
            stream.writable().await.unwrap();
            let activity = Arc::new(Activity::default());
            let _busy = activity.busy(version, false);
            let permit = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
            let (mut socket, flusher) =
                Cork::new(Socket::new(stream, activity.clone(), Place::new(permit, TaskTracker::new())));

            let connection = async move {
                for frame in [b"one", b"two"] {
                    socket.write_all(frame).await?;
                    socket.flush().await?;
                    assert_eq!(activity.take_progress(), !is_held, "{version:?}");
                }
                Ok::<_, BoxError>(())
            };
            flusher.flush_after(pin!(connection)).await.unwrap();
            drop(flusher);
            let mut received = String::new();
            client.read_to_string(&mut received).await.unwrap();
            assert_eq!(received, "onetwo");
        }
    }
}
