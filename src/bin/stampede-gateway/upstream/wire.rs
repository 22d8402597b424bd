//! The bytes of an HTTP/1 connection to the upstream.
//!
//! An app that refuses an upload answers and closes, and the next write fails. hyper would give up at
//! that error with the answer unread. So from then on writes are discarded, until all has been read.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::gather;

/// hyper doubles its buffer whenever a read fills it, up to the limit for a head, and a stalled download
/// holds several such buffers. A read of this size never fills one of 64 KiB.
const MAX_READ: u64 = 63 << 10;

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub struct Wire {
    transport: Box<dyn Transport>,
    write_failure: Option<io::ErrorKind>,
    read_to_end: bool,
}

impl Wire {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self { transport, write_failure: None, read_to_end: false }
    }

    fn write_or_discard<T>(
        &mut self,
        discarded: impl FnOnce() -> T,
        write: impl FnOnce(Pin<&mut dyn Transport>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let failure = match self.write_failure {
            Some(failure) => failure,
            None => match ready!(write(Pin::new(&mut *self.transport))) {
                Ok(written) => return Poll::Ready(Ok(written)),
                Err(error) => *self.write_failure.insert(error.kind()),
            },
        };
        Poll::Ready(if self.read_to_end { Err(failure.into()) } else { Ok(discarded()) })
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        let read = ready!(Pin::new(&mut (&mut self.transport).take(MAX_READ)).poll_read(cx, buf));
        if read.is_ok() && (room == 0 || buf.remaining() < room) {
            return Poll::Ready(read);
        }
        self.read_to_end = true;
        // The kernel reports a reset once. If a write got it, this end of input would make a cut body look
        // whole. A broken pipe follows an orderly close.
        Poll::Ready(match self.write_failure {
            Some(failure) if failure != io::ErrorKind::BrokenPipe => Err(failure.into()),
            _ => read,
        })
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.write_or_discard(|| buf.len(), |transport| transport.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = || bufs.iter().map(|buf| buf.len()).sum();
        self.write_or_discard(length, |transport| gather::poll_write(transport, cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.transport.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write_or_discard(|| (), |transport| transport.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write_or_discard(|| (), |transport| transport.poll_shutdown(cx))
    }
}
