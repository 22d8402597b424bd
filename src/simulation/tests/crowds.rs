//! Seeded runs in which every request has a key of its own, before an origin of limited capacity.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

use crate::engine::Limits;
use crate::simulation::history::{Pid, Trouble};
use crate::simulation::process::{Process, Settings};
use crate::simulation::script::pick;
use crate::simulation::world::World;
use crate::simulation::{ms, secs};

const SEEDS: u64 = 20;
const ARRIVALS: Duration = secs(4);

/// Workers behind one queue, shared by all nodes.
struct Pool {
    workers: Semaphore,
    cost: Duration,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    under_way: [usize; 8],
    most_from_a_node: usize,
    longest_queue: Duration,
}

impl Pool {
    async fn call(&self, pid: Pid) {
        let began = Instant::now();
        self.note(|seen| {
            seen.under_way[pid] += 1;
            seen.most_from_a_node = seen.most_from_a_node.max(seen.under_way[pid]);
        });
        let _worker = self.workers.acquire().await;
        self.note(|seen| seen.longest_queue = seen.longest_queue.max(began.elapsed()));
        sleep(self.cost.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
        self.note(|seen| seen.under_way[pid] -= 1);
    }

    fn note(&self, change: impl FnOnce(&mut Seen)) {
        change(&mut self.seen.lock());
    }
}

#[derive(Debug)]
struct Crowd {
    nodes: usize,
    cap: usize,
    workers: u32,
    cost: Duration,
    /// The calls that it asks for, as a multiple of what the origin can do.
    load: f64,
    trouble: Option<fn(Pid) -> Trouble>,
}

impl Crowd {
    fn any() -> Self {
        Self {
            nodes: fastrand::usize(1..=8),
            cap: pick(&[12, 1024, 1024]),
            workers: pick(&[5, 10]),
            cost: ms(pick(&[30, 50, 100])),
            load: pick(&[0.3, 1.5, 4.0]),
            trouble: pick(&[None, None, Some(Trouble::Deaf as fn(_) -> _), Some(Trouble::CutOff)]),
        }
    }

    fn gap(&self) -> Duration {
        (self.cost / self.workers).div_f64(self.load)
    }

    /// Returns what the origin saw, and when each request came and was answered.
    async fn play(&self) -> (Seen, Vec<(Duration, Duration)>) {
        let world = World::new();
        let settings =
            Settings { limits: Limits { fills: self.cap, ..Limits::default() }, ..Settings::default() };
        let nodes: Vec<_> = (0..self.nodes).map(|_| Process::start(&world, &settings, 0)).collect();
        if let Some(trouble) = self.trouble {
            nodes.iter().for_each(|node| world.inflict(trouble(node.pid), secs(60)));
        }
        sleep(secs(2)).await;
        let workers = Semaphore::new(self.workers as usize);
        let pool = Arc::new(Pool { workers, cost: self.cost, seen: Mutex::default() });
        let start = Instant::now();
        let visit = |key: u32| {
            let (node, pool) = (&nodes[fastrand::usize(..nodes.len())], Arc::clone(&pool));
            let pid = node.pid;
            let service = node.layer.layer(service_fn(move |request: Request<String>| {
                let pool = Arc::clone(&pool);
                async move {
                    pool.call(pid).await;
                    Ok::<_, Infallible>(Response::new(request.uri().path().to_owned()))
                }
            }));
            let came = self.gap() * key;
            tokio::spawn(async move {
                sleep(came).await;
                let response =
                    service.oneshot(Request::get(format!("/{key}")).body(String::new()).unwrap()).await;
                assert_eq!(
                    response.unwrap().into_body().collect().await.unwrap().to_bytes(),
                    format!("/{key}")
                );
                (came, start.elapsed())
            })
        };
        let visits = join_all((0..ARRIVALS.div_duration_f64(self.gap()) as u32).map(visit)).await;
        let seen = std::mem::take(&mut *pool.seen.lock());
        (seen, visits.into_iter().map(Result::unwrap).collect())
    }
}

#[test]
fn the_origin_is_neither_overrun_nor_left_idle() {
    for seed in 0..SEEDS {
        fastrand::seed(seed);
        let crowd = Crowd::any();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let (seen, visits) = runtime.unwrap().block_on(crowd.play());
        let run = format!("seed {seed}: {crowd:?}");
        assert!(seen.most_from_a_node <= crowd.cap, "{run}");

        // With no cache, the last of the largest crowd would queue at the origin for 12 s.
        let first_calls = crowd.cost / crowd.workers * 16 * crowd.nodes as u32;
        assert!(seen.longest_queue <= 2 * first_calls + ms(500), "{run}: {:?}", seen.longest_queue);

        let end = visits.iter().map(|(_, answered)| *answered).max().unwrap();
        assert!(end <= ARRIVALS.mul_f64(crowd.load.max(1.0) * 1.15) + ms(500), "{run}: {end:?}");
        if crowd.load < 1.0 {
            let slowest = visits.iter().map(|(came, answered)| answered.saturating_sub(*came)).max().unwrap();
            assert!(slowest <= crowd.cost.mul_f64(1.25) + super::SOON, "{run}: {slowest:?}");
        }
    }
}
