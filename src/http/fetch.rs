//! A fill's response, and the reading of its body.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::HeaderMap;
use http::response::Parts;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::Instrument;

use super::origin::Reply;
use crate::body::{Payload, Terms, Writer, Written};
use crate::engine::{FetchStart, Held, Node};
use crate::model::chunk::BodyId;
use crate::model::entry::Entry;
use crate::model::reason::Reason;
use crate::model::response::{StoredBody, StoredResponse};
use crate::purge::inherit::Inherited;

/// A body with neither a length nor a stated lifetime is a live feed if it takes longer than this.
pub(crate) const FEED_AFTER: Duration = Duration::from_secs(5);

/// How often a fill that others are reading looks for a purge of its entry.
const PURGE_CHECK: Duration = Duration::from_millis(50);

/// A response from the origin, as far as it has been read.
pub(crate) struct Fetch {
    pub(crate) head: Parts,
    pub(crate) received: Received,
    /// From its first byte, for the leader's client if it is not [`Received::Whole`].
    pub(super) body: Payload,
    pub(super) length: Option<u64>,
    pub(super) start: FetchStart,
    pub(super) inherited: Inherited,
    /// It is the stale response, which a 304 has renewed.
    pub(super) was_confirmed: bool,
    writer: Option<Writer>,
}

pub(crate) enum Received {
    /// There is more to come.
    Start,
    Whole {
        body: StoredBody,
        trailers: Option<HeaderMap>,
    },
    Cut,
    TimedOut,
    /// It goes on for the readers that have begun, and takes no new ones.
    Released,
}

impl Fetch {
    pub(crate) fn new(reply: Reply) -> Self {
        let length = reply.length();
        let Reply { head, body, start, inherited } = reply;
        Self {
            head,
            received: Received::Start,
            body,
            length,
            start,
            inherited,
            was_confirmed: false,
            writer: None,
        }
    }

    /// For a head whose body is not the origin's to send.
    pub(super) fn with_body(reply: Reply, body: StoredBody, trailers: Option<HeaderMap>) -> Self {
        Self {
            length: body.length(),
            received: Received::Whole { body, trailers },
            body: Payload::empty(),
            ..Self::new(reply)
        }
    }

    /// Reads into memory until the end, `until`, more than `limit` bytes or `is_enough`. Returns how many came.
    pub(crate) async fn read_in_memory(
        &mut self,
        limit: usize,
        until: Instant,
        is_enough: fn(&[u8]) -> bool,
    ) -> usize {
        let mut data = Vec::with_capacity(self.length.unwrap_or(0).min(limit as u64) as usize);
        let (mut trailers, mut overflow) = (None, Bytes::new());
        let mut rest = std::mem::replace(&mut self.body, Payload::empty());
        while overflow.is_empty() && !is_enough(&data) {
            // A body that is always ready would otherwise starve the lease's renewal and the timers.
            tokio::task::coop::consume_budget().await;
            let cut = match timeout_at(until, AssertUnwindSafe(rest.frame()).catch_unwind()).await {
                Ok(Ok(Some(Ok(frame)))) => {
                    match frame.into_data() {
                        Ok(chunk) if data.len() + chunk.len() > limit => overflow = chunk,
                        Ok(chunk) => data.extend_from_slice(&chunk),
                        Err(frame) => trailers = frame.into_trailers().ok(),
                    }
                    // Nothing can follow trailers. A body that knows its end need not be asked for it.
                    if trailers.is_some() || rest.is_end_stream() {
                        rest = Payload::empty();
                    }
                    continue;
                }
                Ok(Ok(None)) if self.length.is_none_or(|length| length == data.len() as u64) => {
                    let read = data.len();
                    self.received =
                        Received::Whole { body: StoredBody::Whole(data.into_boxed_slice().into()), trailers };
                    return read;
                }
                Ok(Ok(None)) => Payload::cut("the body is not as long as its Content-Length"),
                Ok(Ok(Some(Err(error)))) => Payload::Cut(Some(error)),
                Ok(Err(_panic)) => Payload::cut("the body panicked"),
                Err(_) => break,
            };
            // With all its declared bytes, a cut body could pass for a whole one.
            data.truncate(self.length.map_or(usize::MAX, |length| length.saturating_sub(1) as usize));
            (self.received, rest) = (Received::Cut, cut);
            break;
        }
        let read = data.len() + overflow.len();
        self.body = Payload::resumed([data.into(), overflow], rest, self.length);
        read
    }

    /// From here on, a task of its own reads the body into chunks.
    pub(super) fn start_writing(&mut self, node: &Node, id: BodyId, terms: Terms) {
        let (writer, pump) =
            node.bodies.write(id, std::mem::replace(&mut self.body, Payload::empty()), terms);
        self.body = writer.reader();
        self.writer = Some(writer);
        tokio::spawn(Held::now(None).during(pump).in_current_span());
    }

    /// Waits for the end of the body. The error says why it cannot be shared after all.
    ///
    /// `announced` is the entry that waiters have been given. A purge of it frees the key for a new fill.
    pub(super) async fn finish_writing(
        &mut self,
        node: &Node,
        announced: Option<Arc<Entry<StoredResponse>>>,
        feed_at: Option<Instant>,
        deadline: Instant,
    ) -> Result<(), Reason> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let purged = async {
            let Some(head) = &announced else { return pending().await };
            while node.log.mirror.judge(head, node.clock.now()).can_be_revalidated() {
                sleep(PURGE_CHECK).await;
            }
        };
        let received = tokio::select! {
            biased;
            written = writer.written() => match written {
                Written::Whole { body, trailers } => Ok(Received::Whole { body, trailers }),
                Written::Cut => Ok(Received::Cut),
                Written::Stalled => Ok(Received::TimedOut),
                Written::Outgrown => Err(Reason::TooLarge),
            },
            () = purged => Ok(Received::Released),
            () = sleep_until(deadline) => Ok(if announced.is_some() { Received::Released } else { Received::TimedOut }),
            () = sleep_until(feed_at.unwrap_or(deadline)) => Err(Reason::Stream),
        };
        self.received = received.inspect_err(|_| writer.allow_silence())?;
        Ok(())
    }
}
