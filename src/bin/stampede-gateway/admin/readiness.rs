//! Whether a load balancer should send this node requests, and whether other nodes should wait for its fills.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::uri::PathAndQuery;
use parking_lot::Mutex;
use tower_stampede::Cache;

use crate::upstream::Pool;

const PROBE_PAUSE: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const UNPROBED: &str = "the upstream has yet to answer its probe";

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

    /// Why the latest probe failed, if it did.
    pub fn probe_failure(&self) -> Option<String> {
        self.probe_failure.lock().clone().filter(|cause| cause != UNPROBED)
    }

    pub fn start_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    /// The node is not ready until the first answer. The cache is told only of what a probe has found, since nodes
    /// that start together would otherwise all fill without a lease.
    pub fn start_probing(self: Arc<Self>, cache: Cache, pool: Arc<Pool>, path: PathAndQuery, http2: bool) {
        *self.probe_failure.lock() = Some(UNPROBED.into());
        tokio::spawn(async move {
            // `was_healthy` is what the log and the cache were last told.
            let mut was_healthy = true;
            loop {
                let failure = pool.probe(&path, http2, PROBE_TIMEOUT).await.err();
                let is_healthy = failure.is_none();
                if is_healthy != was_healthy {
                    cache.set_origin_healthy(is_healthy);
                    match &failure {
                        Some(cause) => tracing::warn!(cause, "the upstream fails its probe"),
                        None => tracing::info!("the upstream passes its probe"),
                    }
                }
                was_healthy = is_healthy;
                *self.probe_failure.lock() = failure;
                tokio::time::sleep(PROBE_PAUSE).await;
            }
        });
    }
}
