//! A fill under way, as its source sees it: the client that it may answer early, and the waiters that it may tell.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::budget::{CallEnd, Place};
use super::caller::Caller;
use super::decide::waiter::Event;
use super::flight::Leader;
use super::source::Source;
use crate::model::entry::Entry;
use crate::model::expiry::Reuse;

/// What a leader gets back from its fill's task.
pub(super) enum Handover<S: Source> {
    Answer(S::Answer),
    /// Itself and a call to the origin, since it has no answer yet.
    Unanswered(Box<Caller<S>>, S::Origin, Event),
    /// The handler's panic belongs to its request, where a layer outside may catch it.
    Panic(Box<dyn Any + Send>),
}

pub(crate) struct Fill<S: Source> {
    pub(super) leader: Leader<S::Content>,
    /// Empty once the leader has its answer.
    client: Mutex<Option<oneshot::Sender<Handover<S>>>>,
    pub(super) is_refresh: bool,
    /// Its place in the budget, from its call to the head of its response.
    pub(super) place: Mutex<Option<Place>>,
    /// Rings when the source has announced a head.
    pub(super) announced: Notify,
}

impl<S: Source> Fill<S> {
    /// With no client it is a refresh.
    pub(super) fn new(leader: Leader<S::Content>, client: Option<oneshot::Sender<Handover<S>>>) -> Self {
        Self {
            leader,
            is_refresh: client.is_none(),
            client: Mutex::new(client),
            place: Mutex::new(None),
            announced: Notify::new(),
        }
    }

    /// The origin has answered, so its place is free. The end of the load says the same, if the source does not.
    pub(crate) fn free_place(&self, end: CallEnd) {
        let place = self.place.lock().take();
        if let Some(place) = place {
            place.end(end);
        }
    }

    /// Answers the leader, if it is still waiting. A source may do so before its load has ended.
    pub(crate) fn answer(&self, answer: impl FnOnce() -> Option<S::Answer>) {
        self.hand_over(|| answer().map(Handover::Answer));
    }

    pub(super) fn hand_over(&self, handover: impl FnOnce() -> Option<Handover<S>>) {
        let mut client = self.client.lock();
        if client.is_some()
            && let Some(handover) = handover()
            && let Some(client) = client.take()
        {
            // The client may have left.
            let _ = client.send(handover);
        }
    }

    /// Lets waiters on every node begin, with an entry whose content is still arriving.
    pub(crate) fn announce(&self, head: Arc<Entry<S::Content>>) {
        self.leader.report(|progress| progress.head = Some(head));
        self.announced.notify_one();
    }

    /// With a stale entry on hand, a body that stalls is a failure to cover, so nobody may begin to read it.
    pub(crate) fn wants_whole(&self, caller: &Caller<S>) -> bool {
        self.is_refresh || caller.needs.warm || caller.stale_for(Reuse::OnError).is_some()
    }
}
