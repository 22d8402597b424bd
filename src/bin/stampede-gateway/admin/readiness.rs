//! Whether a load balancer should send this node requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::uri::PathAndQuery;
use parking_lot::Mutex;

use crate::upstream::Pool;

const PROBE_PAUSE: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Readiness {
    is_draining: AtomicBool,
    probe_failure: Mutex<Option<String>>,
}

impl Readiness {
    /// Why not, unless it is ready.
    pub fn objection(&self) -> Option<String> {
        if self.is_draining.load(Relaxed) {
            Some("the node is draining".into())
        } else {
            self.probe_failure.lock().clone()
        }
    }

    pub fn start_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    /// The node is not ready until the first answer.
    pub fn start_probing(self: Arc<Self>, pool: Arc<Pool>, path: PathAndQuery, http2: bool) {
        *self.probe_failure.lock() = Some("the upstream has yet to answer its probe".into());
        tokio::spawn(async move {
            let mut was_ready = true;
            loop {
                let failure = pool.probe(&path, http2, PROBE_TIMEOUT).await.err();
                match (&failure, std::mem::replace(&mut was_ready, failure.is_none())) {
                    (Some(cause), true) => tracing::warn!(cause, "the upstream fails its probe"),
                    (None, false) => tracing::info!("the upstream passes its probe"),
                    _ => {}
                }
                *self.probe_failure.lock() = failure;
                tokio::time::sleep(PROBE_PAUSE).await;
            }
        });
    }
}
