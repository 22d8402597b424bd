//! The keys whose loads a call is a part of. A call for one of them would wait for itself.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::model::ids::Digest;

tokio::task_local! {
    static ANCESTRY: Ancestry;
}

#[derive(Clone, Default)]
pub(super) struct Ancestry(Option<Arc<Load>>);

struct Load {
    /// Sorted. Only a list's load has more than one.
    keys: SmallVec<[[u8; 32]; 1]>,
    outer: Ancestry,
}

impl Ancestry {
    pub(super) fn now() -> Self {
        ANCESTRY.try_with(Self::clone).unwrap_or_default()
    }

    pub(super) fn has(&self, key: &Digest) -> bool {
        std::iter::successors(self.0.as_ref(), |load| load.outer.0.as_ref())
            .any(|load| load.keys.binary_search(&key.0).is_ok())
    }

    pub(super) fn and(&self, keys: impl IntoIterator<Item = Digest>) -> Self {
        let mut keys: SmallVec<_> = keys.into_iter().map(|key| key.0).collect();
        keys.sort_unstable();
        Self(Some(Arc::new(Load { keys, outer: self.clone() })))
    }

    pub(super) fn during<F: Future>(self, load: F) -> impl Future<Output = F::Output> {
        ANCESTRY.scope(self, load)
    }
}
