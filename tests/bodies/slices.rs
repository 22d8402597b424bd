//! A file over `max_body` leaves the origin once, slice by slice.

use bytes::Bytes;
use http::Request;
use tokio::time::sleep;
use tower::Layer;
use tower_stampede::{CacheLayer, Purge, Strategy, warm};

use crate::rig::{file, open, range, serve, serving};
use crate::support::{Call, Fleet, Origin, Reply, Store, get, ms, on_both_stores, secs, send};

on_both_stores!(
    each_slice_is_fetched_once,
    a_seek_fetches_only_its_slices,
    a_cold_file_is_sliced_wherever_its_first_client_seeks,
    slices_of_two_versions_are_never_joined,
    a_purge_reaches_every_slice,
    a_changed_file_costs_its_neighbours_nothing,
    a_later_range_that_is_ignored_still_gives_its_slice,
    a_failing_slice_heeds_retry_after,
    files_that_are_not_sliced_still_work,
    a_private_file_is_shared_with_nobody,
    a_slice_that_may_not_be_shared_reaches_only_its_own_caller,
    a_warm_up_fetches_every_slice,
    a_200_with_a_part_is_not_the_whole_file,
    a_signed_request_gets_no_slice_range,
    releases_share_no_slice,
    a_slice_outlives_max_ttl_while_its_file_is_unchanged,
);

fn sliced(layer: CacheLayer) -> CacheLayer {
    layer.max_body(2500).slice(1000)
}

fn video() -> Bytes {
    file(9500, 1)
}

async fn ranges_asked(origin: &Origin) -> Vec<String> {
    let mut asked = Vec::new();
    for number in 1..=origin.calls() {
        asked.push(origin.called(number).await.header("range").replace("bytes=", ""));
    }
    asked
}

async fn each_slice_is_fetched_once(store: Store) {
    let fleet = Fleet::new(store, serving(&video()), sliced).await;
    for answer in fleet.herd(20, |_| get("/file")).answers().await {
        assert!(answer.status == 200 && answer.body == video() && answer.header("content-length") == "9500");
        assert_eq!(answer.header("content-range"), "");
    }
    assert_eq!([fleet.origin.calls() as u64, fleet.total(|stats| stats.requests)], [10, 20]);
}

async fn releases_share_no_slice(store: Store) {
    let fleet = Fleet::new(store, serving(&video()), |layer| sliced(layer).release("old")).await;
    fleet.get(0, "/file").await;
    // It has the same length and validator.
    let rebuilt = file(9500, 2);
    let new = sliced(CacheLayer::new(&fleet.caches[0])).release("new").layer(serving(&rebuilt));
    assert!(send(new, get("/file")).await.body == rebuilt);
    assert!(fleet.get(1, "/file").await.body == video());
}

async fn a_slice_outlives_max_ttl_while_its_file_is_unchanged(store: Store) {
    let fleet = Fleet::new(store, serving(&video()), |layer| sliced(layer).max_ttl(ms(50))).await;
    fleet.get(0, "/file").await;
    sleep(ms(60)).await;
    assert!(fleet.get(0, "/file").await.body == video());
    assert_eq!(fleet.origin.calls(), 11);
}

async fn a_seek_fetches_only_its_slices(store: Store) {
    let fleet = Fleet::new(store, serving(&video()), sliced).await;
    let answer = fleet.send(0, range("4990-5009")).await;
    assert!(answer.body == video()[4990..5010] && answer.header("content-range") == "bytes 4990-5009/9500");
    assert!(fleet.send(1, range("-10")).await.body == video()[9490..]);
    assert_eq!(fleet.send(2, get("/file").method("HEAD")).await.header("content-length"), "9500");
    assert_eq!(fleet.send(2, get("/file").header("if-none-match", "\"a\"")).await.status, 304);
    assert_eq!(fleet.send(2, range("9500-")).await.status, 416);
    assert_eq!(ranges_asked(&fleet.origin).await, ["4000-4999", "5000-5999", "9000-9499"]);
}

async fn a_cold_file_is_sliced_wherever_its_first_client_seeks(store: Store) {
    for (wanted, status, bytes, asked) in [
        ("9200-", 206, 9200..9500, &["9000-9999"][..]),
        ("-10", 206, 9490..9500, &["0-999", "9000-9499"]),
        ("9700-", 416, 0..0, &["9000-9999"]),
        ("12000-", 416, 0..0, &["12000-12999", "0-999"]),
        ("99999999999999999999-", 416, 0..0, &["0-999"]),
    ] {
        let fleet = Fleet::new(store, serving(&video()), sliced).await;
        let answer = fleet.send(0, range(wanted)).await;
        assert!(answer.status == status && answer.body == video()[bytes], "{wanted}");
        assert_eq!(ranges_asked(&fleet.origin).await, asked);
        assert!(fleet.get(1, "/file").await.body == video());
        assert_eq!(fleet.origin.calls(), 10 + usize::from(wanted == "12000-"), "{wanted}");
    }
}

async fn slices_of_two_versions_are_never_joined(store: Store) {
    let fleet = Fleet::new(store, serving(&video()), sliced).await;
    let mut client = open(&fleet, 0, get("/file")).await;
    client.read(2000).await;
    fleet.origin.set(|call| serve(call, &file(9500, 2), "\"b\""));
    assert!(client.rest().await.is_err());
    fleet.sync().await;
    assert!(fleet.get(1, "/file").await.body == file(9500, 2));
}

async fn a_purge_reaches_every_slice(store: Store) {
    let fleet = Fleet::new(store, serving(&video()), sliced).await;
    fleet.get(0, "/file").await;
    for (seed, purge) in [(2, Purge::path("/file")), (3, Purge::tag("files"))] {
        fleet.origin.set(move |call| serve(call, &file(9500, seed), "\"a\""));
        fleet.purge(purge).await;
        assert!(fleet.get(1, "/file").await.body == file(9500, seed));
    }
}

async fn a_changed_file_costs_its_neighbours_nothing(store: Store) {
    let fleet = Fleet::new(store, serving(&video()), sliced).await;
    fleet.get(0, "/download?id=1").await;
    let changing = open(&fleet, 0, get("/download?id=2")).await;
    fleet.origin.set(|call| serve(call, &file(9500, 2), "\"b\""));
    assert!(changing.rest().await.is_err());
    fleet.sync().await;
    assert!(fleet.get(1, "/download?id=1").await.body == video());
}

async fn a_later_range_that_is_ignored_still_gives_its_slice(store: Store) {
    let fleet = Fleet::new(store, serving(&video()), sliced).await;
    let client = open(&fleet, 0, get("/file")).await;
    fleet.origin.set(|_| Reply::ok(video()).header("etag", "\"a\"").header("content-length", "9500"));
    assert!(client.rest().await.unwrap() == video());
    assert_eq!((fleet.get(1, "/file").await.body == video(), fleet.origin.calls()), (true, 10));
}

async fn a_failing_slice_heeds_retry_after(store: Store) {
    let fleet = Fleet::new(store, serving(&video()), |layer| sliced(layer).max_retry_after(secs(600))).await;
    fleet.send(0, range("0-9")).await;
    fleet.origin.set(|_| Reply::ok("").status(503).header("retry-after", "600"));
    for node in [0, 1, 2, 0] {
        assert!(fleet.send(node, range("5000-5009")).await.status == 503);
    }
    assert_eq!(fleet.origin.calls(), 1 + fleet.opinions());
}

async fn files_that_are_not_sliced_still_work(store: Store) {
    type Server = fn(&Call, &Bytes) -> Reply;
    let (strong, weak): (Server, Server) =
        (|call, file| serve(call, file, "\"a\""), |call, file| serve(call, file, "W/\"a\""));
    let ignores_ranges: Server = |_, file| Reply::ok(file.clone()).header("etag", "\"a\"");
    for (length, server, calls) in [
        (1000, strong, 1),
        (2500, strong, 2),
        (2500, ignores_ranges, 1),
        (9500, ignores_ranges, 2),
        (9500, weak, 4),
    ] {
        let fleet = Fleet::new(store, Origin::new(move |call| server(call, &file(length, 1))), sliced).await;
        for node in [0, 1] {
            let answer = fleet.get(node, "/file").await;
            assert!(answer.status == 200 && answer.body == file(length, 1), "{length}");
        }
        assert_eq!(fleet.origin.calls(), calls, "{length}");
    }
}

async fn a_200_with_a_part_is_not_the_whole_file(store: Store) {
    // With a length the parts serve as slices. Without one, or for a small file, the whole is fetched.
    for (length, states_length, calls) in
        [(9500, true, 10), (9500, false, 4), (2000, true, 2), (500, true, 1)]
    {
        let origin = Origin::new(move |call| {
            let reply = serve(call, &file(length, 1), "\"a\"").status(200);
            reply.edit(|response| {
                if let Some(length) =
                    http_body::Body::size_hint(response.body()).exact().filter(|_| states_length)
                {
                    response.headers_mut().insert("content-length", length.into());
                }
            })
        });
        let fleet = Fleet::new(store, origin, sliced).await;
        for node in [0, 1] {
            let answer = fleet.get(node, "/file").await;
            assert!(answer.body == file(length, 1) && answer.header("content-range").is_empty(), "{length}");
        }
        assert_eq!(fleet.origin.calls(), calls, "{length}");
    }
}

async fn a_signed_request_gets_no_slice_range(store: Store) {
    let fleet = Fleet::new(store, serving(&video()), |layer| sliced(layer).ignore_credentials(true)).await;
    fleet.send(0, range("0-9")).await;
    for request in [get("/file").header("authorization", "a"), get("/file?X-Amz-Signature=a")] {
        assert!(fleet.send(0, request).await.body == video());
    }
    assert_eq!(ranges_asked(&fleet.origin).await, ["0-999", "", ""]);
}

async fn a_private_file_is_shared_with_nobody(store: Store) {
    let origin = Origin::new(|call| serve(call, &file(9500, call.header("cookie").len() as u64), "\"a\""));
    let fleet = Fleet::new(store, origin, sliced).await;
    for cookie in ["", "a=1", "a=22"] {
        let request = if cookie.is_empty() { get("/file") } else { get("/file").header("cookie", cookie) };
        let answer = fleet.send(0, request).await;
        assert!(answer.status == 200 && answer.body == file(9500, cookie.len() as u64), "{cookie}");
    }
}

async fn a_slice_that_may_not_be_shared_reaches_only_its_own_caller(store: Store) {
    let origin = Origin::new(|call| {
        let reply = serve(call, &video(), "\"a\"");
        if call.header("range") == "bytes=3000-3999" {
            reply.header("cache-control", "no-store")
        } else {
            reply
        }
    });
    let fleet = Fleet::new(store, origin, sliced).await;
    for _ in 0..4 {
        assert!(fleet.send(0, range("3500-4499")).await.body == video()[3500..4500]);
    }
    assert_eq!(fleet.origin.calls(), 2 + 4);
}

async fn a_warm_up_fetches_every_slice(store: Store) {
    let fleet =
        Fleet::new(store, serving(&video()), |layer| sliced(layer).strategy(Strategy::warmed_only())).await;
    let request = Request::get("http://shop.test/file").body(String::new()).unwrap();
    assert!(warm(fleet.nodes[0].clone(), [request], 1).await[0].is_cached());
    assert_eq!(fleet.origin.calls(), 10);
    assert_eq!((fleet.get(1, "/file").await.body == video(), fleet.origin.calls()), (true, 10));
}

#[tokio::test(start_paused = true)]
async fn slices_outlast_their_files_lifetime_and_are_then_revalidated() {
    let fleet = Fleet::new(Store::Memory, serving(&video()), sliced).await;
    fleet.get(0, "/file").await;
    for (pause, calls) in [(61, 11), (200, 12), (200, 13), (200, 24)] {
        sleep(secs(pause)).await;
        assert_eq!((fleet.get(0, "/file").await.body == video(), fleet.origin.calls()), (true, calls));
        assert_eq!(fleet.origin.called(calls).await.header("if-none-match"), "\"a\"");
    }
}
