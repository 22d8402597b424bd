//! However a body arrives, the origin gets all of it, and only a whole one within the limit is a key.

use http::HeaderMap;
use http_body::Frame;
use tokio::time::{Instant, sleep};
use tower_stampede::Outcome;

use super::{LIMIT, Search, chunk, chunked, post, upload};
use crate::support::{Store, secs, until};

#[tokio::test(start_paused = true)]
async fn the_key_does_not_depend_on_how_a_body_is_cut_into_chunks() {
    let site = Search::new(Store::Memory).await;
    assert_eq!(site.post(chunked(&["ke", "", "ttle"])).await, "v1 kettle");
    assert_eq!(site.post("kettle").await, "v1 kettle");
    let request = post().header("transfer-encoding", "chunked");
    assert_eq!(site.send(0, request, chunked(&["kett", "le"])).await.text(), "v1 kettle");
    assert_eq!(site.post(chunked(&["ke", "g"])).await, "v2 keg");
}

#[tokio::test(start_paused = true)]
async fn a_body_at_the_limit_is_cached_and_a_longer_one_arrives_whole() {
    let site = Search::new(Store::Memory).await;
    let most = "x".repeat(LIMIT);
    assert_eq!(site.post(most.clone()).await, format!("v1 {most}"));
    assert_eq!(site.post(chunked(&[&most])).await, format!("v1 {most}"));

    assert_eq!(site.post(format!("{most}a")).await, format!("v2 {most}a"));
    assert_eq!(site.post(chunked(&[&most, "a"])).await, format!("v3 {most}a"));
    assert_eq!(site.post(chunked(&[&most, "a", "b", "c"])).await, format!("v4 {most}abc"));
    let understated = post().header("content-length", 1);
    let answer = site.send(0, understated, chunked(&[&most, "a", "b"])).await;
    assert_eq!((answer.text(), answer.outcome()), (format!("v5 {most}ab"), Outcome::Bypass));
}

#[tokio::test(start_paused = true)]
async fn the_layer_holds_back_no_body_that_it_cannot_use() {
    let too_long = "x".repeat(LIMIT + 1);
    for (request, start) in [
        (post().header("content-length", LIMIT + 1), ""),
        (post(), too_long.as_str()),
        (post().method("PUT"), ""),
    ] {
        let site = Search::new(Store::Memory).await;
        let ((body, _feed), began) = (upload(&[start]), Instant::now());
        let _client = site.start(0, request, body);
        site.until_bypassed().await;
        assert!(began.elapsed() < secs(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_of_no_stated_length_goes_on_after_a_second() {
    let site = Search::new(Store::Memory).await;
    let ((body, feed), began) = (upload(&["ket"]), Instant::now());
    let client = site.start(0, post(), body);
    site.until_bypassed().await;
    assert_eq!(began.elapsed().as_secs(), 1);

    feed.send(chunk("tle")).unwrap();
    drop(feed);
    assert_eq!(client.await.unwrap().text(), "v1 kettle");
    assert_eq!([site.post("ket").await, site.post("kettle").await], ["v2 ket", "v3 kettle"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_of_a_stated_length_is_awaited() {
    let site = Search::new(Store::Memory).await;
    let (body, feed) = upload(&["ket"]);
    let client = site.start(0, post().header("content-length", 6), body);
    sleep(secs(10)).await;
    feed.send(chunk("tle")).unwrap();
    drop(feed);
    assert_eq!([client.await.unwrap().text(), site.post("kettle").await], ["v1 kettle"; 2]);
}

#[tokio::test(start_paused = true)]
async fn trailers_and_errors_reach_the_origin_and_such_a_body_is_no_key() {
    let site = Search::new(Store::Memory).await;
    let trailers = HeaderMap::from_iter([("checksum".parse().unwrap(), 7.into())]);
    assert_eq!(site.post("tea").await, "v1 tea");
    for (last, page) in [(Ok(Frame::trailers(trailers.clone())), "v2 tea"), (Err("cut".into()), "v3 tea")] {
        let (body, feed) = upload(&["tea"]);
        feed.send(last).unwrap();
        drop(feed);
        let answer = site.send(0, post(), body).await;
        assert_eq!((answer.text().as_str(), answer.outcome()), (page, Outcome::Bypass));
    }
    assert_eq!(site.received(2).await.trailers, Some(trailers));
    assert_eq!(site.received(3).await.error.as_deref(), Some("cut"));
}

impl Search {
    async fn until_bypassed(&self) {
        until("the request goes on", || self.fleet.total(|stats| stats.bypasses) == 1).await;
    }
}
