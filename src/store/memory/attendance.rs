//! The reports on bodies that are being written.

use std::collections::HashMap;
use std::time::Duration;

use crate::model::chunk::BodyId;
use crate::store::Report;

/// Each list belongs to a body in transit.
#[derive(Default)]
pub(super) struct Attendance(HashMap<BodyId, (Vec<Report>, Duration)>);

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
            self.0.retain(|_, (_, until)| *until > now);
        }
        if let Some(keep_for) = keep_for {
            self.0.entry(*body).or_default().1 = now.saturating_add(keep_for);
        }
        let Some((reports, _)) = self.0.get_mut(body).filter(|(_, until)| *until > now) else {
            return Vec::new();
        };
        reports.retain(|other| other.node != report.node);
        reports.push(report);
        reports.clone()
    }
}
