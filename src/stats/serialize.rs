//! The serialized form of the figures: labels for enums, and plain numbers for times.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::RedisState;
use super::checks::Verdict;
use crate::model::reason::Reason;

pub(super) fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

pub(super) fn optional_seconds<S: Serializer>(
    time: &Option<Duration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(serializer)
}

pub(super) fn by_verdict<S: Serializer>(counts: &[(Verdict, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(counts.iter().copied())
}

pub(super) fn by_reason<S: Serializer>(counts: &[(Reason, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    let counts: BTreeMap<_, _> = counts.iter().map(|(reason, count)| (reason.as_str(), count)).collect();
    counts.serialize(serializer)
}

pub(super) fn by_millis<S: Serializer>(
    buckets: &[(Duration, u64)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(buckets.iter().map(|(bound, calls)| (bound.as_millis() as u64, calls)))
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Serialize for RedisState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
