//! The verdicts of checks, in the shape of the status page and of a report to the fleet.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tower_stampede::CheckedPath;

#[derive(Clone, Deserialize, Serialize)]
pub struct Finding {
    route: String,
    path: String,
    verdict: String,
    checks: u64,
    age_seconds: Option<f64>,
    headers: Vec<String>,
    seconds_ago: u64,
}

impl Finding {
    pub fn of(path: CheckedPath) -> Self {
        Self {
            route: path.route,
            path: path.path,
            verdict: path.verdict.as_str().into(),
            checks: path.checks,
            age_seconds: path.age.map(|age| age.as_secs_f64()),
            headers: path.headers,
            seconds_ago: path.ago.as_secs(),
        }
    }

    fn gravity(&self) -> Option<usize> {
        ["volatile", "stale", "personal"].iter().position(|verdict| *verdict == self.verdict)
    }
}

/// Each path has the worst verdict that any node has for it.
pub fn worst(mut findings: Vec<Finding>, most: usize) -> Vec<Finding> {
    findings.sort_by_key(|finding| (Reverse(finding.gravity()), finding.seconds_ago));
    let mut by_path = BTreeMap::<_, Finding>::new();
    for finding in findings {
        let add = |worst: &mut Finding| {
            // Every node lists a personal path, whichever of them found it.
            if worst.verdict == finding.verdict && worst.verdict != "personal" {
                worst.checks = worst.checks.saturating_add(finding.checks);
            }
        };
        by_path.entry((finding.route.clone(), finding.path.clone())).and_modify(add).or_insert(finding);
    }
    let mut findings: Vec<_> = by_path.into_values().collect();
    findings.sort_by_key(|finding| (Reverse(finding.gravity()), Reverse(finding.checks)));
    findings.truncate(most);
    findings
}
