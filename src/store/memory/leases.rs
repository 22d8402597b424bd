//! Who may fill what, and until when.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

use crate::model::ids::Digest;
use crate::store::Lease;

/// Each belongs to a fill under way, so the caps on fills and waiting bound them.
#[derive(Default)]
pub(super) struct Leases(pub(super) HashMap<Digest, Holder>);

pub(super) struct Holder {
    token: Uuid,
    until: Duration,
}

impl Leases {
    /// Another holder, and the time that it has left.
    pub(super) fn rival(&self, lease: &Lease, now: Duration) -> Option<(Bytes, Duration)> {
        let holder = self.holder(lease, now).filter(|holder| holder.token != lease.token)?;
        Some((Bytes::copy_from_slice(holder.token.as_bytes()), holder.until.saturating_sub(now)))
    }

    pub(super) fn grant(&mut self, lease: &Lease, now: Duration) {
        // Leases that were never released go before the map grows.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, holder| holder.until > now);
        }
        self.0.insert(lease.name, Holder { token: lease.token, until: now.saturating_add(lease.length) });
    }

    pub(super) fn renew(&mut self, lease: &Lease, now: Duration) -> bool {
        self.is_held(lease, now).then(|| self.grant(lease, now)).is_some()
    }

    pub(super) fn release(&mut self, lease: &Lease, now: Duration) -> bool {
        self.is_held(lease, now) && self.0.remove(&lease.name).is_some()
    }

    pub(super) fn is_held(&self, lease: &Lease, now: Duration) -> bool {
        self.holder(lease, now).is_some_and(|holder| holder.token == lease.token)
    }

    fn holder(&self, lease: &Lease, now: Duration) -> Option<&Holder> {
        self.0.get(&lease.name).filter(|holder| holder.until > now)
    }
}
