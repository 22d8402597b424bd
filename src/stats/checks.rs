//! What checks have found of each path, in bounded memory.

use std::cmp::Reverse;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::RouteStats;
use super::costs::shown_path;

/// The most rows in each list of a report, and the most findings that are remembered.
const MOST_LISTED: usize = 1024;

/// Paths that are remembered as checked. One that has been forgotten counts as new.
const MOST_SEEN: usize = 16_384;

/// What a check found. Each is worse than the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// The origin said what the cache had.
    Same,
    /// The body keeps changing, as with a nonce or a clock, so only its status can be compared.
    Volatile,
    /// The origin's answer changed, and nothing purged the entry.
    Stale,
    /// Each caller gets an answer of their own, which no rule for sharing could see.
    Personal,
}

impl Verdict {
    pub(crate) const ALL: [Self; 4] = [Self::Same, Self::Volatile, Self::Stale, Self::Personal];

    /// A short, stable label, such as `stale`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Same => "same",
            Self::Volatile => "volatile",
            Self::Stale => "stale",
            Self::Personal => "personal",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// What one process's checks have found. [`Cache::checks`](crate::Cache::checks) makes it.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Checks {
    /// Requests in shadow mode.
    pub requests: u64,
    /// Those of them that the cache would have answered without a call of their own.
    pub would_hit: u64,
    /// The same for each route that has had a request in shadow mode.
    pub routes: Vec<ShadowedRoute>,
    /// Paths that the cache has shared, or would have. Each has its worst verdict, and the worst come first. Those
    /// that any node has found personal are all here, and up to 1,024 others.
    pub paths: Vec<CheckedPath>,
    /// Up to 1,024 paths in shadow mode whose requests would have missed, with their latest verdicts. None of these is a
    /// fault: `Same` says that all those callers got one answer, and `Personal` that they were rightly kept apart.
    pub unshared: Vec<CheckedPath>,
}

/// One route's part of [`Checks`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ShadowedRoute {
    /// Its name.
    pub route: String,
    /// Its requests in shadow mode.
    pub requests: u64,
    /// Those of them that would have hit.
    pub would_hit: u64,
}

/// The verdict on one path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CheckedPath {
    /// The name of its route.
    pub route: String,
    /// Up to 200 bytes of it, with no query. For a function it is the name of its cache.
    pub path: String,
    /// What was found.
    pub verdict: Verdict,
    /// How many of this process's checks have found that.
    pub checks: u64,
    /// For [`Verdict::Stale`], how old the entry was.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "age_seconds", serialize_with = "super::serialize::optional_seconds")
    )]
    pub age: Option<Duration>,
    /// For [`Verdict::Personal`], the names of the headers that differed between the callers.
    pub headers: Vec<String>,
    /// How long ago it was last found.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "seconds_ago", serialize_with = "super::serialize::seconds")
    )]
    pub ago: Duration,
}

#[derive(Clone)]
struct Row {
    route: Arc<str>,
    path: Arc<str>,
    verdict: Verdict,
    checks: u64,
    age: Option<Duration>,
    at: Instant,
}

/// Personal paths are the fleet's, and are kept with the engine.
pub(crate) struct Verdicts {
    hasher: foldhash::fast::RandomState,
    seen: Cache<u64, ()>,
    sound: Cache<u64, Row>,
    /// They lie apart, so that a flood of sound paths pushes none of them out.
    stale: Cache<u64, Row>,
    unshared: Cache<u64, Row>,
}

impl Verdicts {
    pub(super) fn new() -> Self {
        Self {
            hasher: Default::default(),
            seen: Cache::new(MOST_SEEN),
            sound: Cache::new(MOST_LISTED),
            stale: Cache::new(MOST_LISTED),
            unshared: Cache::new(MOST_LISTED),
        }
    }

    pub(crate) fn has_seen(&self, route: &str, path: &str) -> bool {
        self.seen.get(&self.hasher.hash_one((route, path))).is_some()
    }

    pub(crate) fn see(&self, route: &str, path: &str) {
        self.seen.insert(self.hasher.hash_one((route, path)), ());
    }

    /// A path keeps its worst verdict.
    pub(crate) fn record(&self, route: &Arc<str>, path: &str, verdict: Verdict, age: Option<Duration>) {
        let rows = if verdict == Verdict::Stale { &self.stale } else { &self.sound };
        self.write(rows, route, path, (verdict, age), |known| verdict >= known);
    }

    pub(crate) fn record_unshared(&self, route: &Arc<str>, path: &str, verdict: Verdict) {
        self.write(&self.unshared, route, path, (verdict, None), |_| true);
    }

    pub(crate) fn forget(&self, path: &str) {
        for rows in [&self.sound, &self.stale] {
            rows.retain(|_, row| *row.path != *shown_path(path));
        }
    }

    fn write(
        &self,
        rows: &Cache<u64, Row>,
        route: &Arc<str>,
        path: &str,
        (verdict, age): (Verdict, Option<Duration>),
        replaces: impl FnOnce(Verdict) -> bool,
    ) {
        let id = self.hasher.hash_one((&**route, path));
        let at = Instant::now();
        let row = match rows.get(&id) {
            Some(known) if known.verdict == verdict => Row { checks: known.checks + 1, age, at, ..known },
            Some(known) if !replaces(known.verdict) => return,
            _ => Row { route: Arc::clone(route), path: shown_path(path).into(), verdict, checks: 1, age, at },
        };
        rows.insert(id, row);
    }

    pub(crate) fn report(&self, routes: &[RouteStats], mut paths: Vec<CheckedPath>) -> Checks {
        let personal: std::collections::HashSet<_> = paths.iter().map(|row| row.path.clone()).collect();
        let sound = self.sound.iter().filter(|(id, _)| !self.stale.contains_key(id));
        let others = self.stale.iter().chain(sound).filter(|(_, row)| !personal.contains(&*row.path));
        paths.extend(worst_first(others));
        let shadowed = routes.iter().filter(|route| route.shadowed > 0).map(|route| ShadowedRoute {
            route: route.name.clone(),
            requests: route.shadowed,
            would_hit: route.would_hit,
        });
        Checks {
            requests: routes.iter().map(|route| route.shadowed).sum(),
            would_hit: routes.iter().map(|route| route.would_hit).sum(),
            routes: shadowed.collect(),
            paths,
            unshared: worst_first(self.unshared.iter()),
        }
    }
}

fn worst_first(rows: impl Iterator<Item = (u64, Row)>) -> Vec<CheckedPath> {
    let mut rows: Vec<_> = rows.map(|(_, row)| row).collect();
    rows.sort_unstable_by_key(|row| (Reverse((row.verdict, row.checks)), Arc::clone(&row.path)));
    let public = |Row { route, path, verdict, checks, age, at }| CheckedPath {
        route: route.to_string(),
        path: path.to_string(),
        verdict,
        checks,
        age,
        headers: Vec::new(),
        ago: at.elapsed(),
    };
    rows.into_iter().take(MOST_LISTED).map(public).collect()
}
