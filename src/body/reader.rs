//! One reader of a spool, as a response body.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http_body::Frame;

use super::spool::{Piece, Spool};
use super::transit::{self, Bodies, Transit};
use super::{Payload, follower};
use crate::error::BodyError;
use crate::model::chunk::{BodyId, Chunks};

impl Bodies {
    /// A range of a stored body, or else all of it with its trailers.
    pub(crate) fn read(
        self: &Arc<Self>,
        chunks: &Chunks,
        trailers: Option<&HeaderMap>,
        range: Option<Range<u64>>,
    ) -> Payload {
        let length = Some(chunks.total()).filter(|_| trailers.is_none());
        Reader::start(self.open_whole(chunks, trailers), length, range)
    }

    /// The same for a body that is still arriving, on this node or on another.
    pub(crate) fn read_arriving(
        self: &Arc<Self>,
        id: BodyId,
        length: Option<u64>,
        range: Option<Range<u64>>,
    ) -> Payload {
        let (transit, is_new) = self.open(id, || Spool::new(length));
        let payload = Reader::start(Arc::clone(&transit), length, range);
        if is_new {
            transit::spawn(follower::follow(transit));
        }
        payload
    }
}

pub(super) struct Reader {
    transit: Arc<Transit>,
    number: u64,
    /// For the whole body it has no end, so that the reader comes to the trailers.
    wanted: Range<u64>,
}

impl Reader {
    pub(super) fn start(transit: Arc<Transit>, length: Option<u64>, range: Option<Range<u64>>) -> Payload {
        let length = range.as_ref().map_or(length, |range| Some(range.end - range.start));
        let wanted = range.unwrap_or(0..u64::MAX);
        let number = transit.spool.lock().add_reader(wanted.start);
        transit.was_read.notify_one();
        let frames = stream::unfold(Some(Self { transit, number, wanted }), |reader| async {
            let mut reader = reader?;
            let frame = reader.next().await?;
            let goes_on = frame.as_ref().is_ok_and(Frame::is_data) && !reader.wanted.is_empty();
            Some((frame, goes_on.then_some(reader)))
        });
        Payload::streamed(frames, length)
    }

    async fn next(&mut self) -> Option<Result<Frame<Bytes>, BodyError>> {
        let transit = &self.transit;
        let data = loop {
            let grew = pin!(transit.grew.notified());
            let piece = transit.spool.lock().read(self.wanted.clone());
            match piece {
                Piece::Data(data) => break data,
                Piece::Elsewhere { index, bytes } => match transit.chunk(index, self.wanted.end - 1).await {
                    Some(data) => break transit.spool.lock().read_from(&data, &bytes, self.wanted.clone()),
                    None => {
                        return Some(Err(BodyError::loss("a part of the body is missing from the store")));
                    }
                },
                Piece::Trailers(trailers) => return trailers.map(Frame::trailers).map(Ok),
                Piece::Cut(error) => {
                    return Some(Err(error.unwrap_or_else(|| BodyError::new("the fill was cut"))));
                }
                Piece::Lost => return Some(Err(BodyError::loss("the cache has lost a part of the body"))),
                Piece::NotYet => grew.await,
            }
        };
        self.wanted.start += data.len() as u64;
        transit.spool.lock().move_reader(self.number, Some(self.wanted.start));
        transit.was_read.notify_one();
        Some(Ok(Frame::data(data)))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.transit.spool.lock().move_reader(self.number, None);
        self.transit.was_read.notify_one();
    }
}
