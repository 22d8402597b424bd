//! A body of unknown length that outgrows `max_body` still reaches each reader that has begun.

use std::convert::identity;

use crate::rig::{Feeds, KIB, MIB, SHARED, chunk_keys, file, open_everywhere};
use crate::support::{Fleet, Reply, Store, on_both_stores};

on_both_stores!(each_reader_gets_it_whole_at_its_own_pace, the_origin_is_let_go_with_the_last_reader);

async fn each_reader_gets_it_whole_at_its_own_pace(store: Store) {
    for memory in [0, 256 << 20] {
        let (feeds, body) = (Feeds::default(), file(6 * MIB + 3, 1));
        let fleet =
            Fleet::with(store, feeds.origin(SHARED), |it| it.body_memory(memory), |it| it.max_body(MIB))
                .await;
        let clients = open_everywhere(&fleet).await;
        (0..body.len())
            .step_by(100 * KIB)
            .for_each(|at| feeds.send(1, body.slice(at..body.len().min(at + 100 * KIB))));
        feeds.end(1);
        // Each stalls until those before it have finished.
        for client in clients.into_iter().rev() {
            assert!(client.rest().await.unwrap() == body);
        }
        fleet.origin.set(Reply::version);
        assert_eq!(fleet.get(1, "/file").await.text(), "v2");
    }
}

async fn the_origin_is_let_go_with_the_last_reader(store: Store) {
    let feeds = Feeds::default();
    let fleet = Fleet::with(store, feeds.origin(SHARED), identity, |layer| layer.max_body(MIB)).await;
    let mut clients = open_everywhere(&fleet).await;
    let mut last = clients.pop().unwrap();
    drop(clients);
    for seed in 0..3 {
        feeds.send(1, file(MIB, seed));
        assert!(last.read(MIB).await == file(MIB, seed));
    }
    drop(last);
    feeds.until_dropped(1).await;
}

#[tokio::test]
async fn an_endless_body_takes_bounded_room_in_redis() {
    let (feeds, piece) = (Feeds::default(), file(MIB, 1));
    let fleet = Fleet::with(Store::Redis, feeds.origin(SHARED), identity, |layer| layer.max_body(MIB)).await;
    let mut follower = open_everywhere(&fleet).await.pop().unwrap();
    (0..200).for_each(|_| feeds.send(1, piece.clone()));
    for _ in 0..100 {
        assert!(follower.read(MIB).await == piece);
    }
    let chunks = chunk_keys(fleet.redis.as_ref().unwrap()).len();
    assert!(chunks < 300, "{chunks} chunks of 256 KiB");
}
