//! Reads a call's one message for the key, in such a way that the origin can still have all of it.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyStream, Full, StreamBody};
use tonic::body::Body;
use tower::BoxError;

use super::rules::{PREFIX_LEN, end_of_message};
use crate::body::ReplayBody;

/// A streaming client may wait for a reply before it sends more, so its end is not awaited for long.
const PATIENCE: Duration = Duration::from_secs(1);

/// A call's body, which should be one message of up to `limit` bytes.
pub(super) struct Unread {
    body: ReplayBody<Body>,
    limit: usize,
}

impl Unread {
    pub(super) fn new(body: Body, limit: usize) -> Self {
        Self { body: ReplayBody::new(body), limit }
    }

    /// The message, if all of it is here. It mostly comes with the head.
    pub(super) fn read_now(&mut self) -> Option<Bytes> {
        self.read_ahead().now_or_never()?;
        self.message()
    }

    /// The error is a request that is not one message within the limit, from its first byte.
    pub(super) async fn read(mut self) -> Result<Bytes, Body> {
        let _ = tokio::time::timeout(PATIENCE, self.read_ahead()).await;
        self.message().ok_or_else(|| without_size(self.body))
    }

    async fn read_ahead(&mut self) {
        let limit = self.limit;
        let is_other = |data: &[u8]| {
            end_of_message(data).is_some_and(|end| end - PREFIX_LEN > limit || data.len() > end)
        };
        self.body.read_ahead(is_other).await;
    }

    fn message(&self) -> Option<Bytes> {
        self.body.whole().filter(|data| end_of_message(data) == Some(data.len())).cloned()
    }
}

pub(super) fn body_of(message: &Bytes) -> Body {
    without_size(Full::new(message.clone()))
}

/// With a size, hyper would add a `content-length` that the caller never sent.
fn without_size(body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Body {
    Body::new(StreamBody::new(BodyStream::new(body)))
}
