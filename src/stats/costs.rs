//! The paths that cost the origin most, in bounded memory (Metwally, Agrawal and El Abbadi's Space-Saving).

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::common::redact;
use crate::model::reason::Reason;

const SHARDS: usize = 64;
/// Few, since each call searches them all.
const PATHS_IN_SHARD: usize = 16;
const LONGEST_PATH: usize = 200;
const MOST_NAMES: usize = 6;
const LONGEST_NAME: usize = 64;

/// Counts are halved this often, so that the list shows the present.
const HALF_LIFE: Duration = Duration::from_secs(10 * 60);

const FAILURES: [&str; 2] = [Reason::OriginFailed.as_str(), Reason::Timeout.as_str()];

/// A path that has cost the origin many calls. [`Cache::costliest_paths`](crate::Cache::costliest_paths) lists them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CostlyPath {
    /// Up to 200 bytes of it, with no query. For a function it is the name of its cache.
    pub path: String,
    /// The name of its route.
    pub route: String,
    /// At least this many. The count is halved every ten minutes.
    pub origin_calls: u64,
    /// Its commonest cause: the label of a [`Reason`](crate::Reason) or, for responses that were stored, `uri-miss`, `query`,
    /// `partition`, `vary-miss`, `stale`, `purged` or `request`. A failure is the cause only until a call has succeeded.
    pub reason: &'static str,
    /// The calls that had that cause.
    pub reason_calls: u64,
    /// How long ago the last of those was, in whole seconds.
    pub seconds_ago: u64,
    /// The names of the cookies or headers behind that cause, if it has any. A cookie is `cookie:NAME`, and a request
    /// extension is `extension:TYPE`.
    pub culprits: Vec<String>,
}

pub(crate) struct Costs {
    hasher: foldhash::fast::RandomState,
    shards: [Mutex<Shard>; SHARDS],
}

impl Default for Costs {
    fn default() -> Self {
        Self { hasher: Default::default(), shards: std::array::from_fn(|_| Mutex::default()) }
    }
}

#[derive(Default)]
struct Shard {
    /// One for each tally, apart from it so that a search reads little.
    index: Vec<Rank>,
    tallies: Vec<Tally>,
    halved_at: Option<Instant>,
}

struct Rank {
    hash: u64,
    /// It includes that of the path that it displaced.
    weight: u64,
    /// A path that displaces another gets its tally at its second call. Most have no second, and so cost little.
    has_tally: bool,
}

#[derive(Default)]
struct Tally {
    path: String,
    route: Option<Arc<str>>,
    causes: SmallVec<[Cause; 2]>,
    /// Its latest call failed.
    is_failing: bool,
}

struct Cause {
    label: &'static str,
    calls: u64,
    last_at: Instant,
    /// Of the cookies or headers behind it.
    names: Vec<String>,
}

impl Costs {
    /// `names` is asked only now and then, and never under a lock.
    pub(crate) fn count(
        &self,
        route: &Arc<str>,
        path: &str,
        label: &'static str,
        names: impl FnOnce() -> Vec<String>,
    ) {
        let path = shown_path(path);
        let hash = self.hasher.hash_one((path, Arc::as_ptr(route).cast::<u8>()));
        let Some(shard) = self.shards.get(hash as usize % SHARDS) else { return };
        let Some(calls) = shard.lock().count(hash, route, path, label) else { return };
        if calls.is_power_of_two() || calls % 64 == 0 {
            let names: Vec<_> = names()
                .iter()
                .take(MOST_NAMES)
                .map(|name| shortened(name, LONGEST_NAME).to_owned())
                .collect();
            if !names.is_empty()
                && let Some(cause) = shard.lock().cause(hash, label)
            {
                cause.names = names;
            }
        }
    }

    pub(crate) fn costliest(&self) -> Vec<CostlyPath> {
        let mut paths = Vec::new();
        for shard in &self.shards {
            let mut shard = shard.lock();
            shard.age(Instant::now());
            let tallies = shard.index.iter().zip(&shard.tallies).filter(|(rank, _)| rank.has_tally);
            paths.extend(tallies.filter_map(|(_, tally)| tally.report()));
        }
        paths.sort_by(|one, other| {
            other.origin_calls.cmp(&one.origin_calls).then_with(|| one.path.cmp(&other.path))
        });
        paths
    }
}

impl Shard {
    /// Returns the calls for this path and cause, if it has a tally.
    fn count(&mut self, hash: u64, route: &Arc<str>, path: &str, label: &'static str) -> Option<u64> {
        let place = self.place_of(hash).or_else(|| self.admit(hash))?;
        let now = Instant::now();
        self.age(now);
        let (rank, tally) = self.index.get_mut(place).zip(self.tallies.get_mut(place))?;
        if !std::mem::replace(&mut rank.has_tally, true) {
            path.clone_into(&mut tally.path);
            tally.causes.clear();
            tally.route = Some(Arc::clone(route));
        }
        rank.weight += 1;
        tally.is_failing = FAILURES.contains(&label);
        if let Some(cause) = tally.causes.iter_mut().find(|cause| cause.label == label) {
            cause.calls += 1;
            cause.last_at = now;
            return Some(cause.calls);
        }
        tally.causes.push(Cause { label, calls: 1, last_at: now, names: Vec::new() });
        Some(1)
    }

    fn place_of(&self, hash: u64) -> Option<usize> {
        self.index.iter().position(|rank| rank.hash == hash)
    }

    fn cause(&mut self, hash: u64, label: &str) -> Option<&mut Cause> {
        let place = self.place_of(hash)?;
        self.tallies.get_mut(place)?.causes.iter_mut().find(|cause| cause.label == label)
    }

    /// Returns the path's place if there was a free one.
    fn admit(&mut self, hash: u64) -> Option<usize> {
        if self.index.len() < PATHS_IN_SHARD {
            self.index.push(Rank { hash, weight: 0, has_tally: false });
            self.tallies.push(Tally::default());
            return Some(self.index.len() - 1);
        }
        let lightest = self.index.iter_mut().min_by_key(|rank| rank.weight)?;
        *lightest = Rank { hash, weight: lightest.weight + 1, has_tally: false };
        None
    }

    fn age(&mut self, now: Instant) {
        let halvings = now.duration_since(*self.halved_at.get_or_insert(now)).as_secs() / HALF_LIFE.as_secs();
        if halvings > 0 {
            let weights = self.index.iter_mut().map(|rank| &mut rank.weight);
            let calls =
                self.tallies.iter_mut().flat_map(|tally| &mut tally.causes).map(|cause| &mut cause.calls);
            for count in weights.chain(calls) {
                *count >>= halvings.min(63);
            }
            self.halved_at = Some(now);
        }
    }
}

impl Tally {
    fn report(&self) -> Option<CostlyPath> {
        let present = self.causes.iter().filter(|cause| self.is_failing || !FAILURES.contains(&cause.label));
        let main = present.max_by_key(|cause| cause.calls).filter(|cause| cause.calls > 0)?;
        Some(CostlyPath {
            path: self.path.clone(),
            route: self.route.as_deref()?.into(),
            origin_calls: self.causes.iter().map(|cause| cause.calls).sum(),
            reason: main.label,
            reason_calls: main.calls,
            seconds_ago: main.last_at.elapsed().as_secs(),
            culprits: main.names.clone(),
        })
    }
}

/// As much of a path as a report may hold.
pub(crate) fn shown_path(path: &str) -> &str {
    shortened(redact::path(path), LONGEST_PATH)
}

fn shortened(text: &str, most_bytes: usize) -> &str {
    (0..=most_bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_the_reason_only_until_a_call_succeeds() {
        let costs = Costs::default();
        let route = Arc::from("default");
        let seen = || {
            let path = costs.costliest().remove(0);
            (path.origin_calls, path.reason, path.reason_calls, path.seconds_ago)
        };
        for _ in 0..5 {
            costs.count(&route, "/", "origin-failed", Vec::new);
        }
        tokio::time::advance(Duration::from_secs(90)).await;
        assert_eq!(seen(), (5, "origin-failed", 5, 90));
        costs.count(&route, "/", "uri-miss", Vec::new);
        assert_eq!(seen(), (6, "uri-miss", 1, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_costly_path_outlives_a_crawler_and_then_fades() {
        let costs = Costs::default();
        let route = Arc::from("default");
        for number in 0..50_000 {
            costs.count(&route, &format!("/{}/{number}", "é".repeat(number % 150)), "uri-miss", Vec::new);
            if number % 100 == 0 {
                costs.count(&route, "/blog;jsessionid=secret", "set-cookie", || vec!["cookie:id".into()]);
            }
        }
        let paths = costs.costliest();
        assert!(
            paths.len() <= SHARDS * PATHS_IN_SHARD && paths.iter().all(|it| it.path.len() <= LONGEST_PATH)
        );
        let blog = paths.iter().find(|it| it.path == "/blog").unwrap();
        assert_eq!(
            (blog.origin_calls, blog.reason, &*blog.culprits),
            (500, "set-cookie", &["cookie:id".to_owned()][..])
        );

        for _ in 0..10 {
            costs.count(&route, "/late", "no-store", Vec::new);
        }
        let late = costs.costliest().into_iter().find(|it| it.path == "/late").unwrap();
        assert_eq!(late.origin_calls, 9, "the first call only takes a place");

        tokio::time::advance(20 * HALF_LIFE).await;
        assert_eq!(costs.costliest(), []);
    }
}
