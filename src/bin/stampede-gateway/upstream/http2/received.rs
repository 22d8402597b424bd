//! The body of an HTTP/2 response.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{FlowControl, RecvStream};
use http::header::CONTENT_LENGTH;
use http::{Method, Response};
use http_body::{Body, Frame, SizeHint};
use tokio::sync::oneshot;

use super::connections::Slot;
use super::read_ahead::{self, ReadAhead, SMALL_FRAME};

enum Source {
    Direct(RecvStream),
    ReadAhead(ReadAhead),
    Ended,
}

pub struct Received {
    source: Source,
    window: FlowControl,
    /// h2 fails a body that differs from its `Content-Length`.
    remaining: Option<u64>,
    /// For an upload that is still under way.
    on_whole: Option<oneshot::Sender<()>>,
    _slot: Arc<Slot>,
}

impl Received {
    pub(super) fn wrap(
        response: Response<RecvStream>,
        method: &Method,
        slot: Arc<Slot>,
        on_whole: Option<oneshot::Sender<()>>,
    ) -> Response<Self> {
        let remaining = if method == Method::HEAD || response.body().is_end_stream() {
            Some(0)
        } else {
            response.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok())
        };
        response.map(|mut stream| {
            let window = stream.flow_control().clone();
            let source = Source::Direct(stream);
            Self { source, window, remaining, on_whole, _slot: slot }
        })
    }

    fn read_ahead(&mut self) {
        self.source = match std::mem::replace(&mut self.source, Source::Ended) {
            Source::Direct(stream) if stream.is_end_stream() => Source::Ended,
            Source::Direct(stream) => Source::ReadAhead(ReadAhead::start(stream)),
            source => source,
        };
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        if let Some(on_whole) = self.on_whole.take()
            && (self.is_end_stream() || self.remaining == Some(0))
        {
            let _ = on_whole.send(());
        }
    }
}

impl Body for Received {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let next = match &mut self.source {
            Source::Direct(stream) => ready!(read_ahead::poll_next(stream, cx)),
            Source::ReadAhead(ahead) => ready!(ahead.poll_next(cx)),
            Source::Ended => None,
        };
        if let Some(Ok(frame)) = &next
            && let Some(data) = frame.data_ref()
        {
            // It fails only for a stream that has closed.
            let _ = self.window.release_capacity(data.len());
            self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(data.len() as u64));
            // The reader may stall on this frame, and a body with no length may go on in small ones.
            if self.remaining.is_none() || data.len() < SMALL_FRAME {
                self.read_ahead();
            }
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Direct(stream) => stream.is_end_stream(),
            Source::ReadAhead(ahead) => ahead.is_end_stream(),
            Source::Ended => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
