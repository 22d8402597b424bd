//! The limit, on a fleet of nodes before a modelled origin. Time goes by in steps of a millisecond.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use super::limit::{CallEnd, CallId, Limit, Sample};

const MOST: usize = 1024;
const TIMEOUT: u64 = 60_000;

/// When a call ends, from the time, the request's number and the calls under way.
type Origin = Box<dyn FnMut(u64, u64, usize) -> u64>;

fn roomy(latency: impl Fn(u64) -> u64 + 'static) -> Origin {
    // Calls of one length do not end in the order of their start.
    Box::new(move |now, request, _| now + latency(request) + lot(request, 4))
}

fn pool(workers: usize, cost: impl Fn(u64) -> u64 + 'static) -> Origin {
    let mut free_at = vec![0; workers];
    Box::new(move |now, request, _| {
        let worker = free_at.iter_mut().min().unwrap();
        *worker = now.max(*worker) + cost(request);
        *worker
    })
}

/// The same for a request in every run, and unrelated to its neighbours'.
fn lot(request: u64, sides: u64) -> u64 {
    (request
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(23)
        .wrapping_mul(0xbf58_476d_1ce4_e5b9)
        >> 33)
        % sides
}

struct Node {
    limit: Limit,
    queue: VecDeque<(u64, u64)>,
    running: usize,
    progressed_at: u64,
}

#[derive(Default)]
struct Run {
    /// For each request, how long it queued on its node, and how long its call took.
    times: Vec<(u64, u64)>,
    most_at_once: usize,
    end: u64,
    limits: Vec<usize>,
}

impl Run {
    fn new(nodes: u64, rate: u64, requests: u64, mut origin: Origin) -> Self {
        let node = |_| Node { limit: Limit::new(MOST), queue: VecDeque::new(), running: 0, progressed_at: 0 };
        let mut fleet: Vec<_> = (0..nodes).map(node).collect();
        let mut run = Self { times: vec![(0, 0); requests as usize], ..Self::default() };
        let mut calls = BinaryHeap::<Reverse<(u64, usize, CallId, u64)>>::new();
        let mut arrived = 0;
        for now in 0.. {
            while let Some(&Reverse((_, index, call, took))) = calls.peek().filter(|call| call.0.0 <= now) {
                calls.pop();
                let node = &mut fleet[index];
                let end = if took >= TIMEOUT { CallEnd::TimedOut } else { CallEnd::Answered };
                let sample = Sample { took: Duration::from_millis(took), end };
                node.limit.end(call, sample, !node.queue.is_empty());
                node.running -= 1;
                if end == CallEnd::Answered {
                    node.progressed_at = now;
                }
            }
            while arrived < requests && arrived * 1000 / rate <= now {
                fleet[lot(!arrived, nodes) as usize].queue.push_back((arrived, now));
                arrived += 1;
            }
            for (index, node) in fleet.iter_mut().enumerate() {
                let is_stalled = u128::from(now - node.progressed_at) >= node.limit.patience().as_millis();
                if is_stalled && !node.queue.is_empty() && !node.limit.has_room() && node.running < MOST {
                    node.limit.stall();
                }
                while node.limit.has_room() && node.running < MOST {
                    let Some((request, since)) = node.queue.pop_front() else { break };
                    let took = (origin(now, request, calls.len() + 1) - now).min(TIMEOUT);
                    calls.push(Reverse((now + took, index, node.limit.begin(), took)));
                    run.times[request as usize] = (now - since, took);
                    node.running += 1;
                    node.progressed_at = now;
                }
            }
            run.most_at_once = run.most_at_once.max(calls.len());
            if arrived == requests && calls.is_empty() {
                run.end = now;
                break;
            }
        }
        run.limits = fleet.iter().map(|node| node.limit.value()).collect();
        run
    }

    fn longest_wait(&self, from: usize) -> u64 {
        self.times[from..].iter().map(|(wait, _)| *wait).max().unwrap()
    }

    fn slowest_call(&self, from: usize) -> u64 {
        self.times[from..].iter().map(|(_, took)| *took).max().unwrap()
    }
}

#[test]
fn a_cold_start_keeps_the_origin_busy_and_its_queue_short() {
    for (nodes, most_at_once) in [(1, 120), (3, 120), (12, 600)] {
        let run = Run::new(nodes, 2000, 5000, pool(10, |_| 20));
        assert!(
            run.most_at_once <= most_at_once && run.end <= 10_200,
            "{nodes}: {} {}",
            run.most_at_once,
            run.end
        );
    }
}

#[test]
fn a_long_overload_does_not_pass_for_a_slow_origin() {
    for nodes in [1, 3, 12] {
        let run = Run::new(nodes, 800, 50_000, pool(10, |request| 1 + lot(request, 40)));
        assert!(run.slowest_call(0) <= 1500, "{nodes}: {}", run.slowest_call(0));
    }
}

#[test]
fn an_origin_that_slows_under_load_keeps_most_of_its_pace() {
    let thrashing = |now, _, busy: usize| now + (2 * busy.max(10) * (500 + busy) / 500) as u64;
    assert!(Run::new(12, 2000, 5000, Box::new(thrashing)).end <= 15_000);
}

#[test]
fn a_large_pool_is_kept_busy() {
    assert!(Run::new(1, 5000, 50_000, pool(500, |request| 100 + lot(request, 200))).end <= 23_000);
}

#[test]
fn an_origin_with_room_takes_a_burst() {
    for nodes in [1, 3] {
        assert!(Run::new(nodes, 3000, 1500, roomy(|_| 200)).end <= 1500);
    }
}

#[test]
fn slow_pages_and_long_polls_among_quick_ones_delay_nobody() {
    for slow in [300, 1000, 30_000] {
        let run = Run::new(3, 300, 9000, roomy(move |request| if lot(request, 4) == 0 { slow } else { 10 }));
        assert_eq!(run.longest_wait(0), 0, "{slow}");
    }
    let mostly_slow = roomy(|request| if lot(request, 20) == 0 { 1 } else { 200 + lot(!request, 200) });
    assert!(Run::new(3, 500, 30_000, mostly_slow).longest_wait(3000) <= 100);
}

#[test]
fn long_polls_that_take_every_place_are_written_off() {
    let run = Run::new(1, 500, 3000, roomy(|request| if request < 200 { 30_000 } else { 10 }));
    assert!(run.longest_wait(0) <= 1000 && run.longest_wait(1000) == 0);
}

#[test]
fn an_origin_that_turns_slow_but_has_room_is_soon_at_full_flow() {
    for (latency, longest_wait) in [(100, 100), (400, 2000), (1000, 4500)] {
        let run = Run::new(3, 500, 8000, roomy(move |request| if request < 500 { 10 } else { latency }));
        assert!(run.longest_wait(0) <= longest_wait && run.longest_wait(6000) <= 10, "{latency}");
    }
}

#[test]
fn a_quiet_service_never_waits() {
    let moody = roomy(|request| if request / 100 % 2 == 0 { 5 } else { 100 + lot(request, 2000) });
    assert_eq!(Run::new(1, 5, 1000, moody).longest_wait(0), 0);
}

#[test]
fn calls_that_time_out_shrink_the_limit_and_it_recovers() {
    let run = Run::new(1, 20, 400, roomy(|request| if request < 100 { 5 } else { TIMEOUT }));
    assert_eq!(run.limits, [4]);
    let run = Run::new(1, 20, 4000, roomy(|request| if (100..140).contains(&request) { TIMEOUT } else { 5 }));
    assert_eq!((run.longest_wait(300), run.limits[0] >= 16), (0, true));
}

#[test]
fn steady_long_polls_hold_up_no_rare_quick_page() {
    for poll in [6000, 25_000] {
        let run = Run::new(1, 20, 4000, roomy(move |request| if request % 700 == 0 { 10 } else { poll }));
        assert!(run.longest_wait(0) <= 2000, "{poll}: {}", run.longest_wait(0));
    }
}

#[test]
fn a_few_calls_a_second_still_get_through_while_all_time_out() {
    assert!(
        Run::new(1, 5, 1000, roomy(|request| if request == 0 { 5 } else { TIMEOUT })).longest_wait(0) <= 8000
    );
}
