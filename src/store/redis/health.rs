//! Sums up what is known of the shards, the pushes and the commands as one state, and logs its changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::fault::{Fault, Kind};
use super::streaks::Streaks;
use crate::stats::{RedisHealth, RedisState};

/// A large cluster can have a problem on every shard.
const PROBLEMS_NAMED: usize = 4;

/// A server's address, or the sentinels that lead to it.
pub(super) type Address = Arc<str>;

#[derive(Clone)]
pub(super) enum Condition {
    Connecting,
    Up(Defects),
    Down(Fault),
}

/// What is wrong with a shard that answers.
#[derive(Clone, Default)]
pub(super) struct Defects {
    pub(super) writes: Option<Fault>,
    pub(super) login: Option<Fault>,
}

pub(super) struct Health {
    findings: Mutex<Findings>,
    /// Spares a command that works the lock.
    has_streaks: AtomicBool,
    errors: AtomicU64,
}

struct Findings {
    shards: BTreeMap<Address, Condition>,
    slots: Option<Fault>,
    pushes: Option<Fault>,
    streaks: Streaks,
    state: RedisState,
    problems: Vec<String>,
}

impl Health {
    pub(super) fn new() -> Self {
        Self { findings: Mutex::new(Findings::new()), has_streaks: false.into(), errors: 0.into() }
    }

    pub(super) fn start(&self) {
        *self.findings.lock() = Findings::new();
    }

    pub(super) fn stop(&self) {
        let problems = vec![Fault::disconnected().to_string()];
        *self.findings.lock() = Findings { state: RedisState::Down, problems, ..Findings::new() };
    }

    /// Reports on any other address are ignored from now on.
    pub(super) fn set_shards<'a>(&self, addresses: impl IntoIterator<Item = &'a Address>) {
        self.update(|findings| {
            let mut known = std::mem::take(&mut findings.shards);
            for address in addresses {
                findings
                    .shards
                    .insert(address.clone(), known.remove(address).unwrap_or(Condition::Connecting));
            }
            known.keys().for_each(|gone| findings.streaks.forget(gone));
        });
    }

    pub(super) fn report_shard(&self, address: &Address, condition: Condition) {
        self.update(|findings| {
            let Some(known) = findings.shards.get_mut(address) else { return };
            // What failed during a fault that has ended says nothing about now.
            if known.faults().next().is_some() && condition.faults().next().is_none() {
                findings.streaks.forget(address);
            }
            *known = condition;
        });
    }

    pub(super) fn report_pushes(&self, fault: Option<Fault>) {
        self.update(|findings| {
            if findings.pushes.is_some() && fault.is_none() {
                findings.streaks = Streaks::default();
            }
            findings.pushes = fault;
        });
    }

    pub(super) fn report_slots(&self, fault: Option<Fault>) {
        self.update(|findings| findings.slots = fault);
    }

    pub(super) fn report_success(&self, address: &Address, task: &'static str) {
        if self.has_streaks.load(Ordering::Relaxed) {
            self.update(|findings| findings.streaks.end(address, task));
        }
    }

    pub(super) fn report_failure(&self, address: &Address, task: &'static str, fault: &Fault) {
        self.update(|findings| findings.streaks.extend(address, task, fault));
    }

    pub(super) fn forget_failures(&self) {
        self.update(|findings| findings.streaks = Streaks::default());
    }

    pub(super) fn count_error(&self) {
        self.errors.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether the cluster may be about to name other primaries.
    pub(super) fn misses_a_shard(&self) -> bool {
        let findings = self.findings.lock();
        findings.slots.is_some() || findings.shards.values().any(|shard| matches!(shard, Condition::Down(_)))
    }

    pub(super) fn state(&self) -> RedisState {
        self.findings.lock().state
    }

    pub(super) fn summary(&self) -> RedisHealth {
        if self.has_streaks.load(Ordering::Relaxed) {
            self.update(|_| {});
        }
        let findings = self.findings.lock();
        RedisHealth {
            state: findings.state,
            problem: (!findings.problems.is_empty()).then(|| findings.problem()),
            errors: self.errors.load(Ordering::Relaxed),
        }
    }

    fn update(&self, change: impl FnOnce(&mut Findings)) {
        let mut findings = self.findings.lock();
        change(&mut findings);
        findings.streaks.drop_old();
        self.has_streaks.store(!findings.streaks.is_empty(), Ordering::Relaxed);
        let Some((state, problems)) = findings.verdict() else { return };
        let is_news = state != findings.state
            || (state == RedisState::Degraded && problems.len() > findings.problems.len());
        (findings.state, findings.problems) = (state, problems);
        if is_news {
            let problem = findings.problem();
            // A subscriber may read the statistics.
            drop(findings);
            log(state, &problem);
        }
    }
}

fn log(state: RedisState, problem: &str) {
    match state {
        RedisState::Healthy => tracing::info!("Redis is healthy"),
        RedisState::Degraded => tracing::warn!(%problem, "Redis is degraded"),
        RedisState::Down => tracing::warn!(%problem, "Redis is down; this node fills for itself"),
        RedisState::Rejected => tracing::error!(%problem, "Redis rejects this node, which fills for itself"),
        RedisState::Unused | RedisState::Connecting => {}
    }
}

impl Condition {
    fn faults(&self) -> impl Iterator<Item = &Fault> {
        let faults = match self {
            Self::Connecting => [None, None],
            Self::Up(defects) => [defects.writes.as_ref(), defects.login.as_ref()],
            Self::Down(fault) => [Some(fault), None],
        };
        faults.into_iter().flatten()
    }
}

impl Findings {
    fn new() -> Self {
        Self {
            shards: BTreeMap::new(),
            slots: None,
            pushes: None,
            streaks: Streaks::default(),
            state: RedisState::Connecting,
            problems: Vec::new(),
        }
    }

    /// Returns nothing while it hangs on an attempt to connect.
    fn verdict(&self) -> Option<(RedisState, Vec<String>)> {
        let is_connecting = self.shards.values().any(|shard| matches!(shard, Condition::Connecting));
        let (up, others): (Vec<_>, Vec<_>) =
            self.shards.values().partition(|shard| matches!(shard, Condition::Up(_)));
        let mut faults: Vec<_> = others.iter().chain(&up).flat_map(|shard| shard.faults()).collect();
        faults.extend(&self.slots);
        let mut problems: Vec<_> = faults.iter().map(ToString::to_string).collect();
        if up.is_empty() {
            let is_rejected = faults.iter().any(|fault| fault.kind == Kind::Rejected);
            let state = if is_rejected { RedisState::Rejected } else { RedisState::Down };
            return (!is_connecting && !problems.is_empty()).then_some((state, problems));
        }
        problems.extend(self.pushes.iter().map(ToString::to_string));
        // A shard's known fault explains its failing commands.
        let is_explained =
            |address: &Address| self.shards.get(address).is_some_and(|shard| shard.faults().next().is_some());
        problems.extend(self.streaks.lasting().filter(|(at, _)| !is_explained(at)).map(|(_, text)| text));
        if problems.is_empty() {
            (!is_connecting).then_some((RedisState::Healthy, problems))
        } else {
            Some((RedisState::Degraded, problems))
        }
    }

    fn problem(&self) -> String {
        let named: Vec<_> = self.problems.iter().take(PROBLEMS_NAMED).map(String::as_str).collect();
        match self.problems.len() - named.len() {
            0 => named.join(" | "),
            more => format!("{} | and {more} more", named.join(" | ")),
        }
    }
}
