//! Reads a call's one message for the key, in such a way that the origin can still have all of it.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyStream, Full, StreamBody};
use tonic::body::Body;
use tower::BoxError;

use super::rules::{PREFIX_LEN, end_of_message};
use crate::body::ReplayBody;

/// A streaming client may wait for a reply before it sends more, so its end is not awaited for long.
const PATIENCE: Duration = Duration::from_secs(1);

/// The error is a request that is not one message within `limit`, from its first byte.
pub(super) async fn read(body: Body, limit: usize) -> Result<Bytes, Body> {
    let mut body = ReplayBody::new(body);
    let is_other =
        |data: &[u8]| end_of_message(data).is_some_and(|end| end - PREFIX_LEN > limit || data.len() > end);
    let _ = tokio::time::timeout(PATIENCE, body.read_ahead(is_other)).await;
    if body.whole().is_some_and(|data| end_of_message(data) == Some(data.len())) {
        Ok(body.into_read())
    } else {
        Err(without_size(body))
    }
}

pub(super) fn body_of(message: &Bytes) -> Body {
    without_size(Full::new(message.clone()))
}

/// With a size, hyper would add a `content-length` that the caller never sent.
fn without_size(body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Body {
    Body::new(StreamBody::new(BodyStream::new(body)))
}
