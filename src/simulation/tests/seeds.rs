//! The seeded runs.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::panic::catch_unwind;
use std::thread;

use parking_lot::Mutex;

use crate::Outcome;
use crate::simulation::history::{Answer, Under};
use crate::simulation::{promises, script};

const SEEDS: u64 = 300;

fn number_from(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}")))
}

/// A run keeps to one thread, with its own clock and generator, so runs cannot disturb each other.
fn on_every_core<T: Send>(seeds: RangeInclusive<u64>, run: impl Fn(u64) -> T + Sync) -> BTreeMap<u64, T> {
    let (seeds, results) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()));
    let next_seed = || seeds.lock().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let result = run(seed);
                    results.lock().insert(seed, result);
                }
            });
        }
    });
    results.into_inner()
}

#[test]
fn the_promises_hold_under_every_seed() {
    let replayed = number_from("SIMULATION_SEED");
    let seeds = replayed.map_or(1..=number_from("SIMULATION_SEEDS").unwrap_or(SEEDS), |seed| seed..=seed);
    let check = |seed: u64| {
        let run =
            catch_unwind(|| script::run(seed)).unwrap_or_else(|_| panic!("SIMULATION_SEED={seed} panics"));
        if replayed.is_some() {
            println!("{:?}\n{}", run.settings, run.history.timeline());
        }
        promises::broken(&run)
    };
    let mut breaches = BTreeMap::<_, Vec<_>>::new();
    for (seed, broken) in on_every_core(seeds, check) {
        for (promise, evidence) in broken {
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

#[test]
fn the_seeds_reach_every_answer_both_in_a_fill_and_alone() {
    use Answer::*;
    let mut unseen: Vec<_> =
        [Page, PageWithCookie, Refusal, Failure].iter().flat_map(|it| [(*it, true), (*it, false)]).collect();
    let all_seen = (1..=SEEDS).any(|seed| {
        for call in script::run(seed).history.calls {
            unseen.retain(|it| *it != (call.answer, call.under == Under::Nothing));
        }
        unseen.is_empty()
    });
    assert!(all_seen, "no seed leads to {unseen:?}");
}

#[test]
fn the_seeds_reach_every_file_whole_and_a_cut() {
    use crate::simulation::files::Ending;
    use crate::simulation::files::File::*;
    let (mut unseen, mut saw_a_cut) = (vec![Measured, Dated, Bare, Large, Overgrown, Sliced], false);
    let all_seen = (1..=SEEDS).any(|seed| {
        for download in script::run(seed).history.files.downloads {
            unseen.retain(|file| (*file, file.length()) != (download.file, download.received));
            saw_a_cut |= matches!(download.ending, Some(Ending::Cut(_)));
        }
        unseen.is_empty() && saw_a_cut
    });
    assert!(all_seen, "no seed leads to all of {unseen:?}, or none to a cut");
}

#[cfg(feature = "values")]
#[test]
fn the_seeds_reach_every_answer_to_a_call_for_a_value() {
    use std::mem::discriminant;

    use crate::simulation::values::Got::*;
    use crate::simulation::values::How::*;
    let answers = [Value(0), Missing, Error(0), Failed];
    let mut unseen: Vec<_> = answers.into_iter().flat_map(|got| [(One, got), (Many, got)]).collect();
    unseen.push((Warm, Warmed(true)));
    let all_seen = (1..=SEEDS).any(|seed| {
        for read in script::run(seed).history.values.reads {
            let answer = (read.how, read.got.as_ref().map(discriminant));
            unseen.retain(|(how, got)| (*how, Some(discriminant(got))) != answer);
        }
        unseen.is_empty()
    });
    assert!(all_seen, "no seed leads to {unseen:?}");
}
