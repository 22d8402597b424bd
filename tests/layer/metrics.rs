//! The figures reach the `metrics` crate.

use std::collections::HashMap;
use std::convert::identity;

use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};
use tokio::time::sleep;
use tower_stampede::CacheLayer;

use crate::support::{Fleet, Origin, Store, get, ms};

/// Adds up what the recorder has taken in, since each snapshot resets it.
struct Totals(Snapshotter, HashMap<String, f64>);

impl Totals {
    async fn come_to(&mut self, expected: &[(&str, f64)]) {
        sleep(ms(1100)).await;
        for (key, .., value) in self.0.snapshot().into_vec() {
            let labels: String = key.key().labels().map(|label| format!(" {}", label.value())).collect();
            *self.1.entry(format!("{}{labels}", key.key().name())).or_default() += match value {
                DebugValue::Counter(count) => count as f64,
                DebugValue::Gauge(level) => level.0,
                DebugValue::Histogram(samples) => samples.len() as f64,
            };
        }
        for (name, value) in expected {
            assert_eq!(self.1.get(&format!("stampede_{name}")), Some(value), "{name} in {:?}", self.1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_figures_of_two_caches_add_up_and_a_dropped_cache_leaves_the_gauges() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let mut totals = Totals(recorder.snapshotter(), HashMap::new());
    let busy = Fleet::new(Store::Memory, Origin::versions(), identity).await;
    let quiet = Fleet::new(Store::Memory, Origin::versions(), identity).await;

    busy.origin.hold();
    let herd = busy.herd(10, |_| get("/a"));
    let expected =
        [("waiting", 9.0), ("filling", 1.0), ("redis_state unused", 2.0), ("redis_state down", 0.0)];
    totals.come_to(&expected).await;

    busy.origin.release();
    herd.all_get(200, "v1").await;
    quiet.everywhere("/a").await;
    quiet.send(0, get("/a").method("OPTIONS")).await;
    let expected = [
        ("waiting", 0.0),
        ("requests_total", 14.0),
        ("misses_total", 2.0),
        ("collapsed_total", 9.0),
        ("hits_total near", 2.0),
        ("bypasses_total method", 1.0),
        ("origin_calls_total", 3.0),
        ("wait_seconds", 9.0),
        ("fill_seconds", 2.0),
    ];
    totals.come_to(&expected).await;

    drop((busy, quiet));
    totals.come_to(&[("near_bytes", 0.0), ("redis_state unused", 0.0), ("requests_total", 14.0)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_route_has_its_limit_its_queue_and_its_refusals() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let mut totals = Totals(recorder.snapshotter(), HashMap::new());
    let policy = |layer: CacheLayer| layer.name("shops").max_fills(2).wait(ms(3000));
    let fleet = Fleet::new(Store::Memory, Origin::versions(), policy).await;
    totals.come_to(&[("route_fill_limit shops", 0.0), ("route_queued shops", 0.0)]).await;

    fleet.origin.hold();
    for shop in 0..5 {
        fleet.start(0, get(&format!("/shops/{shop}")));
    }
    totals.come_to(&[("route_fill_limit shops", 2.0), ("route_queued shops", 3.0)]).await;

    sleep(ms(3000)).await;
    totals.come_to(&[("route_queued shops", 0.0), ("route_requests_total shops refused", 3.0)]).await;
}

#[tokio::test(start_paused = true)]
async fn every_metric_is_described() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let fleet = Fleet::new(Store::Memory, Origin::versions(), identity).await;
    fleet.get(0, "/a").await;
    sleep(ms(1100)).await;
    let all = recorder.snapshotter().snapshot().into_vec();
    let undescribed: Vec<_> = all.iter().filter(|(_, _, description, _)| description.is_none()).collect();
    assert!(!all.is_empty() && undescribed.is_empty(), "{undescribed:?}");
}
