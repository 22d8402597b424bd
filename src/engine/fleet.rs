//! Nodes tell each other of themselves through the store.
//!
//! Reports lie together by period and expire together, so a node that has died needs no clean-up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::node::Node;
use crate::common::limits::LARGEST_REPORT;
use crate::error::StoreError;
use crate::model::time::{Timestamp, micros};
use crate::store::{Board, StoreResult};

/// How long a report counts. Two such periods hold every report that still does.
#[derive(Clone, Copy)]
struct Period(Duration);

impl Period {
    const BRIEF: Self = Self(Duration::from_secs(5));

    /// For a line that outlives its node. Its periods have far smaller numbers, so the two kinds never share one.
    #[cfg(feature = "gateway")]
    const LASTING: Self = Self(Duration::from_secs(10 * 60));

    fn number_at(self, now: Timestamp) -> u64 {
        now.0 / micros(self.0)
    }
}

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
        self.put_report(report, Period::BRIEF).await
    }

    pub(crate) async fn reports_of_others(self: &Arc<Self>) -> StoreResult<Vec<FleetReport>> {
        self.read_reports(Period::BRIEF).await
    }

    #[cfg(feature = "gateway")]
    pub(crate) async fn sign_roll(self: &Arc<Self>, line: &[u8]) -> StoreResult<()> {
        self.put_report(line, Period::LASTING).await
    }

    #[cfg(feature = "gateway")]
    pub(crate) async fn read_roll(self: &Arc<Self>) -> StoreResult<Vec<FleetReport>> {
        self.read_reports(Period::LASTING).await
    }

    async fn put_report(self: &Arc<Self>, report: &[u8], period: Period) -> StoreResult<()> {
        if report.len() > LARGEST_REPORT {
            return Err(StoreError::new(format!("a report has {LARGEST_REPORT} bytes at most")));
        }
        self.start();
        let now = self.clock.now();
        self.store
            .put_report(
                Board::Period(period.number_at(now)),
                self.id,
                [&now.0.to_be_bytes(), report].concat().into(),
                period.0,
            )
            .await
    }

    async fn read_reports(self: &Arc<Self>, period: Period) -> StoreResult<Vec<FleetReport>> {
        self.start();
        let number = period.number_at(self.clock.now());
        let (earlier, later) = tokio::try_join!(
            self.store.reports(Board::Period(number.saturating_sub(1))),
            self.store.reports(Board::Period(number))
        )?;
        let latest: BTreeMap<_, _> =
            earlier.into_iter().chain(later).filter(|(node, _)| *node != self.id).collect();
        let dated = |mut bytes: Bytes| {
            Some(FleetReport { age: self.clock.now().since(Timestamp(bytes.try_get_u64().ok()?)), bytes })
        };
        Ok(latest.into_values().filter_map(dated).filter(|report| report.age <= period.0).collect())
    }
}
