//! A fill's side of a body that is being written.

use std::sync::Arc;

use tokio::sync::{oneshot, watch};

use super::Payload;
use super::pump::{Pump, Terms, Written};
use super::reader::Reader;
use super::spool::Spool;
use super::transit::{Bodies, Transit};
use crate::model::chunk::BodyId;

/// A fill's hold on its body. Dropping it releases the body or, if that is whole, lets its readers finish. So
/// it is dropped after the commit, and a client's next request finds the entry.
pub(crate) struct Writer {
    transit: Arc<Transit>,
    written: oneshot::Receiver<Written>,
    /// Whether the body may stay silent, as one that is not cached may.
    release: watch::Sender<bool>,
}

impl Bodies {
    /// Returns the fill's hold, and the work, which must be spawned.
    pub(crate) fn write(
        self: &Arc<Self>,
        id: BodyId,
        origin: Payload,
        terms: Terms,
    ) -> (Writer, impl Future<Output = ()> + use<>) {
        let transit = self.open(id, || Spool::new(terms.length)).0;
        let (report, written) = oneshot::channel();
        let (release, released) = watch::channel(false);
        let pump = Pump::new(Arc::clone(&transit), origin, terms, report, released);
        (Writer { transit, written, release }, pump.run())
    }
}

impl Writer {
    /// From the first byte.
    pub(crate) fn reader(&self) -> Payload {
        let length = self.transit.spool.lock().length;
        Reader::start(Arc::clone(&self.transit), length, None)
    }

    /// Dropping the future loses nothing.
    pub(crate) async fn written(&mut self) -> Written {
        (&mut self.written).await.unwrap_or(Written::Cut)
    }

    pub(crate) fn allow_silence(&self) {
        self.release.send_replace(true);
    }
}
