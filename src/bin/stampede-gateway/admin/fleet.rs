//! The sum of all nodes' reports.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tower_stampede::FleetReport;

use super::figures::PathFigures;
use super::findings::{self, Finding};
use super::roll::Line;

pub const MOST_PATHS: usize = 100;
const MOST_GONE: usize = 100;

/// A node, as its report describes it.
#[derive(Clone, Deserialize, Serialize)]
pub struct Node {
    node: String,
    #[serde(default)]
    id: String,
    #[serde(skip_deserializing)]
    is_self: bool,
    #[serde(skip_deserializing)]
    age_seconds: f64,
    #[serde(default)]
    uptime_seconds: f64,
    #[serde(default, skip_serializing)]
    paths: Vec<PathFigures>,
    #[serde(default, skip_serializing)]
    checked: Vec<Finding>,
    /// The rest of its `/stats`. They stay untyped, so that one rule sums them all.
    #[serde(flatten)]
    figures: Map<String, Value>,
}

impl Node {
    pub fn own(report: &[u8]) -> Option<Self> {
        Some(Self { is_self: true, ..serde_json::from_slice(report).ok()? })
    }

    /// A program that uses the library in the same namespace may report anything, and is left out.
    pub fn other(report: &FleetReport) -> Option<Self> {
        Some(Self { age_seconds: report.age.as_secs_f64(), ..serde_json::from_slice(&report.bytes).ok()? })
    }

    /// Two live nodes may have one name, so this one must also have been silent since the other began.
    fn has_restarted_as(&self, other: &Self) -> bool {
        self.node == other.node && self.age_seconds > other.age_seconds + other.uptime_seconds
    }
}

/// What `/fleet` gives.
#[derive(Serialize)]
pub struct Fleet {
    nodes: Vec<Node>,
    /// The nodes that have fallen silent in the last ten minutes, latest first.
    gone: Vec<Line>,
    total: Map<String, Value>,
    paths: Vec<PathFigures>,
    checked: Vec<Finding>,
    /// Why the other nodes' reports cannot be read.
    problem: Option<String>,
}

impl Fleet {
    pub fn of(reported: Vec<Node>, mut roll: Vec<Line>, problem: Option<String>) -> Self {
        let is_live = |node: &&Node| !reported.iter().any(|other| node.has_restarted_as(other));
        let mut nodes: Vec<_> = reported.iter().filter(is_live).cloned().collect();
        roll.retain(|line| nodes.iter().all(|node| node.id != line.id));
        roll.sort_by_key(|line| line.seconds_ago);
        roll.truncate(MOST_GONE);
        nodes.sort_by(|one, other| one.node.cmp(&other.node));
        let mut total = Map::new();
        let mut paths = Vec::new();
        let mut checked = Vec::new();
        for node in &mut nodes {
            add(&mut total, &node.figures);
            paths.append(&mut node.paths);
            checked.append(&mut node.checked);
        }
        Self {
            nodes,
            gone: roll,
            total,
            paths: costliest(paths),
            checked: findings::worst(checked, MOST_PATHS),
            problem,
        }
    }
}

/// Adds the numbers of `more` to those in the same places of `sums`. It leaves out texts and lists, and keeps the
/// greater of two maxima.
fn add(sums: &mut Map<String, Value>, more: &Map<String, Value>) {
    for (name, value) in more {
        if let Value::Object(inner) = value {
            if let Value::Object(sums) = sums.entry(name).or_insert_with(|| Map::new().into()) {
                add(sums, inner);
            }
        } else if let Some(number) = value.as_f64() {
            let sum = sums.entry(name).or_insert(0.into());
            let so_far = sum.as_f64().unwrap_or_default();
            *sum = match sum.as_u64().zip(value.as_u64()) {
                _ if name == "max_seconds" => so_far.max(number).into(),
                Some((counted, count)) => counted.saturating_add(count).into(),
                None => (so_far + number).into(),
            };
        }
    }
}

/// Each path has the sum of its calls, and the reason of the node that it cost most.
fn costliest(mut paths: Vec<PathFigures>) -> Vec<PathFigures> {
    paths.sort_by_key(|path| Reverse(path.origin_calls));
    let mut sums = BTreeMap::<_, PathFigures>::new();
    for path in paths {
        sums.entry((path.route.clone(), path.path.clone()))
            .and_modify(|sum| sum.origin_calls = sum.origin_calls.saturating_add(path.origin_calls))
            .or_insert(path);
    }
    let mut paths: Vec<_> = sums.into_values().collect();
    paths.sort_by_key(|path| Reverse(path.origin_calls));
    paths.truncate(MOST_PATHS);
    paths
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_restarted_node_counts_once_and_a_live_namesake_counts_too() {
        let requests = |age_seconds| {
            let node = |id: &str, uptime: u64| -> Node {
                let report =
                    json!({ "node": "web:80", "id": id, "uptime_seconds": uptime, "requests": uptime });
                serde_json::from_value(report).unwrap()
            };
            let nodes = vec![Node { age_seconds, ..node("old", 100) }, node("new", 2)];
            Fleet::of(nodes, Vec::new(), None).total["requests"].clone()
        };
        assert_eq!([requests(3.0), requests(1.0)], [2, 102]);
    }
}
