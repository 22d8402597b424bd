//! A login that changes while the cache runs.

use std::time::Duration;

use tokio::sync::watch;
use tower_stampede::{CacheBuilder, RedisState};

use crate::fleet::{Fleet, NODES, builder, until};
use crate::support::Redis;

/// Each user's password is its name after `secret-`. With no user, the login cannot be had.
fn logging_in(url: &str, user: &watch::Sender<Option<&'static str>>, interval: Duration) -> CacheBuilder {
    let user = user.subscribe();
    builder(url).redis_login(interval, move || {
        let user = *user.borrow();
        async move { user.map(|user| (user.to_owned(), format!("secret-{user}"))).ok_or("no token".into()) }
    })
}

fn with_users() -> Redis {
    let redis = Redis::start();
    for user in ["old", "new"] {
        redis.cli(&["acl", "setuser", user, "on", &format!(">secret-{user}"), "~*", "&*", "+@all"]);
    }
    redis
}

async fn all_connections_are_of(redis: &Redis, user: &str) {
    let count = || redis.cli(&["client", "list"]).matches(&format!(" user={user} ")).count();
    until("both connections of each node have the login", async || count() == 2 * NODES).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn open_connections_take_on_a_new_login_before_the_old_one_ends() {
    let (redis, user) = (with_users(), watch::Sender::new(Some("old")));
    let fleet = Fleet::new(|| logging_in(&redis.url(), &user, Duration::from_millis(100)));
    fleet.works_as_one("/before").await;
    user.send_replace(Some("new"));
    all_connections_are_of(&redis, "new").await;
    assert_eq!(redis.cli(&["client", "kill", "user", "old"]), "0");
    fleet.works_as_one("/after").await;
    assert!(fleet.nodes.iter().all(|node| node.stats().redis.errors == 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_new_connection_asks_for_the_login() {
    let (redis, user) = (with_users(), watch::Sender::new(None));
    let fleet = Fleet::new(|| logging_in(&redis.url(), &user, Duration::from_secs(3600)));
    assert!(fleet.reaches(RedisState::Rejected).await.ends_with("no token"));
    user.send_replace(Some("old"));
    fleet.works_as_one("/before").await;
    user.send_replace(Some("new"));
    redis.cli(&["acl", "deluser", "old"]);
    all_connections_are_of(&redis, "new").await;
    fleet.works_as_one("/after").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_that_cannot_be_renewed_is_reported_and_stops_nothing() {
    let (redis, user) = (with_users(), watch::Sender::new(Some("old")));
    let fleet = Fleet::new(|| logging_in(&redis.url(), &user, Duration::from_millis(100)));
    for (path, next) in [("/missing", None), ("/wrong", Some("nobody"))] {
        user.send_replace(Some("old"));
        fleet.recovers().await;
        user.send_replace(next);
        let problem = fleet.reaches(RedisState::Degraded).await;
        assert!(problem.contains("not renewed") && !problem.contains("secret"), "{problem}");
        fleet.shares_and_purges(path).await;
    }
}

#[test]
fn a_login_beside_a_password_in_the_url_is_refused() {
    let builder = logging_in("redis://:secret@127.0.0.1", &watch::Sender::new(None), Duration::from_secs(1));
    assert!(builder.build().unwrap_err().to_string().contains("keep one"));
}
