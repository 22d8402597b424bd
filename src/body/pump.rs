//! Feeds a spool from the origin, and writes its chunks through to the store.
//!
//! While the body may become an entry, it is read at the origin's pace. Once it is *released* short of its
//! end, it serves only the readers that have begun, at the pace of the fastest. One that falls too far behind loses its
//! place, and holds up nobody.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Payload;
use super::audience::{self, Audience, Progress};
use super::chunk_store::CHUNKS_AT_ONCE;
use super::spool::{Demand, End, MOST_SLOTS, Spool};
use super::transit::Transit;
use super::write_through::WriteThrough;
use crate::error::BodyError;
use crate::model::chunk::{CHUNK_LEN, Chunk, Chunks};
use crate::model::response::StoredBody;
use crate::store::Keep;

/// Chunks that a body may hold when the budget is spent, so that it can always go on.
const MOST_UNRESERVED: usize = 2;

/// In a released body, how many bytes beyond `max_body` a reader may fall behind the fastest.
const LONGEST_LAG: u64 = 64 << 20;

/// Another node reports only now and then, so a released body stays this many chunks ahead of its fastest reader.
const READ_AHEAD: u32 = 64;

/// How long bytes wait to go to other nodes. It grows with each chunk, so that a slow body has few.
const FIRST_FLUSH: Duration = Duration::from_millis(10);
const FLUSH_GROWTH: Duration = Duration::from_millis(1);
const LONGEST_FLUSH: Duration = Duration::from_secs(1);

/// A waiter may have the head and not yet have begun to read. It gets this long.
const TIME_TO_BEGIN: Duration = Duration::from_secs(1);

/// A body that has ended with no follower stays this long, for one whose call is on its way.
const TIME_TO_CALL: Duration = Duration::from_millis(250);

pub(crate) struct Terms {
    pub(crate) length: Option<u64>,
    /// Past this many bytes it cannot become an entry.
    pub(crate) max_body: u64,
    /// Other nodes may follow it.
    pub(crate) is_announced: bool,
    /// A longer silence cuts it.
    pub(crate) patience: Duration,
}

pub(crate) enum Written {
    Whole {
        body: StoredBody,
        trailers: Option<HeaderMap>,
    },
    Cut,
    Stalled,
    /// It is over `max_body`, or neither the store nor the budget has room for it.
    Outgrown,
}

pub(super) struct Pump {
    transit: Arc<Transit>,
    origin: Payload,
    terms: Terms,
    /// The rest of a frame that did not fit in one chunk.
    unsplit: Bytes,
    trailers: Option<HeaderMap>,
    /// Until the fill has been told.
    report: Option<oneshot::Sender<Written>>,
    released: watch::Receiver<bool>,
    released_at: Option<Instant>,
    writes: WriteThrough,
    last_heard: Instant,
    last_flush: Option<Instant>,
    progress: watch::Sender<Progress>,
    audience: Audience,
}

impl Pump {
    pub(super) fn new(
        transit: Arc<Transit>,
        origin: Payload,
        terms: Terms,
        report: oneshot::Sender<Written>,
        released: watch::Receiver<bool>,
    ) -> Self {
        Self {
            origin,
            terms,
            unsplit: Bytes::new(),
            trailers: None,
            report: Some(report),
            released,
            released_at: None,
            writes: WriteThrough::new(transit.id, Arc::clone(&transit.bodies.chunks.store)),
            last_heard: Instant::now(),
            last_flush: None,
            progress: watch::Sender::default(),
            audience: Audience::default(),
            transit,
        }
    }

    pub(super) async fn run(mut self) {
        let (audience, mut news) = watch::channel(Audience::default());
        let attending = audience::attend(Arc::clone(&self.transit), self.progress.subscribe(), audience);
        let is_announced = self.terms.is_announced;
        tokio::select! {
            biased;
            () = attending, if is_announced => {}
            () = async { if let Some(end) = self.pump(&mut news).await { self.finish(end, &mut news).await } } => {}
        }
    }

    /// `None` if the body was released and has lost all its readers.
    async fn pump(&mut self, news: &mut watch::Receiver<Audience>) -> Option<End> {
        loop {
            // A body that is always ready would otherwise starve the timers.
            tokio::task::coop::consume_budget().await;
            self.hear(news);
            let has_room = self.make_room()?;
            if has_room && !self.unsplit.is_empty() {
                self.append();
                continue;
            }
            let (flush_at, may_stall) = (self.flush_at(), *self.released.borrow());
            let time_to_begin =
                self.released_at.map(|at| at + TIME_TO_BEGIN).filter(|end| Instant::now() < *end);
            tokio::select! {
                biased;
                stored = self.writes.next() => self.note_write(stored),
                changed = self.released.changed(), if self.released_at.is_none() => {
                    if changed.is_err() {
                        self.release();
                    }
                }
                frame = AssertUnwindSafe(self.origin.frame()).catch_unwind(), if has_room => {
                    self.last_heard = Instant::now();
                    if let Some(end) = self.take(frame.unwrap_or_else(|_| Some(Err(BodyError::new("the body panicked"))))) {
                        return Some(end);
                    }
                }
                () = sleep_until(flush_at.unwrap_or(self.last_heard)), if flush_at.is_some() => self.seal(),
                () = sleep_until(self.last_heard + self.terms.patience), if has_room && !may_stall => {
                    self.tell(Written::Stalled);
                    return Some(End::Cut(Some(BodyError::new("the origin did not finish the body in time"))));
                }
                () = self.transit.was_read.notified(), if self.released_at.is_some() => {}
                Ok(()) = news.changed() => {}
                () = sleep_until(time_to_begin.unwrap_or(self.last_heard)), if time_to_begin.is_some() => {}
            }
            // An origin that is not being read is not silent.
            if !has_room {
                self.last_heard = Instant::now();
            }
        }
    }

    fn hear(&mut self, news: &mut watch::Receiver<Audience>) {
        self.audience = *news.borrow_and_update();
        self.writes.has_followers = self.has_followers();
    }

    /// Returns the end, if the frame is that.
    fn take(&mut self, frame: Option<Result<Frame<Bytes>, BodyError>>) -> Option<End> {
        let total = self.transit.spool.lock().total();
        let wrong_length =
            || Some(End::Cut(Some(BodyError::new("the body is not as long as its Content-Length"))));
        match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data)))
                if self.terms.length.is_some_and(|length| total + data.len() as u64 > length) =>
            {
                return wrong_length();
            }
            Some(Ok(Ok(data))) => self.unsplit = data,
            Some(Ok(Err(frame))) => self.trailers = frame.into_trailers().ok(),
            Some(Err(error)) => return Some(End::Cut(Some(error))),
            None if self.terms.length.is_some_and(|length| total != length) => return wrong_length(),
            None => return Some(End::Whole { trailers: self.trailers.take() }),
        }
        if total + self.unsplit.len() as u64 > self.terms.max_body {
            self.tell(Written::Outgrown);
        }
        None
    }

    fn append(&mut self) {
        let is_full = self.transit.change(|spool| {
            let room = CHUNK_LEN - spool.tail.len();
            spool.tail.extend_from_slice(&self.unsplit.split_to(room.min(self.unsplit.len())));
            spool.tail.len() == CHUNK_LEN
        });
        if is_full {
            self.seal();
        }
    }

    /// Whether to take more from the origin now. `None` if nobody wants any more.
    fn make_room(&mut self) -> Option<bool> {
        let transit = Arc::clone(&self.transit);
        let mut spool = transit.spool.lock();
        let mut is_wanted = self.report.is_some();
        if self.released_at.is_some() {
            let elsewhere = self.audience.demand;
            let newcomers = self.may_gain_readers().then(Demand::default);
            let demand = [spool.demand(), elsewhere, newcomers].into_iter().flatten().reduce(Demand::and)?;
            is_wanted = spool.has_waiting_reader()
                || elsewhere.is_some_and(|it| spool.indexes().end < it.fastest.saturating_add(READ_AHEAD));
            let lag =
                if is_wanted && self.is_out_of_room(&spool) { 0 } else { LONGEST_LAG + self.terms.max_body };
            let oldest =
                spool.index_before(demand.fastest, lag).max(demand.fastest.saturating_sub(MOST_SLOTS));
            self.forget(&mut spool, demand.slowest.max(oldest));
        }
        if self.is_out_of_room(&spool) {
            self.tell(Written::Outgrown);
        }
        Some(is_wanted && unreserved(&spool) < MOST_UNRESERVED && self.writes.backlog() < CHUNKS_AT_ONCE)
    }

    /// The budget is spent, and the store is taking none of the chunks.
    fn is_out_of_room(&self, spool: &Spool) -> bool {
        self.writes.backlog() == 0 && unreserved(spool) >= MOST_UNRESERVED
    }

    fn may_gain_readers(&self) -> bool {
        self.terms.is_announced && self.released_at.is_none_or(|at| at.elapsed() < TIME_TO_BEGIN)
    }

    /// Drops the chunks of a released body before `needed`, here and in the store.
    fn forget(&mut self, spool: &mut Spool, needed: u32) {
        let passed: Range<u32> = spool.indexes().start..needed.min(spool.indexes().end);
        let is_in_store = spool.slots().take(passed.len()).any(|slot| slot.in_store);
        spool.drop_before(needed);
        self.writes.skip_to(needed);
        if is_in_store {
            let (id, bodies) = (self.transit.id, Arc::clone(&self.transit.bodies));
            tokio::spawn(async move { bodies.chunks.keep(&id, passed, Keep::Exactly(Duration::ZERO)).await });
        }
    }

    fn flush_at(&self) -> Option<Instant> {
        let spool = self.transit.spool.lock();
        let delay = (FIRST_FLUSH + FLUSH_GROWTH * spool.indexes().len() as u32).min(LONGEST_FLUSH);
        let is_due = self.has_followers() && !spool.tail.is_empty() && self.writes.backlog() < CHUNKS_AT_ONCE;
        is_due.then(|| self.last_flush.map_or_else(Instant::now, |last| last + delay))
    }

    fn has_followers(&self) -> bool {
        self.audience.was_called && self.may_have_followers()
    }

    fn may_have_followers(&self) -> bool {
        !self.writes.has_given_up() && (self.may_gain_readers() || self.audience.demand.is_some())
    }

    /// Makes a chunk of the tail.
    fn seal(&mut self) {
        let transit = Arc::clone(&self.transit);
        let (bodies, mut spool) = (&transit.bodies, transit.spool.lock());
        if spool.tail.is_empty() {
            return;
        }
        let (record, data) = Chunk::seal_data(&spool.tail);
        spool.tail.clear();
        let (index, reservation) =
            (spool.push(data.len() as u64, false), bodies.memory.reserve(data.len() as u64));
        let may_be_kept = self.report.is_some();
        if may_be_kept || self.may_have_followers() || (reservation.is_none() && spool.readers() > 1) {
            self.writes.push(index, record);
        }
        if may_be_kept {
            bodies.chunks.near.insert_chunk(&transit.id, index, data.clone());
        }
        if let Some(slot) = spool.slot(index) {
            (slot.data, slot.reservation) = (Some(data), reservation);
        }
        self.last_flush = Some(Instant::now());
    }

    /// A chunk that the store has taken gives way to those that it has not.
    fn note_write(&mut self, stored: Option<u32>) {
        self.progress.send_if_modified(|progress| {
            progress.written = self.writes.stored();
            self.writes.has_given_up()
        });
        if let Some(index) = stored
            && let Some(slot) = self.transit.spool.lock().slot(index)
        {
            (slot.in_store, slot.reservation) = (true, None);
            let data = slot.data.take();
            slot.hold(data, self.transit.bodies.memory.reserve_spare(slot.len()));
        }
    }

    fn tell(&mut self, written: Written) {
        if let Some(report) = self.report.take() {
            let _ = report.send(written);
        }
    }

    fn release(&mut self) {
        (self.report, self.released_at) = (None, Some(Instant::now()));
        self.progress.send_modify(|progress| progress.is_released = true);
    }

    async fn finish(&mut self, end: End, news: &mut watch::Receiver<Audience>) {
        self.hear(news);
        let trailers = match &end {
            End::Whole { trailers } => Some(trailers.clone()),
            End::Cut(_) | End::Lost => None,
        };
        let small = self.small_body();
        let last = trailers.clone().map_or(Chunk::Cut, |trailers| Chunk::End { trailers });
        let had_followers = self.has_followers();
        let is_whole = trailers.is_some();
        if had_followers && is_whole {
            self.end_for_followers(&last);
        } else if had_followers || (small.is_none() && is_whole && self.report.is_some()) {
            self.seal();
        }
        self.write_while(|writes| writes.backlog() > 0).await;

        let is_small = small.is_some();
        let lengths = self.transit.spool.lock().slots().map(|slot| slot.len() as u32).collect();
        let chunks = Chunks { body: self.transit.id, lengths };
        if is_small || !is_whole || self.report.is_none() {
            self.transit.bodies.chunks.forget(&chunks);
        }
        let body = small.map_or_else(|| StoredBody::Chunked(chunks.into()), StoredBody::Whole);
        self.tell(trailers.map_or(Written::Cut, |trailers| Written::Whole { body, trailers }));
        while self.released.changed().await.is_ok() {}
        self.transit.change(|spool| {
            spool.end = Some(end);
            spool.tail.shrink_to_fit();
        });
        if had_followers && !is_whole {
            // Their readers ask again at once, and would be given this very body while its fill had the lease.
            self.end_for_followers(&last);
        } else if !had_followers && self.may_have_followers() {
            let _ = timeout(TIME_TO_CALL, news.wait_for(|audience| audience.was_called)).await;
            self.hear(news);
            if self.has_followers() {
                self.end_for_followers(&last);
            }
        }
        // Waiters that have yet to wake can find it nowhere else.
        if !self.writes.is_working() {
            sleep(TIME_TO_BEGIN).await;
        }
        self.write_while(|writes| !writes.is_done()).await;
        // The task beside it must tell followers that no more will come, or they would wait out a lease.
        if self.writes.has_given_up() && self.audience.was_called {
            sleep(TIME_TO_CALL).await;
        }
    }

    fn end_for_followers(&mut self, last: &Chunk) {
        self.seal();
        let index = self.transit.spool.lock().indexes().end;
        self.writes.push(index, last.encode());
    }

    async fn write_while(&mut self, condition: fn(&WriteThrough) -> bool) {
        while condition(&self.writes) {
            let stored = self.writes.next().await;
            self.note_write(stored);
        }
    }

    /// The body, if it fits in its entry's own record.
    fn small_body(&self) -> Option<Bytes> {
        let spool = self.transit.spool.lock();
        let mut body =
            Vec::with_capacity(usize::try_from(spool.total()).ok().filter(|total| *total <= CHUNK_LEN)?);
        for slot in spool.slots() {
            body.extend_from_slice(slot.data.as_ref()?);
        }
        body.extend_from_slice(&spool.tail);
        Some(body.into())
    }
}

/// The chunks that are in memory though the budget has no room for them.
fn unreserved(spool: &Spool) -> usize {
    spool.slots().filter(|slot| slot.data.is_some() && slot.reservation.is_none()).count()
}
