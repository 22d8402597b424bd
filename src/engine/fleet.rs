//! Nodes tell each other of themselves through the store.
//!
//! Reports lie together by period and expire together, so a node that has died needs no clean-up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::node::Node;
use crate::error::StoreError;
use crate::model::time::{Timestamp, micros};
use crate::store::StoreResult;

/// Two periods hold every report that still counts.
const PERIOD: Duration = Duration::from_secs(5);
const LARGEST_REPORT: usize = 64 << 10;

/// What another node last [reported](crate::Cache::report_to_fleet).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FleetReport {
    /// At most 5 s.
    pub age: Duration,
    /// As that node gave them.
    pub bytes: Bytes,
}

impl Node {
    pub(crate) async fn report(self: &Arc<Self>, report: &[u8]) -> StoreResult<()> {
        if report.len() > LARGEST_REPORT {
            return Err(StoreError::new(format!("a report has {LARGEST_REPORT} bytes at most")));
        }
        self.start();
        let now = self.clock.now();
        self.store
            .put_report(period_of(now), self.id, [&now.0.to_be_bytes(), report].concat().into(), PERIOD)
            .await
    }

    pub(crate) async fn reports_of_others(self: &Arc<Self>) -> StoreResult<Vec<FleetReport>> {
        self.start();
        let period = period_of(self.clock.now());
        let (earlier, later) =
            tokio::try_join!(self.store.reports(period.saturating_sub(1)), self.store.reports(period))?;
        let latest: BTreeMap<_, _> =
            earlier.into_iter().chain(later).filter(|(node, _)| *node != self.id).collect();
        let dated = |mut bytes: Bytes| {
            Some(FleetReport { age: self.clock.now().since(Timestamp(bytes.try_get_u64().ok()?)), bytes })
        };
        Ok(latest.into_values().filter_map(dated).filter(|report| report.age <= PERIOD).collect())
    }
}

fn period_of(now: Timestamp) -> u64 {
    now.0 / micros(PERIOD)
}
