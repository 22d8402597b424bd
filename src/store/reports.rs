//! What nodes tell each other: of themselves, and of the paths that are personal.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use crate::error::StoreResult;

/// A set of reports that expire together.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Board {
    /// Each node has one.
    Period(u64),
    PersonalPaths,
}

#[async_trait]
pub(crate) trait Reports: Send + Sync {
    /// Replaces the board's report with this id. A store that one process has to itself keeps none.
    async fn put_report(
        &self,
        _board: Board,
        _id: Uuid,
        _report: Bytes,
        _keep_for: Duration,
    ) -> StoreResult<()> {
        Ok(())
    }

    async fn reports(&self, _board: Board) -> StoreResult<Vec<(Uuid, Bytes)>> {
        Ok(Vec::new())
    }
}
