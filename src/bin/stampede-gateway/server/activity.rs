//! What a connection is doing, noted with plain stores so that no request touches a timer.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use http::Version;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::Place;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The connection is new, or part of a request's head has arrived.
    Head,
    Serving,
    /// The client is not reading its response.
    Blocked,
    Idle,
}

/// Held from a request's arrival to the end of its response body.
pub type Busy = Arc<()>;

#[derive(Default)]
pub struct Activity {
    requests: Busy,
    wrote: AtomicBool,
    wrote_last: AtomicBool,
    blocked: AtomicBool,
    /// On HTTP/2 a client's last bytes may be an acknowledgement, and not the start of a request.
    multiplexed: AtomicBool,
    /// To an HTTP/1.0 client, such as nginx by default, a plain close would make a cut body look whole.
    must_end_cleanly: AtomicBool,
}

impl Activity {
    pub fn busy(&self, version: Version) -> Busy {
        self.multiplexed.store(version == Version::HTTP_2, Relaxed);
        self.must_end_cleanly.store(version == Version::HTTP_10, Relaxed);
        self.requests.clone()
    }

    pub fn phase(&self) -> Phase {
        if self.blocked.load(Relaxed) {
            Phase::Blocked
        } else if Arc::strong_count(&self.requests) > 1 {
            Phase::Serving
        } else if self.wrote_last.load(Relaxed) || self.multiplexed.load(Relaxed) {
            Phase::Idle
        } else {
            Phase::Head
        }
    }

    /// Whether anything was written since the last call.
    pub fn take_progress(&self) -> bool {
        self.wrote.swap(false, Relaxed)
    }

    fn note_write(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.blocked.store(outcome.is_pending(), Relaxed);
        if outcome.is_ready() {
            self.wrote.store(true, Relaxed);
            self.wrote_last.store(true, Relaxed);
        }
        outcome
    }
}

/// A client's socket. It holds the connection's place under the limit, after an upgrade too.
pub struct Socket {
    pub stream: TcpStream,
    pub activity: Arc<Activity>,
    pub _place: Arc<Place>,
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.activity.must_end_cleanly.load(Relaxed) {
            let _ = self.stream.set_zero_linger();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_read(cx, buf);
        if outcome.is_ready() {
            self.activity.wrote_last.store(false, Relaxed);
        }
        outcome
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.activity.note_write(outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.activity.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.activity.must_end_cleanly.store(false, Relaxed);
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// A response body that keeps its connection in [`Phase::Serving`].
#[pin_project]
pub struct BusyBody<B> {
    #[pin]
    pub body: B,
    pub _busy: Busy,
}

impl<B: Body> Body for BusyBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.project().body.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
