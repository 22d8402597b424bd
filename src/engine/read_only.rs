//! A caller that takes what is stored, and neither fills nor waits.

use super::caller::Caller;
use super::drive::stored_entry;
use super::source::Source;
use crate::model::expiry::Reuse;
use crate::model::status::Kept;

pub(crate) async fn read_only<S: Source>(mut caller: Box<Caller<S>>) -> Option<S::Answer> {
    caller.node().start();
    let entry = stored_entry(&caller).await;
    caller.see(entry);
    let Some(entry) = caller.stale_for(Reuse::WhileRefreshing) else {
        caller.count_miss(Kept::Nowhere, None);
        return None;
    };
    Some(caller.answer_with(entry, caller.found.reuse))
}
