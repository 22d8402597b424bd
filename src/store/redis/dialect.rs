//! Finds out what a server lets its scripts do. What it does not is sent as a plain command.

use std::sync::Once;

use super::fault::{Fault, Kind};
use super::link::{Call, Link};
use super::names::HEARTBEAT;
use super::script::ATTEMPT;

#[derive(Clone, Copy, Default)]
pub(super) struct Dialect {
    pub(super) scripts_lack_time: bool,
    pub(super) scripts_lack_publish: bool,
}

impl Dialect {
    /// `key` is any that the server holds. Fails if the time cannot be had in either way.
    pub(super) async fn of(link: &Link, key: &str, channel: &str) -> Result<Self, Fault> {
        let (time, publish) = (["TIME"], ["PUBLISH", channel, HEARTBEAT]);
        let (scripts_lack_time, scripts_lack_publish, scripts_lack_info) = tokio::try_join!(
            is_refused(link, key, &time),
            is_refused(link, key, &publish),
            is_refused(link, key, &["INFO", "server"]),
        )?;
        if scripts_lack_info {
            warn_of_unseen_restarts();
        }
        if scripts_lack_time {
            link.time().await?;
        }
        Ok(Self { scripts_lack_time, scripts_lack_publish })
    }
}

/// Each server words its refusal differently. A plain command works everywhere, so any error counts as one.
async fn is_refused(link: &Link, key: &str, command: &[&str]) -> Result<bool, Fault> {
    let args = command.iter().collect();
    match link.call(&Call::Script { script: &ATTEMPT, keys: vec![key.into()], args }).await {
        Err(fault) if matches!(fault.kind, Kind::Lost | Kind::Unavailable) => Err(fault),
        reply => Ok(reply.is_err()),
    }
}

fn warn_of_unseen_restarts() {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!(
            "Redis refuses INFO, so a restart from a snapshot is noticed only by nodes that stay up; \
             allow +info, or turn persistence off"
        );
    });
}
