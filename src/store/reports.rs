//! What nodes tell each other of themselves.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use crate::error::StoreResult;

#[async_trait]
pub(crate) trait Reports: Send + Sync {
    /// Replaces a node's report among those of one period. A store that one process has to itself keeps none.
    async fn put_report(
        &self,
        _period: u64,
        _node: Uuid,
        _report: Bytes,
        _keep_for: Duration,
    ) -> StoreResult<()> {
        Ok(())
    }

    async fn reports(&self, _period: u64) -> StoreResult<Vec<(Uuid, Bytes)>> {
        Ok(Vec::new())
    }
}
