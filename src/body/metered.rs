//! Counts the bytes of the origin's body as they pass, and notes when it stalls or is cut.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use crate::stats::origin::OriginBody;

#[pin_project]
pub(crate) struct Metered<B> {
    #[pin]
    pub(crate) body: B,
    /// `None` if the body is not the origin's.
    pub(crate) tally: Option<OriginBody>,
}

impl<B: Body<Data = Bytes>> Body for Metered<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let frame = this.body.poll_frame(cx);
        let Some(tally) = this.tally else { return frame };
        match &frame {
            Poll::Pending => tally.pause(),
            Poll::Ready(Some(Ok(frame))) => tally.receive(frame.data_ref().map_or(0, Bytes::len)),
            Poll::Ready(None) => tally.receive(0),
            Poll::Ready(Some(Err(_))) => {
                tally.cut();
                *this.tally = None;
            }
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
