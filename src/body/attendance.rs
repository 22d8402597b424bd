//! How the node that writes a body and the nodes that follow it know of each other.
//!
//! Each reports a chunk's index to the store again and again. The writer's reports keep the list alive, so
//! followers learn from its end that the writer has died. Most bodies have no follower, so the writer begins only when
//! one calls it by a push, or after a third of a lease in case that push is lost.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::chunk_store::{GRACE, RETRY_PAUSE};
use super::spool::Demand;
use super::transit::{Bodies, Transit};
use super::write_through::GIVEN_UP;
use crate::model::chunk::BodyId;
use crate::store::{Keep, Report};

const WRITER: u64 = 0;

/// In place of a follower's index: it needs nothing.
const LEFT: u32 = u32::MAX;

impl Bodies {
    /// Whether a body that began on another node `age` ago can still be read from its start.
    pub(crate) async fn can_follow(&self, body: &BodyId, age: Duration) -> bool {
        let onlooker = Report { node: u64::MAX, index: LEFT, lead: LEFT, beat: 0 };
        let Ok(reports) = self.chunks.store.attend(body, onlooker, None).await else { return false };
        match reports.iter().find(|report| report.node == WRITER).map(|report| report.index) {
            None => age < self.lease / 2,
            Some(GIVEN_UP) => false,
            Some(stored) => self.chunks.keep(body, 0..stored, Keep::AtLeast(GRACE)).await,
        }
    }
}

/// The writer's side.
#[derive(Default)]
pub(super) struct Followers {
    /// Each one's last report, and when it was first seen.
    heard: HashMap<u64, (Report, Instant)>,
}

impl Followers {
    /// Reports that the chunks before `written` are in the store. Returns where the living followers' readers are.
    pub(super) async fn poll(&mut self, transit: &Transit, written: u32) -> Option<Demand> {
        let (bodies, own) =
            (&transit.bodies, Report { node: WRITER, index: written, lead: written, beat: 0 });
        if let Ok(reports) = bodies.chunks.store.attend(&transit.id, own, Some(bodies.lease)).await {
            for report in reports.into_iter().filter(|report| report.node != WRITER) {
                if self.heard.get(&report.node).is_none_or(|(last, _)| *last != report) {
                    self.heard.insert(report.node, (report, Instant::now()));
                }
            }
        }
        let living =
            self.heard.values().filter(|(report, at)| report.index != LEFT && at.elapsed() < bodies.lease);
        living.map(|(report, _)| Demand { slowest: report.index, fastest: report.lead }).reduce(Demand::and)
    }
}

/// A follower's side.
pub(super) struct Attendance {
    report: Report,
    writer_seen: Instant,
    is_missing: bool,
}

impl Attendance {
    pub(super) fn new() -> Self {
        let report = Report { node: fastrand::u64(1..), index: 0, lead: 0, beat: 0 };
        Self { report, writer_seen: Instant::now(), is_missing: true }
    }

    /// Returns how many chunks the writer says that it has stored, if it is heard of.
    pub(super) async fn report(&mut self, transit: &Transit, demand: Demand) -> Option<u32> {
        let beat = self.report.beat.wrapping_add(1);
        self.report = Report { index: demand.slowest, lead: demand.fastest, beat, ..self.report };
        let store = &transit.bodies.chunks.store;
        let (reports, ()) = tokio::join!(biased; store.attend(&transit.id, self.report, None), async {
            if self.is_missing && demand.slowest != LEFT {
                store.call_writer(&transit.id).await;
            }
        });
        let written =
            reports.iter().flatten().find(|report| report.node == WRITER).map(|report| report.index);
        self.is_missing = written.is_none();
        if written.is_some() {
            self.writer_seen = Instant::now();
        }
        written
    }

    /// A writer that is missing from the list may not have heard the call yet.
    pub(super) fn next_report(&self, lease: Duration) -> Instant {
        Instant::now() + if self.is_missing { RETRY_PAUSE.min(lease / 3) } else { lease / 3 }
    }

    /// While the store was slow or away, the writer could not be heard.
    pub(super) fn excuse_writer(&mut self, delay: Duration) {
        if delay >= RETRY_PAUSE {
            self.writer_seen = Instant::now();
        }
    }

    /// The list may be evicted, or not begun, so one report that misses it proves nothing.
    pub(super) fn has_lost_writer(&self, lease: Duration) -> bool {
        self.is_missing && self.writer_seen.elapsed() > lease / 2
    }

    pub(super) async fn leave(mut self, transit: &Transit) {
        self.report(transit, Demand { slowest: LEFT, fastest: LEFT }).await;
    }
}
