//! Many different keys at once, on a paused clock: the origin stays within what it can do, and nobody waits in vain.

use std::convert::{Infallible, identity};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{Layer, service_fn};
use tower_stampede::{Cache, CacheLayer, Outcome, Purge, Reason, RouteStats, Strategy};

use crate::support::{Answer, Fleet, Origin, Reply, Store, get, ms, secs, send, until};

type App = BoxCloneSyncService<Request<String>, Response<String>, Infallible>;

/// It answers 503 to a call that has queued for 2 s, as a pool's timeout would.
fn pool(workers: usize, cost: fn(&str) -> Duration) -> App {
    let workers = Arc::new(Semaphore::new(workers));
    App::new(service_fn(move |request: Request<String>| {
        let workers = Arc::clone(&workers);
        async move {
            let Ok(_worker) = tokio::time::timeout(secs(2), workers.acquire()).await else {
                return Ok(Response::builder().status(503).body(String::new()).unwrap());
            };
            sleep(cost(request.uri().path())).await;
            Ok(Response::new(String::new()))
        }
    }))
}

fn visit(layer: &CacheLayer, app: &App, path: String) -> JoinHandle<(Answer, Duration)> {
    let (service, began) = (layer.layer(app.clone()), Instant::now());
    tokio::spawn(async move { (send(service, get(&path)).await, began.elapsed()) })
}

async fn crawl(layer: &CacheLayer, app: &App, prefix: &str, keys: usize) -> Vec<(Answer, Duration)> {
    let visits: Vec<_> = (0..keys).map(|key| visit(layer, app, format!("{prefix}/{key}"))).collect();
    join_all(visits).await.into_iter().map(Result::unwrap).collect()
}

fn route(cache: &Cache) -> RouteStats {
    cache.stats().routes.remove(0)
}

/// One node with one place, which a call to `/first` holds at the origin's gate.
async fn saturated(policy: fn(CacheLayer) -> CacheLayer, earlier: &[&str]) -> Fleet {
    let fleet = Fleet::new(Store::Memory, Origin::versions(), |layer| policy(layer.max_fills(1))).await;
    for path in earlier {
        fleet.get(0, path).await;
    }
    fleet.purge(Purge::all().soft()).await;
    fleet.origin.hold();
    fleet.start(0, get("/first"));
    fleet.origin.called(earlier.len() + 1).await;
    fleet
}

#[tokio::test(start_paused = true)]
async fn a_cold_start_fails_nobody_and_a_write_does_not_queue_behind_it() {
    let (layer, app) = (CacheLayer::new(&Cache::in_memory()), pool(10, |_| ms(20)));
    let write = async {
        sleep(secs(1)).await;
        let began = Instant::now();
        send(layer.layer(app.clone()), get("/checkout").method("POST")).await;
        began.elapsed()
    };
    let (visits, write_took) = tokio::join!(crawl(&layer, &app, "", 2000), write);
    assert!(visits.iter().all(|(answer, took)| answer.status == 200 && *took <= ms(4400)));
    assert!(write_took <= ms(300), "{write_took:?}");
}

#[tokio::test(start_paused = true)]
async fn an_origin_with_room_takes_a_burst() {
    let visits = crawl(&CacheLayer::new(&Cache::in_memory()), &pool(1500, |_| ms(200)), "", 1500).await;
    assert!(visits.iter().all(|(answer, took)| answer.status == 200 && *took <= ms(1700)));
}

#[tokio::test(start_paused = true)]
async fn long_polls_hold_up_no_quick_page_for_long() {
    let layer = CacheLayer::new(&Cache::in_memory());
    let app = pool(1000, |path| if path.starts_with("/poll") { secs(25) } else { ms(10) });
    let _polls: Vec<_> = (0..100).map(|poll| visit(&layer, &app, format!("/poll/{poll}"))).collect();
    assert!(visit(&layer, &app, "/first".into()).await.unwrap().1 <= secs(1));
    assert!(crawl(&layer, &app, "/quick", 16).await.iter().all(|(_, took)| *took == ms(10)));
}

#[tokio::test(start_paused = true)]
async fn a_slow_layer_holds_up_no_other() {
    let cache = Cache::builder().max_fills(2).build().unwrap();
    let (search, products) = (CacheLayer::new(&cache), CacheLayer::new(&cache));
    let app = pool(100, |path| if path.starts_with("/search") { secs(1) } else { ms(10) });
    let (searches, product) =
        tokio::join!(crawl(&search, &app, "/search", 10), crawl(&products, &app, "", 1));
    assert_eq!((searches.iter().map(|(_, took)| *took).max(), product[0].1), (Some(secs(5)), ms(10)));
}

#[tokio::test(start_paused = true)]
async fn hot_keys_go_first_and_refreshes_last() {
    let fleet =
        saturated(|layer| layer.strategy(Strategy::logical_expiry()), &["/refreshed", "/recent"]).await;
    fleet.purge(Purge::path("/recent")).await;
    assert_eq!(fleet.get(0, "/refreshed").await.outcome(), Outcome::Stale);
    let _callers = ["/one-off", "/wanted", "/wanted", "/recent"].map(|path| fleet.start(0, get(path)));
    fleet.until_waiting(4).await;
    assert_eq!((route(&fleet.caches[0]).fill_limit, route(&fleet.caches[0]).queued), (1, 4));

    fleet.origin.release();
    for (number, path) in (4..).zip(["/recent", "/wanted", "/one-off", "/refreshed"]) {
        assert_eq!(fleet.origin.called(number).await.head.uri.path(), path);
    }
}

#[tokio::test(start_paused = true)]
async fn a_one_off_key_does_not_starve_behind_hot_ones() {
    let fleet = saturated(identity, &[]).await;
    let _lone = fleet.start(0, get("/one-off"));
    let _hot: Vec<_> = (0..60).map(|caller| fleet.start(0, get(&format!("/hot/{}", caller / 2)))).collect();
    fleet.until_waiting(61).await;
    fleet.origin.release();
    assert_eq!(fleet.origin.called(1 + 8).await.head.uri.path(), "/one-off");
}

#[tokio::test(start_paused = true)]
async fn a_queued_fill_ends_with_its_last_caller() {
    let fleet = saturated(identity, &[]).await;
    let [deserted, leader, waiter] = ["/deserted", "/kept", "/kept"].map(|path| fleet.start(0, get(path)));
    fleet.until_waiting(3).await;
    deserted.abort();
    leader.abort();
    until("one fill is left", || route(&fleet.caches[0]).queued == 1).await;

    fleet.origin.release();
    assert_eq!(waiter.await.unwrap().text(), "v2");
    sleep(secs(1)).await;
    assert_eq!((fleet.origin.calls(), fleet.total(|stats| stats.waiting)), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_place_is_free_at_the_head_of_its_response() {
    let (slow, _feed) = Reply::stream();
    let mut slow = Some(slow.header("cache-control", "max-age=60"));
    let origin = Origin::new(move |call| slow.take().unwrap_or_else(|| Reply::version(call)));
    let fleet = Fleet::new(Store::Memory, origin, |layer| layer.max_fills(1)).await;
    let _download = fleet.start(0, get("/film"));
    fleet.origin.called(1).await;
    let began = Instant::now();
    assert_eq!((fleet.get(0, "/page").await.text().as_str(), began.elapsed()), ("v2", Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_stale_entry_that_may_cover_an_error_is_served_in_place_of_a_long_wait() {
    let fleet = saturated(|layer| layer.stale_if_error(secs(600)), &["/page"]).await;
    let began = Instant::now();
    let answer = fleet.get(0, "/page").await;
    assert_eq!((answer.text().as_str(), began.elapsed()), ("v1", ms(250)));
    assert_eq!(answer.cache.unwrap().reason(), Some(Reason::Overloaded));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_get_a_turn_in_time_is_refused_at_once() {
    let fleet = saturated(|layer| layer.wait(secs(8)), &[]).await;
    let queued: Vec<_> = (0..10).map(|key| fleet.start(0, get(&format!("/{key}")))).collect();
    sleep(secs(3)).await;
    let began = Instant::now();
    let late = fleet.get(0, "/late").await;
    assert_eq!(
        (late.status.as_u16(), late.header("retry-after"), began.elapsed()),
        (503, "1", Duration::ZERO)
    );
    for answer in join_all(queued).await {
        assert_eq!(answer.unwrap().cache.unwrap().reason(), Some(Reason::Overloaded));
    }
    assert_eq!(route(&fleet.caches[0]).refused, 11);
}

#[tokio::test(start_paused = true)]
async fn calls_that_time_out_shrink_the_limit() {
    let cache = Cache::in_memory();
    let layer = CacheLayer::new(&cache).fill_timeout(ms(200));
    crawl(&layer, &pool(100, |_| secs(60)), "", 32).await;
    assert_eq!(route(&cache).fill_limit, 4);
    crawl(&layer, &pool(100, |_| ms(5)), "", 32).await;
    assert!(route(&cache).fill_limit >= 16);
}

#[tokio::test(start_paused = true)]
async fn calls_for_a_key_that_keeps_failing_are_spaced_out() {
    let fleet = Fleet::new(Store::Memory, Origin::new(|_| Reply::ok("").status(500)), identity).await;
    let mut callers = Vec::new();
    for _ in 0..2000 {
        callers.push(fleet.start(0, get("/broken")));
        sleep(ms(1)).await;
    }
    assert!(join_all(callers).await.into_iter().all(|answer| answer.unwrap().status == 500));
    assert!(fleet.origin.calls() <= 16, "{}", fleet.origin.calls());

    fleet.origin.set(|_| Reply::ok("mended"));
    let began = Instant::now();
    assert_eq!(fleet.get(0, "/broken").await.text(), "mended");
    assert!(began.elapsed() <= ms(200));
}

#[tokio::test]
async fn queued_fills_do_not_poll_a_redis_that_refuses_pushes() {
    let fleet = Fleet::new(Store::Redis, Origin::versions(), |layer| layer.max_fills(1)).await;
    let redis = fleet.redis.as_ref().unwrap();
    fleet.origin.hold();
    let _queued: Vec<_> = (0..=500).map(|key| fleet.start(0, get(&format!("/{key}")))).collect();
    fleet.until_waiting(500).await;
    let calls = |command: &str| {
        let stats = redis.cli(&["info", "commandstats"]);
        let line = stats.lines().find_map(|line| line.strip_prefix(&format!("cmdstat_{command}:calls=")));
        line.map_or(0, |line| line.split(',').next().unwrap().parse::<u32>().unwrap())
    };
    redis.cli(&["config", "resetstat"]);
    redis.cli(&["acl", "setuser", "default", "resetchannels"]);
    // Each node reads the time once for each look that stands in for a push.
    until("the nodes have looked several times", || calls("time") >= 30).await;
    assert!(calls("evalsha") < 300, "{}", calls("evalsha"));
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_fails_slowly_takes_down_no_other() {
    let layer = CacheLayer::new(&Cache::in_memory());
    let app = App::new(service_fn(async |request: Request<String>| {
        let (status, cost) =
            if request.uri().path().starts_with("/bad") { (500, ms(500)) } else { (200, ms(10)) };
        sleep(cost).await;
        Ok(Response::builder().status(status).body(String::new()).unwrap())
    }));
    let mut healthy = Vec::new();
    for step in 0..1200 {
        if step % 200 == 0 {
            healthy.push(visit(&layer, &app, format!("/good/{step}")));
        }
        visit(&layer, &app, format!("/bad/{step}"));
        sleep(ms(16)).await;
    }
    for (answer, took) in join_all(healthy).await.into_iter().map(Result::unwrap) {
        assert!(answer.status == 200 && took <= secs(2), "{answer:?} {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_wait_refuses_nobody_while_the_limit_is_still_growing() {
    let layer = CacheLayer::new(&Cache::in_memory()).wait(secs(1));
    let visits = crawl(&layer, &pool(500, |_| secs(1)), "", 500).await;
    assert!(visits.iter().all(|(answer, took)| answer.status == 200 && *took <= ms(1500)));
}

#[tokio::test(start_paused = true)]
async fn the_queued_refreshes_of_one_layer_leave_room_for_anothers() {
    let cache = Cache::in_memory();
    let layer = || CacheLayer::new(&cache).strategy(Strategy::logical_expiry()).max_fills(1);
    let (slow, quick) = (Origin::versions(), Origin::versions());
    let (search, pages) = (layer().layer(slow.clone()), layer().layer(quick.clone()));
    for is_stale in [false, true] {
        for key in 0..80 {
            send(search.clone(), get(&format!("/search/{key}"))).await;
            sleep(ms(1)).await;
        }
        send(pages.clone(), get("/page")).await;
        if !is_stale {
            cache.purge(Purge::all().soft()).await.unwrap();
            slow.hold();
        }
    }
    quick.called(2).await;
    assert_eq!(route(&cache).queued, 16);
}
