//! The seeded runs.

use std::collections::{BTreeMap, HashSet};
use std::panic::catch_unwind;

use crate::Outcome;
use crate::simulation::{promises, script};

const SEEDS: u64 = 300;

fn number_from(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}")))
}

#[test]
fn the_promises_hold_under_every_seed() {
    let replayed = number_from("SIMULATION_SEED");
    let seeds = replayed.map_or(1..=number_from("SIMULATION_SEEDS").unwrap_or(SEEDS), |seed| seed..=seed);
    let mut breaches = BTreeMap::<_, Vec<_>>::new();
    for seed in seeds {
        let run =
            catch_unwind(|| script::run(seed)).unwrap_or_else(|_| panic!("SIMULATION_SEED={seed} panics"));
        if replayed.is_some() {
            println!("{:?}\n{}", run.settings, run.history.timeline());
        }
        for (promise, evidence) in promises::broken(&run) {
            breaches.entry(promise).or_default().push((seed, evidence));
        }
    }
    for (promise, breaches) in &breaches {
        let seeds: Vec<_> = breaches.iter().map(|(seed, _)| seed).take(20).collect();
        println!("\"{promise}\" is broken under {} seeds, among them {seeds:?}", breaches.len());
        println!("  replay with SIMULATION_SEED={}: {}\n", breaches[0].0, breaches[0].1);
    }
    assert!(breaches.is_empty(), "promises are broken: {:?}", breaches.keys());
}

#[test]
fn a_seed_replays_event_for_event() {
    for seed in 1..=20 {
        assert!(script::run(seed).history == script::run(seed).history, "seed {seed} ran in two ways");
    }
}

#[test]
fn the_seeds_reach_every_outcome() {
    use Outcome::*;
    let mut unseen = HashSet::from([Hit, Stale, Miss, Collapsed, Bypass, Absent, Refused]);
    let all_seen = (1..=SEEDS).any(|seed| {
        for outcome in script::run(seed).history.replies().filter_map(|(_, reply)| reply.outcome()) {
            unseen.remove(&outcome);
        }
        unseen.is_empty()
    });
    assert!(all_seen, "no seed leads to {unseen:?}");
}
