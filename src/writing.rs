//! A purge that is tied to a write, so that no way of ending the write can skip it.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::Node;
use crate::error::PurgeError;
use crate::model::ids::Mark;
use crate::purge::{Purge, TIME_TO_COMMIT, warn_of_malformed};

/// So a process that dies has at least 3 s of its hold left, for a commit that it had just sent.
const RENEWAL: Duration = Duration::from_secs(2);

/// A write that is under way. [`Cache::writing`](crate::Cache::writing) makes it.
#[must_use = "keep it until the write has been committed, and then call `done`"]
pub struct Writing {
    node: Arc<Node>,
    /// Empty once they have been purged for the last time.
    marks: Vec<Mark>,
    purges: usize,
    /// The first of the purges that is malformed.
    fault: Option<PurgeError>,
    renewal: Option<AbortOnDropHandle<Infallible>>,
}

impl Writing {
    pub(crate) fn new(node: &Arc<Node>, purges: impl IntoIterator<Item = Purge>) -> Self {
        let node = Arc::clone(node);
        let mut writing = Self { node, marks: Vec::new(), purges: 0, fault: None, renewal: None };
        for purge in purges {
            match purge.marks() {
                Ok(marks) => {
                    writing.marks.extend(marks);
                    writing.purges += 1;
                }
                Err(error) => {
                    warn_of_malformed(&error);
                    writing.fault.get_or_insert(error);
                }
            }
        }
        writing
    }

    /// Leaves a hold in the store, and keeps renewing it.
    pub(crate) async fn begin(mut self) -> Self {
        // A store that is away is told later, and must not stop the write.
        let _ = self.node.purge_as(0, &self.marks, TIME_TO_COMMIT).await;
        let node = Arc::clone(&self.node);
        let marks = self.marks.clone();
        self.renewal = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                sleep(RENEWAL).await;
                node.purge_unawaited(0, &marks, TIME_TO_COMMIT);
            }
        })));
        self
    }

    /// Says that the write has been committed or rolled back, and purges.
    ///
    /// # Errors
    ///
    /// If one of the purges is malformed, in which case the others are still made. Or if Redis cannot be told, as for
    /// [`Cache::purge`](crate::Cache::purge).
    pub async fn done(mut self) -> Result<(), PurgeError> {
        self.renewal = None;
        let purged = self.node.purge_as(self.purges, &self.marks, Duration::ZERO).await;
        self.marks.clear();
        self.fault.take().map_or(purged.map_err(PurgeError::Unconfirmed), Err)
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        if !self.marks.is_empty() {
            self.node.purge_unawaited(self.purges, &self.marks, TIME_TO_COMMIT);
        }
    }
}

impl fmt::Debug for Writing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writing").field("purges", &self.purges).finish_non_exhaustive()
    }
}
