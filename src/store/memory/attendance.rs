//! The reports on bodies that are being written.

use std::collections::HashMap;
use std::time::Duration;

use crate::model::chunk::BodyId;
use crate::store::Report;

/// Each list belongs to a body in transit.
#[derive(Default)]
pub(super) struct Attendance(HashMap<BodyId, List>);

#[derive(Default)]
struct List {
    reports: Vec<Report>,
    /// If more than this remains, the clock has been set back.
    length: Duration,
    until: Duration,
}

impl Attendance {
    pub(super) fn attend(
        &mut self,
        body: &BodyId,
        report: Report,
        keep_for: Option<Duration>,
        now: Duration,
    ) -> Vec<Report> {
        // Lists that have ended go before the map grows.
        if self.0.len() == self.0.capacity() {
            self.drop_expired(now);
        }
        if let Some(keep_for) = keep_for {
            let list = self.0.entry(*body).or_default();
            list.length = keep_for;
            list.until = now.saturating_add(keep_for);
        }
        let Some(list) = self.0.get_mut(body).filter(|list| list.until > now) else { return Vec::new() };
        list.until = list.until.min(now.saturating_add(list.length));
        list.reports.retain(|other| other.node != report.node);
        list.reports.push(report);
        list.reports.clone()
    }

    pub(super) fn drop_expired(&mut self, now: Duration) {
        self.0.retain(|_, list| list.until > now);
    }
}
