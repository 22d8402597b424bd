//! A function cache has a budget of its own, apart from the pages that use it.

use std::convert::Infallible;

use futures_util::future::join_all;
use http::{Request, Response};
use tower::{Layer, service_fn};
use tower_stampede::{Cache, CacheLayer, LoadError};

use crate::rig::{Names, name, text};
use crate::support::{Origin, get, secs, send, until};

#[tokio::test(start_paused = true)]
async fn pages_that_hold_every_place_can_read_values_in_tasks_of_their_own() {
    let cache = Cache::builder().max_fills(10).build().unwrap();
    let (names, db) = (Names::new(&cache, "shop").max_fills(3), Origin::versions());
    db.hold();
    let origin = db.clone();
    let pages = CacheLayer::new(&cache).layer(service_fn(move |request: Request<String>| {
        let read =
            tokio::spawn(name(names.clone(), origin.clone(), request.uri().path()[1..].parse().unwrap()));
        async move { Ok::<_, Infallible>(Response::new(text(read.await.unwrap()))) }
    }));
    let visits: Vec<_> =
        (0..10).map(|id| tokio::spawn(send(pages.clone(), get(&format!("/{id}"))))).collect();
    until("seven values queue", || cache.stats().waiting == 7).await;
    assert_eq!(db.calls(), 3);
    db.release();
    assert!(join_all(visits).await.into_iter().all(|page| page.unwrap().text().starts_with('v')));
}

#[tokio::test(start_paused = true)]
async fn the_cap_holds_for_values_that_a_page_reads_in_its_own_task() {
    let cache = Cache::in_memory();
    let (names, db) = (Names::new(&cache, "shop").max_fills(2), Origin::versions());
    db.hold();
    let origin = db.clone();
    let page = CacheLayer::new(&cache).layer(service_fn(move |_: Request<String>| {
        let reads = join_all((0..5).map(|id| name(names.clone(), origin.clone(), id)));
        async move { Ok::<_, Infallible>(Response::new(reads.await.len().to_string())) }
    }));
    let visit = tokio::spawn(send(page, get("/")));
    until("three values queue", || cache.stats().waiting == 3).await;
    assert_eq!(db.calls(), 2);
    db.release();
    assert_eq!(visit.await.unwrap().text(), "5");
}

#[tokio::test(start_paused = true)]
async fn a_list_that_gets_no_turn_is_refused_and_calls_no_loader() {
    let (names, db) =
        (Names::new(&Cache::in_memory(), "shop").max_fills(1).wait(secs(2)), Origin::versions());
    db.hold();
    let _first = tokio::spawn(name(names.clone(), db.clone(), 0));
    db.called(1).await;
    let list =
        names.get_many([1, 2], async |_| -> Result<Vec<(u32, String)>, String> { panic!("it has no place") });
    assert!(matches!(list.await, Err(LoadError::Overloaded)));
}
