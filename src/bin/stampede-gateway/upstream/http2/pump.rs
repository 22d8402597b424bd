//! Moves a request body into its HTTP/2 stream, as fast as the upstream grants room.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body::{Body, Frame};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::connections::Slot;
use super::replay::Replay;

/// It never fails: the response tells of a stream that broke.
pub struct Pump {
    body: Replay,
    stream: SendStream<Bytes>,
    /// Read, and waiting for room. Room is asked for only then, or a silent stream would hold some.
    held: Option<Bytes>,
    done: bool,
    _slot: Arc<Slot>,
}

impl Pump {
    pub fn new(body: Replay, stream: SendStream<Bytes>, slot: Arc<Slot>) -> Self {
        Self { done: body.is_end_stream(), body, stream, held: None, _slot: slot }
    }

    /// It can be dropped and called again without loss.
    pub async fn run(&mut self) {
        while !self.done {
            self.step().await;
        }
    }

    pub fn into_body(self) -> Replay {
        self.body
    }

    /// Sends any rest in a task. The result is to be signalled when the response has ended whole, and if it
    /// is dropped the upload is cancelled.
    pub fn detach(mut self, patience: Duration) -> Option<oneshot::Sender<()>> {
        if self.done {
            return None;
        }
        self.body.stop_copying();
        let (on_whole, ended) = oneshot::channel();
        tokio::spawn(async move {
            let is_answered = tokio::select! {
                () = self.run() => return,
                ended = ended => ended.is_ok(),
            };
            // An app may answer first and read on. Nobody else is left to notice if it does not.
            while is_answered && !self.done && timeout(patience, self.step()).await.is_ok() {}
        });
        Some(on_whole)
    }

    async fn step(&mut self) {
        self.done = !poll_fn(|cx| self.poll_step(cx)).await;
    }

    /// Whether there is more to do.
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        if self.stream.poll_reset(cx).is_ready() {
            return Poll::Ready(false);
        }
        while self.held.as_ref().is_some_and(|data| !data.is_empty()) && self.stream.capacity() == 0 {
            // h2 raises the claim to the length of what it is then given.
            self.stream.reserve_capacity(1);
            if self.stream.capacity() == 0 && !matches!(ready!(self.stream.poll_capacity(cx)), Some(Ok(_))) {
                return Poll::Ready(false);
            }
        }
        if let Some(data) = self.held.take() {
            let is_last = self.body.is_end_stream();
            return Poll::Ready(self.stream.send_data(data, is_last).is_ok() && !is_last);
        }
        match ready!(Pin::new(&mut self.body).poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => self.held = Some(data),
            Some(Ok(Err(trailers))) => {
                let _ = self.stream.send_trailers(trailers.into_trailers().unwrap_or_default());
            }
            Some(Err(_)) => self.stream.send_reset(Reason::CANCEL),
            None => self.held = Some(Bytes::new()),
        }
        Poll::Ready(self.held.is_some())
    }
}
