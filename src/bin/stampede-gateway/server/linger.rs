//! Reads what a client still sends after its last response.
//!
//! Closing a socket with unread bytes resets it, and the client may then never see its response, such as
//! a 413 for the upload that it is still sending (RFC 9112 §9.6).

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

/// A client that is silent for this long has stopped. One that never stops is cut by its supervisor.
const SILENCE: Duration = Duration::from_secs(2);

pub struct Linger(Pin<Box<Sleep>>);

impl Linger {
    pub fn start() -> Self {
        Self(Box::pin(sleep(SILENCE)))
    }

    /// Ready when the client has closed, failed or fallen silent.
    pub fn poll_discard(&mut self, stream: &mut TcpStream, cx: &mut Context<'_>) -> Poll<()> {
        let mut scrap = [0; 16 << 10];
        loop {
            let mut scrap = ReadBuf::new(&mut scrap);
            match Pin::new(&mut *stream).poll_read(cx, &mut scrap) {
                Poll::Ready(Ok(())) if !scrap.filled().is_empty() => {
                    self.0.as_mut().reset(Instant::now() + SILENCE);
                }
                Poll::Ready(_) => return Poll::Ready(()),
                Poll::Pending => return self.0.as_mut().poll(cx),
            }
        }
    }
}
