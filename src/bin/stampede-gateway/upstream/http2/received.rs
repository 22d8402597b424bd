//! The body of an HTTP/2 response.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http::header::CONTENT_LENGTH;
use http::{Method, Response};
use http_body::{Body, Frame, SizeHint};
use tokio::sync::oneshot;

use super::connections::Slot;

pub struct Received {
    stream: RecvStream,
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
        response.map(|stream| Self { stream, remaining, on_whole, _slot: slot })
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        if let Some(on_whole) = self.on_whole.take()
            && (self.stream.is_end_stream() || self.remaining == Some(0))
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
        let Some(data) = ready!(self.stream.poll_data(cx)).transpose()? else {
            let trailers = ready!(self.stream.poll_trailers(cx))?;
            return Poll::Ready(trailers.map(Frame::trailers).map(Ok));
        };
        // It fails only for a stream that has closed.
        let _ = self.stream.flow_control().release_capacity(data.len());
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
