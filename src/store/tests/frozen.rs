//! Commands that are under way when Redis stops answering.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn chunk_reads_fail_as_soon_as_the_breaker_opens() {
    let redis = Redis::start();
    let settings = RedisSettings { timeout: Duration::from_millis(500), ..settings(&redis.url()) };
    let node = Node::run(Arc::new(RedisStore::new(settings).unwrap())).await;
    let body = BodyId::new(digest("/file"));
    assert_eq!(node.read_chunk(&body, 0).await.unwrap(), None);

    redis.freeze();
    // Some are on the wire and the rest queue. Their own timeout is 5 s, and the breaker opens after 1 s.
    let chunks =
        timeout(Duration::from_secs(4), join_all((0..20).map(|index| node.read_chunk(&body, index))));
    let place = main_place();
    let (chunks, record) = tokio::join!(chunks, node.read(&place));
    assert!(record.is_err());
    assert!(chunks.unwrap().iter().all(Result::is_err));
}
