use http::header::{REFERER, USER_AGENT};

use super::*;
use crate::model::fingerprint::BodySum;

const STORED: u64 = 0;

fn body(sum: u64) -> Fingerprint {
    Fingerprint { status: 200, body: Some(BodySum { coding: 0, sum }) }
}

fn sample(caller: u64, answer: Fingerprint, began: Instant, takes: Duration) -> Sample {
    let headers = vec![(USER_AGENT, caller), (REFERER, caller / 2)];
    Sample { identity: Identity { caller, headers }, check: None, answer, began, ended: began + takes }
}

/// The verdict after each sample, with this many milliseconds between them.
fn verdicts(gap: u64, samples: impl IntoIterator<Item = (u64, Fingerprint)>) -> Vec<Option<Verdict>> {
    let start = Instant::now();
    let mut evidence = Evidence::default();
    let weigh = |((caller, answer), turn)| {
        let began = start + Duration::from_millis(gap * turn);
        evidence.weigh(sample(caller, answer, began, Duration::from_micros(500)), Some(body(STORED)))
    };
    samples.into_iter().zip(0..).map(weigh).collect()
}

fn worst(gap: u64, samples: impl IntoIterator<Item = (u64, Fingerprint)>) -> Option<Verdict> {
    verdicts(gap, samples).into_iter().flatten().max()
}

#[test]
fn a_change_is_stale_once_it_has_held_for_over_a_second() {
    let found = verdicts(100, (0..30).map(|turn| (turn % 7, body(u64::from(turn >= 10)))));
    assert_eq!(found[..10], [Some(Verdict::Same); 10]);
    assert_eq!(found[10..22], [None; 12]);
    assert_eq!(found[22..], [Some(Verdict::Stale); 8]);
}

#[test]
fn a_nonce_and_a_clock_in_seconds_are_volatile_at_any_pace() {
    for (gap, callers) in [(1, 1), (20, 3), (20, 40), (700, 2), (60_000, 3)] {
        let turns = || (0..400).map(move |turn| (turn % callers, turn));
        assert_eq!(worst(gap, turns().map(|(who, turn)| (who, body(turn)))), Some(Verdict::Volatile));
        let clock = turns().map(|(who, turn)| (who, body(turn * gap.max(20) / 1000)));
        assert_eq!(worst(gap.max(20), clock), Some(Verdict::Volatile), "{gap} ms, {callers} callers");
    }
}

#[test]
fn callers_who_each_keep_their_answer_are_found_within_100_samples() {
    for callers in [2, 3, 20, 60] {
        let own = (0..100).map(|turn| (turn % callers, body(turn % callers)));
        assert_eq!(worst(10, own), Some(Verdict::Personal), "{callers} callers");
    }
    let one_in_ten = (0..100).map(|turn| (turn % 10, body(u64::from(turn % 10 == 3))));
    assert_eq!(worst(10, one_in_ten), Some(Verdict::Personal));
}

#[test]
fn the_suspects_are_the_headers_that_differed_at_every_turn() {
    let start = Instant::now();
    let mut evidence = Evidence::default();
    for turn in 0..9 {
        let began = start + Duration::from_millis(turn);
        evidence.weigh(sample(turn % 3, body(turn % 3), began, Duration::ZERO), None);
    }
    assert_eq!(evidence.suspects(), ["user-agent"]);
}

#[test]
fn a_volatile_page_whose_status_goes_by_the_caller_is_personal() {
    let nonces = (0..10).map(|turn| (0, body(turn)));
    let by_caller =
        (10..40).map(|turn| (turn % 2, Fingerprint { status: [200, 403][turn as usize % 2], ..body(turn) }));
    assert_eq!(worst(10, nonces.chain(by_caller)), Some(Verdict::Personal));
}

#[test]
fn a_body_that_is_picked_at_random_is_hardly_ever_personal() {
    let is_personal = |seed: &u64| {
        let mut random = fastrand::Rng::with_seed(*seed);
        let choices = 2 + seed % 3;
        let samples: Vec<_> = (0..200).map(|_| (random.u64(..5), body(random.u64(..choices)))).collect();
        worst(10, samples) == Some(Verdict::Personal)
    };
    assert!((0..1000).filter(is_personal).count() <= 2);
}

#[test]
fn calls_that_overlap_one_change_are_not_personal() {
    let start = Instant::now();
    let mut evidence = Evidence::default();
    let mut found = Vec::new();
    let mut ask = |caller, answer, began, takes| {
        let began = start + Duration::from_millis(began);
        found.push(evidence.weigh(sample(caller, body(answer), began, Duration::from_millis(takes)), None));
    };
    (0..20).for_each(|caller| ask(caller, 0, 0, 5));
    // The page changes at 20 ms. Slow calls from before it end among quick ones from after it.
    for caller in 0..20 {
        ask(100 + caller % 2, 1, 21 + 10 * caller, 1);
        ask(caller, 0, 10, 15 + 10 * caller);
    }
    assert!(!found.contains(&Some(Verdict::Personal)));
}

#[test]
fn callers_who_always_come_together_are_found_too() {
    let start = Instant::now();
    let mut evidence = Evidence::default();
    let weigh = |turn: u64| {
        let began = start + Duration::from_millis(turn / 3 * 100);
        evidence.weigh(sample(turn % 3, body(turn % 3), began, Duration::from_millis(50)), None)
    };
    assert_eq!((0..30).map(weigh).max(), Some(Some(Verdict::Personal)));
}
