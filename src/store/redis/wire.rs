//! One socket to Redis: commands go out, and replies come in.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use redis_protocol::resp2::decode::decode_bytes_mut;
use tokio::time::timeout;
use tokio_util::io::poll_read_buf;

use super::fault::{Fault, Kind};
use super::outgoing::Outgoing;
use super::reply::Frame;
use super::transport::{self, Socket};
use super::word::{Words, write_command};

/// The room that is made for a read, once less than an eighth of it is left.
const READ_ROOM: usize = 128 << 10;

/// Redis's longest value, and as much again for the rest of a reply.
const LONGEST_REPLY: usize = 1 << 30;

const NOT_REDIS: &str =
    "the server does not answer as Redis does; check the port, and whether it needs rediss for TLS";

pub(super) struct Wire {
    socket: Pin<Box<dyn Socket>>,
    incoming: BytesMut,
    outgoing: Outgoing,
}

impl Wire {
    pub(super) fn new(socket: Pin<Box<dyn Socket>>) -> Self {
        Self { socket, incoming: BytesMut::new(), outgoing: Outgoing::default() }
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

    /// Takes over whole commands, and leaves none in their place.
    pub(super) fn queue(&mut self, commands: &mut Outgoing) {
        self.outgoing.append(commands);
    }

    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        self.outgoing.poll_write(cx, self.socket.as_mut()).map_err(Fault::from)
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
