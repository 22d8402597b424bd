//! How the node that writes a body and the nodes that follow it know of each other.
//!
//! Each reports a chunk's index to the store again and again. The writer's reports keep the list alive, so
//! followers learn from its end that the writer has died.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::transit::Transit;
use crate::store::Report;

const WRITER: u64 = 0;

/// The writer's side.
#[derive(Default)]
pub(super) struct Followers {
    /// Each one's last report, and when it was first seen.
    heard: HashMap<u64, (Report, Instant)>,
}

impl Followers {
    /// Reports that the chunks before `written` are in the store. Returns the first that a living follower needs.
    pub(super) async fn poll(&mut self, transit: &Transit, written: u32) -> Option<u32> {
        let (bodies, own) = (&transit.bodies, Report { node: WRITER, index: written, beat: 0 });
        if let Ok(reports) = bodies.chunks.store.attend(&transit.id, own, Some(bodies.lease)).await {
            for report in reports.into_iter().filter(|report| report.node != WRITER) {
                if self.heard.get(&report.node).is_none_or(|(last, _)| *last != report) {
                    self.heard.insert(report.node, (report, Instant::now()));
                }
            }
        }
        let living = self
            .heard
            .values()
            .filter(|(report, at)| report.index != u32::MAX && at.elapsed() < bodies.lease);
        living.map(|(report, _)| report.index).min()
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
        let report = Report { node: fastrand::u64(1..), index: 0, beat: 0 };
        Self { report, writer_seen: Instant::now(), is_missing: false }
    }

    /// Returns how many chunks the writer says that it has stored, if it is heard of.
    pub(super) async fn report(&mut self, transit: &Transit, needed: u32) -> Option<u32> {
        (self.report.index, self.report.beat) = (needed, self.report.beat.wrapping_add(1));
        let reports = transit.bodies.chunks.store.attend(&transit.id, self.report, None).await;
        let written =
            reports.iter().flatten().find(|report| report.node == WRITER).map(|report| report.index);
        self.is_missing = written.is_none();
        if written.is_some() {
            self.writer_seen = Instant::now();
        }
        written
    }

    /// The list may be evicted, or not begun, so one report that misses it proves nothing.
    pub(super) fn has_lost_writer(&self, lease: Duration) -> bool {
        self.is_missing && self.writer_seen.elapsed() > lease / 2
    }

    pub(super) async fn leave(mut self, transit: &Transit) {
        self.report(transit, u32::MAX).await;
    }
}
