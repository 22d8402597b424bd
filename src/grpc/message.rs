//! Reads a call's one message for the key, in such a way that the origin can still have all of it.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tonic::Status;
use tonic::body::Body;

use super::rules::{self, PREFIX_LEN};

/// A streaming client may wait for a reply before it sends more, so its end is not awaited for long.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) enum Read {
    /// The whole request: one message with its prefix.
    Unary(Bytes),
    /// Anything else, from its first byte.
    Other(Body),
}

enum Stop {
    End,
    /// Too large, more than one message, or too slow.
    Early,
    /// Trailers or an error.
    At(Result<Frame<Bytes>, Status>),
}

pub(super) async fn read(mut body: Body, limit: usize) -> Read {
    let mut data = BytesMut::new();
    let stop = tokio::time::timeout(PATIENCE, read_into(&mut data, &mut body, limit)).await;
    let data = data.freeze();
    match stop.unwrap_or(Stop::Early) {
        Stop::End if rules::end_of_message(&data) == Some(data.len()) => Read::Unary(data),
        Stop::End => Read::Other(replay(data)),
        Stop::Early => Read::Other(resume(data, None, body)),
        Stop::At(last) => Read::Other(resume(data, Some(last), Body::empty())),
    }
}

async fn read_into(data: &mut BytesMut, body: &mut Body, limit: usize) -> Stop {
    while let Some(frame) = body.frame().await {
        match frame.map(Frame::into_data) {
            Ok(Ok(chunk)) => data.extend_from_slice(&chunk),
            Ok(Err(trailers)) => return Stop::At(Ok(trailers)),
            Err(error) => return Stop::At(Err(error)),
        }
        if rules::end_of_message(data).is_some_and(|end| end - PREFIX_LEN > limit || data.len() > end) {
            return Stop::Early;
        }
        // Endless empty frames would otherwise starve the timer.
        tokio::task::coop::consume_budget().await;
    }
    Stop::End
}

pub(super) fn replay(data: Bytes) -> Body {
    resume(data, None, Body::empty())
}

/// It states no size, or hyper would add a `content-length` that the caller never sent.
fn resume(data: Bytes, next: Option<Result<Frame<Bytes>, Status>>, rest: Body) -> Body {
    let read = (!data.is_empty()).then(|| Ok(Frame::data(data))).into_iter().chain(next);
    Body::new(StreamBody::new(stream::iter(read).chain(BodyStream::new(rest))))
}
