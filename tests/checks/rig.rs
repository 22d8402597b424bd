//! Visitors at a steady pace, and what the checks make of them.

use http::request::Builder;
use tokio::time::sleep;
use tower_stampede::{Cache, CheckedPath, Verdict};

use crate::support::{Answer, Call, Fleet, Reply, get, ms, until};

pub fn public(body: impl Into<bytes::Bytes>) -> Reply {
    Reply::ok(body).header("cache-control", "public, max-age=600")
}

/// No rule for sharing can know that the user agent chooses this page.
pub fn by_agent(call: &Call) -> Reply {
    public(format!("secret of {}", call.header("user-agent")))
}

pub fn as_agent(target: &str, agent: usize) -> Builder {
    get(target).header("user-agent", format!("agent{agent}"))
}

/// Sends requests to the first node, 25 ms apart. A verdict takes time, so these tests cannot do without it.
pub async fn browse(fleet: &Fleet, requests: usize, request: impl Fn(usize) -> Builder) -> Vec<Answer> {
    let mut answers = Vec::new();
    for turn in 0..requests {
        answers.push(fleet.send(0, request(turn)).await);
        sleep(ms(25)).await;
    }
    answers
}

pub fn row(cache: &Cache, path: &str) -> Option<CheckedPath> {
    cache.checks().paths.into_iter().find(|row| row.path == path)
}

pub fn verdict(cache: &Cache, path: &str) -> Option<Verdict> {
    row(cache, path).map(|row| row.verdict)
}

pub async fn until_verdict(cache: &Cache, path: &str, expected: Verdict) -> CheckedPath {
    until(&format!("{path} is {expected}"), || verdict(cache, path) == Some(expected)).await;
    row(cache, path).unwrap()
}

/// Returns how many of them would have hit.
pub async fn until_shadowed(fleet: &Fleet, requests: u64) -> u64 {
    let sum = |pick: fn(&Cache) -> u64| fleet.caches.iter().map(pick).sum::<u64>();
    until("the requests are judged", || sum(|cache| cache.checks().requests) == requests).await;
    sum(|cache| cache.checks().would_hit)
}

/// Stale and personal verdicts on any node.
pub fn alarms(fleet: &Fleet) -> u64 {
    fleet.total(|stats| {
        let counts = stats.routes.iter().flat_map(|route| &route.checks_by_verdict);
        counts.filter(|(verdict, _)| *verdict >= Verdict::Stale).map(|(_, count)| count).sum()
    })
}
