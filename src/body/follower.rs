//! Feeds a spool from the store, while another node writes the body there.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::attendance::Attendance;
use super::chunk_store::LONGEST_HICCUP;
use super::spool::{Demand, End, MOST_SLOTS};
use super::transit::Transit;
use crate::model::chunk::Chunk;

/// A body of unknown length may be endless, so only this many of its chunks go into the near cache.
const MOST_NEARBY: u32 = 32;

/// The writer may be waiting for this node, so it hears of every so many chunks that have been read.
const REPORT_EVERY: u32 = 16;

/// It reads at the writer's pace, so that it knows of every chunk that its slow readers will need kept.
pub(super) async fn follow(transit: Arc<Transit>) {
    let (bodies, mut attendance) = (&transit.bodies, Attendance::new());
    let push = bodies.signals.watch(transit.id.digest());
    let mut next_report = Instant::now();
    let mut reported = Demand::default();
    let mut written = 0;
    let end = loop {
        let (index, demand) = {
            let mut spool = transit.spool.lock();
            let (index, demand) = (spool.indexes().end, spool.demand());
            spool.free_passed();
            spool.drop_before(index.saturating_sub(MOST_SLOTS));
            (index, demand)
        };
        if demand.is_none() && transit.close_if(|| Arc::strong_count(&transit) == 1) {
            return attendance.leave(&transit).await;
        }
        let demand = demand.unwrap_or_default();
        let has_moved = demand.slowest < reported.slowest
            || demand.slowest >= reported.slowest + REPORT_EVERY
            || demand.fastest >= reported.fastest + REPORT_EVERY;
        if has_moved || Instant::now() >= next_report {
            written = attendance.report(&transit, demand).await.unwrap_or(written);
            next_report = attendance.next_report(bodies.lease);
            reported = demand;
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
            Err(_) => break End::Lost,
            Ok(None) if is_lost => break End::Lost,
            Ok(None) => tokio::select! {
                biased;
                _ = push.rung() => {}
                () = transit.was_read.notified(), if demand.slowest < index => {}
                () = sleep_until(next_report) => {}
            },
        }
    };
    let is_whole = matches!(end, End::Whole { .. }) && transit.spool.lock().has_declared_length();
    transit.close_if(|| !is_whole);
    transit.change(|spool| {
        spool.end = Some(if is_whole || matches!(end, End::Cut(_)) { end } else { End::Lost })
    });
}

fn add(transit: &Transit, data: &Bytes) {
    let (bodies, length) = (&transit.bodies, data.len() as u64);
    transit.change(|spool| {
        let index = spool.push(length, true);
        if spool.length.is_some() || index < MOST_NEARBY {
            bodies.chunks.near.insert_chunk(&transit.id, index, data.clone());
        }
        if let Some(slot) = spool.slot(index) {
            slot.hold(Some(data.clone()), bodies.memory.reserve_spare(length));
        }
    });
}
