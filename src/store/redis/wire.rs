//! One socket to Redis: commands go out, and replies come in.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use redis_protocol::resp2::decode::decode_bytes_mut;
use tokio::time::timeout;
use tokio_util::io::poll_read_buf;

use super::fault::{Fault, Kind};
use super::reply::Frame;
use super::transport::{self, Socket};
use super::word::{Words, write_command};

/// The room that is made for a read, once less than an eighth of it is left.
const READ_ROOM: usize = 128 << 10;

/// A larger buffer for commands is freed once it has been written.
const KEPT_ROOM: usize = 1 << 20;

/// Redis's longest value, and as much again for the rest of a reply.
const LONGEST_REPLY: usize = 1 << 30;

const NOT_REDIS: &str =
    "the server does not answer as Redis does; check the port, and whether it needs rediss for TLS";

pub(super) struct Wire {
    socket: Pin<Box<dyn Socket>>,
    incoming: BytesMut,
    outgoing: Vec<u8>,
    /// How much of `outgoing` the socket has taken.
    written: usize,
}

impl Wire {
    pub(super) fn new(socket: Pin<Box<dyn Socket>>) -> Self {
        Self { socket, incoming: BytesMut::new(), outgoing: Vec::new(), written: 0 }
    }

    /// For a connection with no other command under way.
    pub(super) async fn ask(&mut self, command: Words, patience: Duration) -> Result<Frame, Fault> {
        write_command(&[&command], &mut self.outgoing);
        Fault::or_reply(timeout(patience, self.next_frame()).await.map_err(|_| Fault::too_slow())??)
    }

    /// It is safe to cancel.
    pub(super) async fn next_frame(&mut self) -> Result<Frame, Fault> {
        poll_fn(|cx| {
            // A server that turns a client away says why before it closes. The read brings that, or else the failure.
            let _ = self.poll_write(cx);
            self.poll_frame(cx)
        })
        .await
    }

    /// Takes over whole commands, and leaves an empty buffer in their place.
    pub(super) fn queue(&mut self, commands: &mut Vec<u8>) {
        if self.outgoing.is_empty() {
            std::mem::swap(&mut self.outgoing, commands);
            return;
        }
        if self.written > self.outgoing.len() / 2 {
            self.outgoing.drain(..std::mem::take(&mut self.written));
        }
        self.outgoing.append(commands);
    }

    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        if self.outgoing.is_empty() {
            return Poll::Ready(Ok(()));
        }
        while let Some(rest @ [_, ..]) = self.outgoing.get(self.written..) {
            match ready!(self.socket.as_mut().poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::Error::from(io::ErrorKind::WriteZero).into())),
                written => self.written += written,
            }
        }
        ready!(self.socket.as_mut().poll_flush(cx))?;
        self.written = 0;
        self.outgoing.clear();
        self.outgoing.shrink_to(KEPT_ROOM);
        Poll::Ready(Ok(()))
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, Fault>> {
        loop {
            match decode_bytes_mut(&mut self.incoming) {
                Ok(Some((frame, ..))) => return Poll::Ready(Ok(frame)),
                Ok(None) if self.incoming.len() <= LONGEST_REPLY => {}
                _ => return Poll::Ready(Err(not_redis())),
            }
            if self.incoming.capacity() - self.incoming.len() < READ_ROOM / 8 {
                self.incoming.reserve(READ_ROOM.max(self.incoming.len()));
            }
            if ready!(poll_read_buf(self.socket.as_mut(), cx, &mut self.incoming))? == 0 {
                return Poll::Ready(Err(transport::closed()));
            }
        }
    }
}

pub(super) fn not_redis() -> Fault {
    Fault::new(Kind::Lost, NOT_REDIS)
}
