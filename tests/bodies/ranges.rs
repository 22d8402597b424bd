//! A range that misses fills the whole, unless that cannot be stored.

use std::convert::identity;

use crate::rig::{Feeds, MIB, file, open, range, serve, serving};
use crate::support::{Fleet, Origin, Store, get, on_both_stores};

on_both_stores!(
    one_fill_serves_all_ranges,
    a_range_is_served_before_the_body_ends,
    ranges_of_a_file_that_is_too_large_go_side_by_side,
    a_range_of_a_private_file_is_still_right,
);

async fn one_fill_serves_all_ranges(store: Store) {
    let clip = file(MIB, 1);
    let fleet = Fleet::new(store, serving(&clip), identity).await;
    let (leader, herd) =
        fleet.gather_as(range("900000-"), 9, |caller| range(&format!("{}-", caller * 100_000))).await;
    fleet.origin.release();
    assert!(leader.await.unwrap().body == clip[900_000..]);
    for (caller, answer) in herd.answers().await.iter().enumerate() {
        assert!(answer.status == 206 && answer.body == clip[caller * 100_000..]);
    }
    assert_eq!((fleet.origin.calls(), fleet.origin.called(1).await.header("range")), (1, ""));
}

async fn a_range_is_served_before_the_body_ends(store: Store) {
    let feeds = Feeds::default();
    let fleet = Fleet::new(store, feeds.origin(&[("content-length", "10")]), identity).await;
    let clients = [open(&fleet, 0, range("1-2")).await, open(&fleet, 1, range("3-4")).await];
    assert_eq!(open(&fleet, 2, range("10-")).await.status, 416);
    assert_eq!(open(&fleet, 2, get("/file").method("HEAD")).await.headers["content-length"], "10");
    feeds.send(1, "012345");
    for (client, part) in clients.into_iter().zip(["12", "34"]) {
        assert_eq!(client.rest().await.unwrap(), part);
    }
}

async fn ranges_of_a_file_that_is_too_large_go_side_by_side(store: Store) {
    let huge = file(2000, 1);
    for first in [0, 1500] {
        let fleet = Fleet::new(store, serving(&huge), |layer| layer.max_body(1000)).await;
        let (leader, herd) =
            fleet.gather_as(range(&format!("{first}-1599")), 9, |at| range(&format!("{at}-{at}"))).await;
        fleet.origin.release_through(1);
        fleet.origin.called(11).await;
        fleet.origin.release();
        let leader = leader.await.unwrap();
        assert!(leader.status == 206 && leader.body == huge[first..1600]);
        assert!(herd.answers().await.iter().enumerate().all(|(at, answer)| answer.body == huge[at..=at]));
        assert_eq!(fleet.origin.calls(), 11);
    }
}

async fn a_range_of_a_private_file_is_still_right(store: Store) {
    let origin = Origin::new(|call| serve(call, &file(100, 1), "\"a\"").header("cache-control", "private"));
    let fleet = Fleet::new(store, origin, identity).await;
    for first in [0, 50, 0, 50] {
        let answer = fleet.send(0, range(&format!("{first}-59"))).await;
        assert_eq!(
            (answer.header("content-range"), &answer.body[..]),
            (&*format!("bytes {first}-59/100"), &file(100, 1)[first..60])
        );
    }
}
