//! Passwords and ACL users.

use std::fs;
use std::sync::Arc;

use tempfile::NamedTempFile;
use tower_stampede::{Purge, RedisState};

use crate::fleet::{Fleet, builder, until};
use crate::support::Redis;

/// The rules of the manual's `ACL SETUSER` line, so that what it advises is what is tested.
pub fn documented_acl() -> Vec<&'static str> {
    let (_, command) = include_str!("../../docs/redis.md").split_once("ACL SETUSER ").unwrap();
    command.split("```").next().unwrap().split_whitespace().collect()
}

pub fn add_documented_user(redis: &Redis) {
    assert_eq!(redis.cli(&[&["acl", "setuser"], &documented_acl()[..]].concat()), "OK");
}

/// Puts the documented user into a URL.
pub fn as_documented_user(url: &str) -> String {
    url.replace("://", "://shop:PASSWORD@")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_password_may_hold_any_character_once_escaped() {
    let redis = Redis::start_with(&["--requirepass", "p@ss/w:rd#?%+é"]);
    let url = format!("redis://:p%40ss%2Fw:rd%23%3F%25+é@127.0.0.1:{}", redis.port());
    Fleet::healthy(&url).await.works_as_one("/shop").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_password_is_reported_without_the_secret() {
    const SECRET: &str = "hunter2";
    let log = NamedTempFile::new().unwrap();
    let writer = Arc::new(log.reopen().unwrap());
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(writer).init();

    let with_secret = format!(":{SECRET}@");
    let servers: [(&[&str], &str); 3] = [
        (&["--requirepass", "right"], &with_secret),
        (&["--requirepass", "right"], ""),
        // This server quotes the password back.
        (&["--rename-command", "AUTH", ""], &with_secret),
    ];
    for (arguments, login) in servers {
        let redis = Redis::start_with(arguments);
        let url = redis.url().replace("://", &format!("://{login}"));
        let fleet = Fleet::new(|| builder(&url));
        let problem = fleet.reaches(RedisState::Rejected).await;
        assert!(problem.contains("user name or password"), "{problem}");
        fleet.works_apart("/shop").await;

        let node = &fleet.nodes[0];
        let errors = (node.ready().await.unwrap_err(), node.purge(Purge::all()).await.unwrap_err());
        let shown = format!("{errors:?} {:?} {node:?} {:?}", node.stats(), builder(&url));
        assert!(!shown.contains(SECRET), "{shown}");
    }
    let log = fs::read_to_string(log.path()).unwrap();
    assert!(log.contains("Redis rejects this node") && !log.contains(SECRET));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_acl_is_enough() {
    let redis = Redis::start();
    add_documented_user(&redis);
    let fleet = Fleet::healthy(&as_documented_user(&redis.url())).await;
    fleet.works_as_one("/shop").await;
    assert!(fleet.nodes.iter().all(|node| node.stats().redis.errors == 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_who_lacks_any_documented_permission_is_never_healthy() {
    let redis = Redis::start();
    let url = as_documented_user(&redis.url());
    let acl = documented_acl();
    // Some managed servers refuse INFO whatever the user may do.
    for missing in acl.iter().filter(|rule| rule.starts_with(['+', '~', '&']) && **rule != "+info") {
        let rules = acl.iter().filter(|rule| *rule != missing).copied();
        redis.cli(&["acl", "deluser", acl[0]]);
        redis.cli(&["script", "flush"]);
        assert_eq!(redis.cli(&["acl", "setuser"].into_iter().chain(rules).collect::<Vec<_>>()), "OK");

        let node = builder(&url).build().unwrap();
        until("the node has tried", async || node.stats().redis.state != RedisState::Connecting).await;
        let problem = node.stats().redis.problem.unwrap_or_default();
        assert!(problem.contains("permission"), "without {missing}: {problem:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_permission_that_is_withdrawn_is_noticed_and_one_that_returns_is_used() {
    let redis = Redis::start();
    let fleet = Fleet::healthy(&redis.url()).await;
    redis.cli(&["acl", "setuser", "default", "-hset"]);
    fleet.works_apart("/withdrawn").await;
    assert!(fleet.reaches(RedisState::Rejected).await.contains("(HSET)"));
    redis.cli(&["acl", "setuser", "default", "+hset"]);
    fleet.works_as_one("/returned").await;
}
