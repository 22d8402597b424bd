//! The bodies that are being read, whose chunks must not be evicted.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use uuid::Uuid;

/// How many hold each.
#[derive(Clone, Default)]
pub(super) struct Pins(Arc<Mutex<HashMap<Uuid, usize>>>);

pub(super) struct Pinned(Pins, Uuid);

impl Pins {
    pub(super) fn pin(&self, body: Uuid) -> Pinned {
        *self.0.lock().entry(body).or_default() += 1;
        Pinned(self.clone(), body)
    }

    pub(super) fn has(&self, body: &Uuid) -> bool {
        self.0.lock().contains_key(body)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Entry::Occupied(mut holders) = self.0.0.lock().entry(self.1) {
            *holders.get_mut() -= 1;
            if *holders.get() == 0 {
                holders.remove();
            }
        }
    }
}
