//! Takes a stream's frames from h2 as they arrive, and joins the small ones.
//!
//! h2 spends some 250 bytes on each frame that it holds, so a window full of short messages would cost many
//! times its size. The app is granted more window only as the reader takes the bytes, which bounds what waits here.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::RecvStream;
use http_body::Frame;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

/// A frame shorter than this costs more to hold than its bytes do.
pub const SMALL_FRAME: usize = 256;
const MAX_JOINED: usize = 16 << 10;

pub type Next = Option<Result<Frame<Bytes>, h2::Error>>;

/// The stream's next frame. It grants no window.
pub fn poll_next(stream: &mut RecvStream, cx: &mut Context<'_>) -> Poll<Next> {
    Poll::Ready(match ready!(stream.poll_data(cx)) {
        Some(data) => Some(data.map(Frame::data)),
        None => ready!(stream.poll_trailers(cx))?.map(Frame::trailers).map(Ok),
    })
}

pub struct ReadAhead {
    queue: Arc<Mutex<Queue>>,
    _task: Option<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct Queue {
    pieces: VecDeque<Bytes>,
    /// The latest small frames, which come after `pieces`.
    joined: Vec<u8>,
    /// The trailers or the error, until the reader takes them.
    last: Next,
    has_ended: bool,
    reader: Option<Waker>,
}

impl Queue {
    fn push(&mut self, next: Next) {
        match next.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => self.push_data(data),
            Some(Ok(Err(trailers))) => self.end(Some(Ok(trailers))),
            Some(Err(error)) => self.end(Some(Err(error))),
            None => self.end(None),
        }
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    fn push_data(&mut self, data: Bytes) {
        if data.len() >= SMALL_FRAME {
            self.close_piece();
            self.pieces.push_back(data);
            return;
        }
        if self.joined.len() + data.len() > MAX_JOINED {
            self.close_piece();
        }
        self.joined.extend_from_slice(&data);
    }

    fn close_piece(&mut self) {
        if !self.joined.is_empty() {
            self.pieces.push_back(std::mem::take(&mut self.joined).into());
        }
    }

    fn end(&mut self, last: Next) {
        self.has_ended = true;
        self.last = last;
    }
}

impl ReadAhead {
    pub fn start(mut stream: RecvStream) -> Self {
        let queue = Arc::<Mutex<Queue>>::default();
        let filled = queue.clone();
        let mut fill = move |cx: &mut Context<'_>| loop {
            let next = ready!(poll_next(&mut stream, cx));
            let mut queue = filled.lock();
            queue.push(next);
            if queue.has_ended {
                return Poll::Ready(());
            }
        };
        // A unary call's trailers mostly come with its message, and then it costs no task.
        let has_more = fill(&mut Context::from_waker(Waker::noop())).is_pending();
        let task = has_more.then(|| AbortOnDropHandle::new(tokio::spawn(poll_fn(fill))));
        Self { queue, _task: task }
    }

    pub fn poll_next(&self, cx: &mut Context<'_>) -> Poll<Next> {
        let mut queue = self.queue.lock();
        if queue.pieces.is_empty() {
            queue.close_piece();
        }
        if let Some(piece) = queue.pieces.pop_front() {
            return Poll::Ready(Some(Ok(Frame::data(piece))));
        }
        if queue.has_ended {
            return Poll::Ready(queue.last.take());
        }
        queue.reader = Some(cx.waker().clone());
        Poll::Pending
    }

    pub fn is_end_stream(&self) -> bool {
        let queue = self.queue.lock();
        queue.has_ended && queue.last.is_none() && queue.pieces.is_empty() && queue.joined.is_empty()
    }
}
