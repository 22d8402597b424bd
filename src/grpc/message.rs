//! Reads a call's one message for the key, in such a way that the origin can still have all of it.

use std::time::Duration;

use http_body_util::{BodyStream, StreamBody};
use tonic::body::Body;

use super::rules::{PREFIX_LEN, end_of_message};
use crate::body::ReplayBody;
use crate::model::ids::Digest;

/// A streaming client may wait for a reply before it sends more, so its end is not awaited for long.
const PATIENCE: Duration = Duration::from_secs(1);

/// Returns the digest of a request that is one message within `limit`, and the request from its first byte.
pub(super) async fn read(body: Body, limit: usize) -> (Option<Digest>, Body) {
    let mut body = ReplayBody::new(body);
    let is_other =
        |data: &[u8]| end_of_message(data).is_some_and(|end| end - PREFIX_LEN > limit || data.len() > end);
    let _ = tokio::time::timeout(PATIENCE, body.read_ahead(is_other)).await;
    let digest = body.whole().filter(|data| end_of_message(data) == Some(data.len())).map(Digest::of);
    // It states no size, or hyper would add a `content-length` that the caller never sent.
    (digest, Body::new(StreamBody::new(BodyStream::new(body))))
}
