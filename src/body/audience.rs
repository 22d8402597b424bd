//! The task beside a writer that hears from the nodes which follow its body.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::attendance::Followers;
use super::spool::Demand;
use super::transit::Transit;

/// How often a writer with followers reports, at the least.
const REPORT_PAUSE: Duration = Duration::from_millis(333);

/// How often a released body asks what its followers need.
const FOLLOWER_POLL: Duration = Duration::from_millis(20);

/// What the task needs to know of the writer.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub(super) written: u32,
    pub(super) is_released: bool,
}

/// What it tells the writer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Audience {
    /// Another node has begun to follow. Until then, bytes go to the store only as whole chunks.
    pub(super) was_called: bool,
    pub(super) demand: Option<Demand>,
}

/// Tells followers that this node lives, and the writer what they need. It never ends.
pub(super) async fn attend(
    transit: Arc<Transit>,
    mut progress: watch::Receiver<Progress>,
    news: watch::Sender<Audience>,
) {
    let bodies = &transit.bodies;
    let call = bodies.signals.watch(transit.id.writer_digest());
    let mut followers = Followers::default();
    let mut audience = Audience::default();
    let tell = |audience| news.send_if_modified(|told| std::mem::replace(told, audience) != audience);
    loop {
        let is_released = progress.borrow().is_released;
        let pause = match audience {
            Audience { demand: Some(_), .. } if is_released => FOLLOWER_POLL,
            _ if is_released || audience.was_called => REPORT_PAUSE.min(bodies.lease / 3),
            _ => bodies.lease / 3,
        };
        tokio::select! {
            biased;
            // If pushes may have been lost, so may a call.
            _ = call.rung() => audience.was_called = true,
            Ok(()) = progress.changed() => {}
            () = sleep(pause) => {}
        }
        tell(audience);
        let written = progress.borrow_and_update().written;
        audience.demand = followers.poll(&transit, written).await;
        audience.was_called |= audience.demand.is_some();
        tell(audience);
    }
}
