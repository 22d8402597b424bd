//! Asks the sentinels where the primary is.

use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};
use parking_lot::Mutex;

use super::config::{Sentinels, Server};
use super::fault::{Fault, Kind};
use super::login::Login;
use super::reply::{Frame, Items};
use super::wire::Wire;
use super::word::words;

/// Those heard of longest ago give way.
const MOST_FOUND: usize = 16;

/// Sentinels that others have told of.
#[derive(Default)]
pub(super) struct Found(Mutex<Vec<Server>>);

impl Found {
    /// A sentinel lists only the others, so the list grows and is not replaced.
    fn remember(&self, sentinels: Vec<Server>) {
        let mut found = self.0.lock();
        found.retain(|known| !sentinels.contains(known));
        found.splice(..0, sentinels);
        found.truncate(MOST_FOUND);
    }

    fn beside(&self, given: &[Server]) -> Vec<Server> {
        self.0.lock().iter().filter(|found| !given.contains(found)).cloned().collect()
    }
}

/// The URL's sentinels are asked at once, so that a silent one costs no time. Those that were found come after them,
/// since their addresses may have passed to other hands.
pub(super) async fn reach_primary<'a, F: Future<Output = Result<Wire, Fault>>>(
    sentinels: &'a Sentinels,
    found: &Found,
    login: Option<&'a Login>,
    connect: impl Fn(Server, Option<&'a Login>) -> F,
    patience: Duration,
) -> Result<Wire, Fault> {
    let ask = |sentinel| {
        connect(sentinel, sentinels.login.as_ref()).and_then(|wire| ask(wire, &sentinels.service, patience))
    };
    let mut tried = Vec::new();
    let mut of_primary = None;
    let mut of_sentinel = None;
    for round in [sentinels.servers.clone(), found.beside(&sentinels.servers)] {
        let mut answers: FuturesUnordered<_> = round.into_iter().map(ask).collect();
        // These run side by side too, or a sentinel that names a dead primary would keep the others from being heard.
        let mut attempts = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(attempt) = attempts.next() => match attempt {
                    Ok(wire) => return Ok(wire),
                    Err(fault) => of_primary = Some(fault),
                },
                Some(answer) = answers.next() => match answer {
                    Ok((primary, _)) if tried.contains(&primary) => {}
                    Ok((primary, others)) => {
                        found.remember(others);
                        tried.push(primary.clone());
                        attempts.push(connect(primary, login).and_then(|wire| confirm_role(wire, patience)));
                    }
                    Err(fault) if fault.kind == Kind::Rejected => of_sentinel = Some(fault.within("at a sentinel")),
                    Err(_) => {}
                },
                else => break,
            }
        }
        if of_primary.is_some() {
            break;
        }
    }
    let problem = "no Redis sentinel can be reached; check that one is running at these addresses";
    Err(of_primary.or(of_sentinel).unwrap_or_else(|| Fault::new(Kind::Unavailable, problem)))
}

/// Returns the primary, and the other sentinels.
async fn ask(mut sentinel: Wire, service: &str, patience: Duration) -> Result<(Server, Vec<Server>), Fault> {
    let mut address =
        match sentinel.ask(words!["SENTINEL", "GET-MASTER-ADDR-BY-NAME", service], patience).await? {
            Frame::Null => {
                let problem = "the Redis sentinel knows no primary by that sentinelServiceName";
                return Err(Fault::new(Kind::Rejected, problem));
            }
            reply => Items::of(reply)?,
        };
    let primary = Server::Tcp { host: address.parse()?, port: address.parse()? };
    let mut listed = Items::of(sentinel.ask(words!["SENTINEL", "SENTINELS", service], patience).await?)?;
    let others = std::iter::from_fn(|| listed.array().ok()).filter_map(server_in);
    Ok((primary, others.collect()))
}

fn server_in(mut fields: Items) -> Option<Server> {
    let mut host = None;
    let mut port = None;
    while let Ok(name) = fields.bytes() {
        match &*name {
            b"ip" => host = fields.parse().ok(),
            b"port" => port = fields.parse().ok(),
            _ => drop(fields.bytes()),
        }
    }
    Some(Server::Tcp { host: host?, port: port? })
}

async fn confirm_role(mut primary: Wire, patience: Duration) -> Result<Wire, Fault> {
    if Items::of(primary.ask(words!["ROLE"], patience).await?)?.bytes()? == "master" {
        return Ok(primary);
    }
    let problem = "the Redis sentinel names a replica as the primary; wait for the failover to end";
    Err(Fault::new(Kind::Unavailable, problem))
}
