//! What the cache tells of the origin, of its routes, of one entry and of other nodes.

use std::convert::identity;

use http::Request;
use tokio::time::{advance, sleep};
use tower::Layer;
use tower_stampede::{Cache, CacheLayer, EntryState, Purge, Reason};

use crate::support::{Fleet, Origin, Reply, Store, get, ms, on_both_stores, secs, send};

on_both_stores!(looking_at_an_entry_fills_nothing);

#[tokio::test(start_paused = true)]
async fn every_call_counts_once_under_its_route() {
    let cache = Cache::in_memory();
    let origin = Origin::new(|call| {
        call.head.uri.path()[1..].parse().map_or(Reply::Error, |status| Reply::ok("four").status(status))
    });
    let service = CacheLayer::new(&cache).layer(CacheLayer::new(&cache).name("shop").layer(origin.clone()));
    for request in [get("/200"), get("/200"), get("/302"), get("/404"), get("/error"), Request::post("/500")]
    {
        send(service.clone(), request).await;
    }
    origin.hold();
    let slow = tokio::spawn(send(service.clone(), Request::post("/201")));
    let left = tokio::spawn(send(service, Request::post("/202")));
    sleep(ms(100)).await;
    left.abort();
    sleep(secs(3)).await;
    origin.release();
    slow.await.unwrap();

    let stats = cache.stats();
    let (shop, origin) = (&stats.routes[1], &stats.routes[1].origin);
    assert_eq!((shop.name.as_str(), shop.hits, origin.bytes), ("shop", 1, 20));
    assert_eq!(
        [origin.successes, origin.redirects, origin.client_errors, origin.server_errors, origin.unanswered],
        [2, 1, 1, 1, 1]
    );
    let within = |time| origin.latency_buckets.iter().find(|(bound, _)| *bound == time).unwrap().1;
    assert_eq!([within(ms(2500)), within(secs(5))], [5, 6]);
    assert_eq!(shop.not_stored_by_reason, [(Reason::Status, 1), (Reason::OriginFailed, 1)]);
}

#[tokio::test]
async fn the_costliest_paths_name_their_cause_and_keep_no_secret() {
    let origin = Origin::new(|call| match call.head.uri.path() {
        "/blog" => Reply::ok("").header("set-cookie", "visit=secret; Path=/"),
        "/varied" => Reply::ok("").header("vary", "user-agent"),
        _ => Reply::ok(""),
    });
    let fleet =
        Fleet::new(Store::Memory, origin, |layer| layer.name("site").partition_cookies(["shop"])).await;
    for (count, request) in [
        (9, &(|_| get("/blog?secret")) as &dyn Fn(usize) -> _),
        (8, &|_| get("/me").header("cookie", "id=secret")),
        (7, &|number| get("/varied").header("user-agent", number)),
        (6, &|number| get(&format!("/list?secret={number}"))),
        (5, &|number| get("/prices").header("cookie", format!("shop=secret{number}"))),
    ] {
        for number in 0..count {
            fleet.send(0, request(number)).await;
        }
    }
    let paths = fleet.caches[0].costliest_paths();
    let lines: Vec<_> = paths
        .iter()
        .map(|it| {
            format!("{} {} {} {} {}", it.route, it.path, it.origin_calls, it.reason, it.culprits.join(" "))
        })
        .collect();
    assert_eq!(
        lines,
        [
            "site /blog 9 set-cookie cookie:visit",
            "site /me 8 credentials cookie:id",
            "site /varied 7 vary-miss user-agent",
            "site /list 6 query ",
            "site /prices 5 partition cookie:shop",
        ]
    );
    assert_eq!(
        fleet.caches[0].stats().not_stored_by_reason,
        [(Reason::Credentials, 8), (Reason::SetCookie, 9)]
    );
}

async fn looking_at_an_entry_fills_nothing(store: Store) {
    let origin = Origin::new(|_| {
        Reply::ok("page").header("vary", "accept").header("cache-control", "max-age=600").header("age", "100")
    });
    let fleet = Fleet::new(store, origin, identity).await;
    let look = async || {
        CacheLayer::new(fleet.caches.last().unwrap())
            .name("shop")
            .inspect(get("/a").header("accept", "a/a").body(()).unwrap())
            .await
            .unwrap()
    };
    assert_eq!(look().await.state, EntryState::Absent);
    for accept in ["a/a", "b/b"] {
        fleet.send(0, get("/a").header("accept", accept)).await;
    }
    let info = look().await;
    assert_eq!(
        (info.state, info.variants, info.size, info.route.as_str()),
        (EntryState::Fresh, 2, Some(4), "shop")
    );
    assert!(
        info.vary == ["accept"]
            && info.lifetime == Some(secs(600))
            && (secs(100)..secs(130)).contains(&info.age.unwrap()),
        "{info:?}"
    );
    for (purge, state) in [(Purge::all().soft(), EntryState::Stale), (Purge::all(), EntryState::Purged)] {
        fleet.caches[0].purge(purge).await.unwrap();
        let info = look().await;
        assert_eq!((info.state, info.is_purged), (state, true));
    }
    assert_eq!((fleet.origin.calls(), fleet.total(|stats| stats.requests)), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn cache_status_tells_of_a_purge_a_304_and_a_covered_error() {
    let origin = Origin::new(|call| {
        Reply::ok("")
            .status(if call.header("if-none-match").is_empty() { 200 } else { 304 })
            .header("etag", "\"a\"")
    });
    let fleet =
        Fleet::new(Store::Memory, origin, |layer| layer.ttl(secs(10)).stale_if_error(secs(600))).await;
    let status = async || fleet.get(0, "/").await.header("cache-status").to_owned();
    assert_eq!(status().await, "stampede; fwd=uri-miss; stored");
    fleet.purge(Purge::all()).await;
    assert_eq!(status().await, "stampede; fwd=uri-miss; stored; detail=purged");
    advance(secs(11)).await;
    assert_eq!(status().await, "stampede; fwd=stale; fwd-status=304; stored");
    advance(ms(11_500)).await;
    fleet.origin.set(|_| Reply::ok("").status(502));
    assert_eq!(status().await, "stampede; fwd=stale; fwd-status=502; ttl=-2; detail=origin-failed");
}

#[tokio::test]
async fn a_node_reads_the_others_reports_until_they_are_old() {
    let fleet = Fleet::new(Store::Redis, Origin::versions(), identity).await;
    for (node, report) in [(0, "own"), (1, "old"), (1, "new")] {
        fleet.caches[node].report_to_fleet(report.as_bytes()).await.unwrap();
    }
    let reports = fleet.caches[0].fleet_reports().await.unwrap();
    assert!(matches!(&*reports, [report] if report.bytes == "new" && report.age <= secs(5)), "{reports:?}");
    assert!(fleet.caches[0].report_to_fleet(&vec![0; 70_000]).await.is_err());
    crate::support::until("they have expired", || {
        fleet.redis.as_ref().unwrap().keys().iter().all(|key| !key.contains("reports"))
    })
    .await;
    assert_eq!(fleet.caches[0].fleet_reports().await.unwrap(), []);
}
