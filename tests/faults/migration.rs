//! A full purge log of an earlier format is moved into buckets, though that takes longer than a timeout.

use std::time::{Duration, Instant};

use tower_stampede::Outcome;

use crate::fixture::{Shop, restored};
use crate::fleet::{builder, until};

/// Fills the log up to its 100,000 marks, with targets that reach nothing.
const FILL: &str = r"
    local sequence, count = unpack(redis.call('HMGET', KEYS[1], 'sequence', 'count'))
    for n = count + 1, 100000 do
      sequence = sequence + 1
      redis.call('ZADD', KEYS[2], sequence, 'hard:' .. redis.sha1hex(n):sub(1, 16))
    end
    redis.call('HSET', KEYS[1], 'sequence', sequence, 'count', 100000)
    return redis.call('ZCARD', KEYS[2])
";

#[tokio::test(flavor = "multi_thread")]
async fn a_full_log_keeps_its_entries_and_its_purges_under_the_default_timeout() {
    let redis = restored(3);
    assert_eq!(redis.cli(&["eval", FILL, "2", "shop:{log}:head", "shop:{log}:marks"]), "100000");
    redis.cli(&["config", "set", "slowlog-log-slower-than", "50000"]);
    redis.cli(&["slowlog", "reset"]);

    let began = Instant::now();
    let node = || builder(&redis.url()).redis_timeout(Duration::from_millis(250)).build().unwrap();
    let shops = [(); 3].map(|()| Shop::with(node(), "new"));
    for shop in &shops {
        until("the log is read", async || shop.cache.ready().await.is_ok()).await;
    }
    let slowest = redis.cli(&["slowlog", "get", "1"]);
    println!("ready after {:.2?}; the script took {:?} µs", began.elapsed(), slowest.lines().nth(2));

    assert!(!redis.keys().contains(&"shop:{log}:marks".into()));
    for shop in &shops {
        let kept = shop.get("/kept", "").await;
        assert_eq!((kept.text().as_str(), kept.outcome()), ("old /kept", Outcome::Hit));
        assert_eq!(shop.get("/by-tag", "").await.text(), "new /by-tag");
    }
}
