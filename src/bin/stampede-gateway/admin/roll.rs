//! Which nodes have been in the fleet lately, so that one that is lost leaves a trace.

use serde::{Deserialize, Serialize};
use tower_stampede::FleetReport;

/// A node signs this often, in seconds.
pub const SIGNING_TICKS: u64 = 10;

/// A node's line in the roll.
#[derive(Clone, Deserialize, Serialize)]
pub struct Line {
    pub node: String,
    pub id: String,
    /// It was told to stop, and said so.
    pub stopped: bool,
    /// Since it last signed.
    #[serde(default)]
    pub seconds_ago: u64,
}

impl Line {
    pub fn read(report: &FleetReport) -> Option<Self> {
        Some(Self { seconds_ago: report.age.as_secs(), ..serde_json::from_slice(&report.bytes).ok()? })
    }
}
