//! Feeds a spool from the store, while another node writes the body there.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::attendance::Attendance;
use super::chunk_store::LONGEST_HICCUP;
use super::spool::End;
use super::transit::Transit;
use crate::error::BodyError;
use crate::model::chunk::Chunk;

/// A body of unknown length may be endless, so only this many of its chunks go into the near cache.
const MOST_NEARBY: u32 = 32;

/// Any body that can still take a new reader has fewer chunks.
const MOST_SLOTS: u32 = 8192;

/// The writer may be waiting for this node, so it hears of every so many chunks that have been read.
const REPORT_EVERY: u32 = 16;

/// It reads at the writer's pace, so that it knows of every chunk that its slow readers will need kept.
pub(super) async fn follow(transit: Arc<Transit>) {
    let (bodies, mut attendance) = (&transit.bodies, Attendance::new());
    let push = bodies.signals.watch(transit.id.digest());
    let (mut next_report, mut reported, mut written) = (Instant::now(), 0, 0);
    let end = loop {
        let (index, needed) = {
            let mut spool = transit.spool.lock();
            let (index, needed) = (spool.indexes().end, spool.slowest().map(|offset| spool.index_of(offset)));
            spool.free_passed();
            spool.drop_before(needed.unwrap_or(0).min(index.saturating_sub(MOST_SLOTS)));
            (index, needed)
        };
        if needed.is_none() && transit.close_if(|| Arc::strong_count(&transit) == 1) {
            return attendance.leave(&transit).await;
        }
        // What was learnt before the read counts, since the writer may add a chunk and leave after it.
        let is_lost = index < written || attendance.has_lost_writer(bodies.lease);
        let asked = Instant::now();
        let read = bodies.chunks.read_within(LONGEST_HICCUP, &transit.id, index).await;
        attendance.excuse_writer(asked.elapsed());
        match read {
            Ok(Some(Chunk::Data(data))) => add(&transit, &data),
            Ok(Some(Chunk::End { trailers })) => break End::Whole { trailers },
            Ok(Some(Chunk::Cut)) => break End::Cut(None),
            Err(error) => break End::Cut(Some(BodyError::new(error))),
            Ok(None) if is_lost => {
                break End::Cut(Some(BodyError::new("the node that was filling it is lost")));
            }
            Ok(None) => tokio::select! {
                biased;
                _ = push.rung() => {}
                () = transit.was_read.notified(), if needed.is_some_and(|needed| needed < index) => {}
                () = sleep_until(next_report) => {}
            },
        }
        let needed = needed.unwrap_or(0);
        if Instant::now() >= next_report || needed >= reported + REPORT_EVERY {
            written = attendance.report(&transit, needed).await.unwrap_or(written);
            (next_report, reported) = (attendance.next_report(bodies.lease), needed);
        }
    };
    let is_whole = matches!(end, End::Whole { .. }) && transit.spool.lock().has_declared_length();
    transit.close_if(|| !is_whole);
    transit.change(|spool| {
        spool.end = Some(if is_whole || matches!(end, End::Cut(_)) { end } else { End::Cut(None) })
    });
}

fn add(transit: &Transit, data: &Bytes) {
    let (bodies, length) = (&transit.bodies, data.len() as u64);
    transit.change(|spool| {
        let index = spool.push(length, true);
        if spool.length.is_some() || index < MOST_NEARBY {
            bodies.chunks.near.insert_chunk(&transit.id, index, data.clone());
        }
        spool
            .slot(index)
            .into_iter()
            .for_each(|slot| slot.hold(Some(data.clone()), bodies.memory.reserve_spare(length)));
    });
}
