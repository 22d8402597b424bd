//! What a connection is doing, noted with plain stores so that no request touches a timer.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use http::Version;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::linger::Linger;
use super::place::Place;
use crate::gather;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The connection is new, part of a request's head has arrived, or an unread upload is being discarded.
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
    /// The last request was HTTP/1 with a body, of which some may be unread.
    may_be_uploading: AtomicBool,
}

impl Activity {
    pub fn busy(&self, version: Version, has_body: bool) -> Busy {
        self.may_be_uploading.store(has_body && version != Version::HTTP_2, Relaxed);
        self.multiplexed.store(version == Version::HTTP_2, Relaxed);
        self.must_end_cleanly.store(version == Version::HTTP_10, Relaxed);
        self.requests.clone()
    }

    /// The connection need not linger when it closes.
    pub fn expect_no_upload(&self) {
        self.may_be_uploading.store(false, Relaxed);
    }

    pub fn is_multiplexed(&self) -> bool {
        self.multiplexed.load(Relaxed)
    }

    pub fn phase(&self) -> Phase {
        if self.blocked.load(Relaxed) {
            Phase::Blocked
        } else if Arc::strong_count(&self.requests) > 1 {
            Phase::Serving
        } else if self.wrote_last.load(Relaxed) || self.is_multiplexed() {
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
    stream: TcpStream,
    pub activity: Arc<Activity>,
    linger: Option<Linger>,
    _place: Arc<Place>,
}

impl Socket {
    pub fn new(stream: TcpStream, activity: Arc<Activity>, place: Arc<Place>) -> Self {
        Self { stream, activity, linger: None, _place: place }
    }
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
        let outcome = gather::poll_write(Pin::new(&mut self.stream), cx, bufs);
        self.activity.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, activity, linger, .. } = &mut *self;
        if linger.is_none() {
            activity.must_end_cleanly.store(false, Relaxed);
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
            if !activity.may_be_uploading.load(Relaxed) {
                return Poll::Ready(Ok(()));
            }
            // The wait is for the client, so it falls under the client's timeout.
            activity.wrote_last.store(false, Relaxed);
        }
        linger.get_or_insert_with(Linger::start).poll_discard(stream, cx).map(Ok)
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
