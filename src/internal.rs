//! What `stampede-gateway` needs of the library beyond its public API. Any release may change it.

#[cfg(feature = "gateway")]
pub use crate::body::BodyMemory;
pub use crate::common::*;
#[cfg(feature = "gateway")]
use crate::engine::FleetReport;
use crate::http::rules::rewrite::Rewrites;
pub use crate::stats::series;

/// Whether a layer that strips these cookies removes the one called `name`.
pub fn strips_cookie(patterns: &[String], name: &str) -> bool {
    let rewrites = Rewrites { stripped_cookies: patterns.to_vec(), ..Rewrites::default() };
    !rewrites.keeps_cookie(name.as_bytes(), [&[]; 3])
}

/// The cache's account of bodies in transit.
#[cfg(feature = "gateway")]
pub fn body_memory(cache: &crate::cache::Cache) -> std::sync::Arc<BodyMemory> {
    cache.node.bodies.memory.clone()
}

/// Leaves a line on this node that others can read for ten minutes, even if it dies.
#[cfg(feature = "gateway")]
pub async fn sign_roll(cache: &crate::cache::Cache, line: &[u8]) -> Result<(), crate::error::StoreError> {
    cache.node.sign_roll(line).await
}

/// The other nodes' lines.
#[cfg(feature = "gateway")]
pub async fn read_roll(cache: &crate::cache::Cache) -> Result<Vec<FleetReport>, crate::error::StoreError> {
    cache.node.read_roll().await
}
