//! Records whose bytes the near cache shares. It counts them, so the store need not.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::model::ids::Digest;

pub(super) struct Lendable {
    pub(super) bytes: Bytes,
    loans: AtomicUsize,
}

/// The URLs whose loans have ended. Each new loan is followed by a [`take`](Self::take), so it has no more of them than
/// there were loans at once. A loan may end under the near cache's lock, so it does not take the store's.
#[derive(Default)]
pub(super) struct Returns(Arc<Mutex<Vec<Digest>>>);

struct Loan {
    record: Arc<Lendable>,
    url: Digest,
    returns: Weak<Mutex<Vec<Digest>>>,
}

impl Lendable {
    pub(super) fn new(bytes: Bytes) -> Arc<Self> {
        Arc::new(Self { bytes, loans: 0.into() })
    }

    /// The bytes that the store must count.
    pub(super) fn unlent_len(&self) -> usize {
        if self.loans.load(SeqCst) == 0 { self.bytes.len() } else { 0 }
    }
}

impl Returns {
    /// The loan ends when the last slice of the result is dropped.
    pub(super) fn lend(&self, url: Digest, record: &Arc<Lendable>) -> Bytes {
        record.loans.fetch_add(1, SeqCst);
        Bytes::from_owner(Loan { record: Arc::clone(record), url, returns: Arc::downgrade(&self.0) })
    }

    pub(super) fn take(&self) -> Option<Digest> {
        self.0.lock().pop()
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.record.bytes
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.record.loans.fetch_sub(1, SeqCst);
        if let Some(returns) = self.returns.upgrade() {
            returns.lock().push(self.url);
        }
    }
}
