//! How each node's own copy of the origin is doing. Pages, files and loaders all ask here.

use std::time::Duration;

use tokio::time::sleep;

use super::history::{Pid, Sickness, Trouble};
use super::ms;
use super::process::Process;
use super::world::World;

impl World {
    /// Whether a call that begins now is to fail. A failure of every copy spares one call in four.
    pub(super) fn fails_a_call_of(&self, pid: Pid) -> bool {
        self.is_sick(pid, Sickness::Fails)
            || self.is_sick(pid, Sickness::Drains)
            || (self.suffering(Trouble::OriginFailing).is_some() && fastrand::u8(..4) > 0)
    }

    pub(super) fn is_sick(&self, pid: Pid, sickness: Sickness) -> bool {
        self.suffering(Trouble::Sick(pid, sickness)).is_some()
    }

    /// How much longer than usual a call that begins now will take. It hangs until its origin recovers.
    pub(super) fn hang_of(&self, pid: Pid) -> Duration {
        let spell = self.suffering(Trouble::Sick(pid, Sickness::Hangs));
        let left = spell.map_or(Duration::ZERO, |spell| spell.during.end.saturating_sub(self.now()));
        ms(left.as_millis() as u64)
    }
}

impl Process {
    /// Tells the cache that its origin is sick, for so long.
    pub(super) async fn fail_probe(&self, length: Duration) {
        self.world.inflict(Trouble::KnownSick(self.pid), length);
        self.cache.set_origin_healthy(false);
        sleep(length).await;
        // A later spell may have begun meanwhile.
        self.cache.set_origin_healthy(self.world.suffering(Trouble::KnownSick(self.pid)).is_none());
    }
}
