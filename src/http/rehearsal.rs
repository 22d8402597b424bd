//! A request in shadow mode, as a source. Its origin is the response that its client has had.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, HeaderMap};
use http::{StatusCode, response};

use super::fetch::Fetch;
use super::origin::Reply;
use super::request::{CacheRequest, ResponseSource};
use super::rules::verdict;
use super::{admit, key, tally};
use crate::common::redact;
use crate::engine::{Caller, Context, Fill, KeepTurn, Loaded, Rehearsed, Source, Upstream};
use crate::model::entry::{Entry, Metadata, Vary};
use crate::model::expiry::Class;
use crate::model::fingerprint::{BodySum, Fingerprint};
use crate::model::key::Key;
use crate::model::reason::Reason;
use crate::model::response::{StoredBody, StoredResponse};
use crate::model::status::CacheStatus;

pub(super) struct Rehearsal(pub(super) CacheRequest);

/// A response that has gone to its client.
pub(super) struct Seen {
    pub(super) reply: Reply,
    pub(super) length: Option<u64>,
    pub(super) body: Option<BodySum>,
}

pub(super) fn answer_of(stored: &StoredResponse) -> Fingerprint {
    Fingerprint { status: stored.status.as_u16(), body: BodySum::from_bytes(stored.body.bytes()) }
}

impl Source for Rehearsal {
    type Content = StoredResponse;
    type Origin = Seen;
    type Fetched = Result<Fetch, Infallible>;
    type Answer = Rehearsed<StoredResponse>;

    fn context(&self) -> Context<'_> {
        self.0.route.context()
    }

    fn label(&self) -> &str {
        redact::path(key::full_uri(&self.0.head).path())
    }

    fn class(response: &StoredResponse) -> Class {
        verdict::class(response.status)
    }

    fn may_use(&self, entry: &Entry<StoredResponse>) -> bool {
        self.0.may_use(entry)
    }

    fn complete(&self, meta: &mut Metadata, stored: &StoredResponse) {
        self.0.complete(meta, stored);
    }

    fn vary_by(&self, key: &mut Key, vary: &Vary) {
        key::vary_by(key, vary, &self.0.head);
    }

    fn answer(&self, entry: &Arc<Entry<StoredResponse>>, status: CacheStatus) -> Self::Answer {
        Rehearsed::new(Some(entry), status)
    }

    fn answer_leader(
        &self,
        _: Self::Fetched,
        entry: Option<&Arc<Entry<StoredResponse>>>,
        status: CacheStatus,
    ) -> Self::Answer {
        Rehearsed::new(entry, status)
    }

    fn refuse(reason: Reason, _: Option<Duration>) -> Self::Answer {
        Rehearsed::new(None, CacheStatus::refusal(reason))
    }

    fn names_at_fault(
        &self,
        key: &Key,
        reason: Option<Reason>,
        fetched: Option<&Self::Fetched>,
    ) -> Vec<String> {
        tally::names_at_fault_after(&self.0, key, reason, fetched)
    }
}

impl Upstream for Rehearsal {
    async fn load(caller: &Caller<Self>, seen: Seen, _: &Fill<Self>) -> Loaded<Self> {
        let body = StoredBody::Whole(seen.body.map(BodySum::to_bytes).unwrap_or_default().into());
        let mut fetch = Fetch::with_body(seen.reply, body, None);
        fetch.length = seen.length;
        let verdict = admit::judge(caller, &fetch, &fetch.head, None);
        if verdict.admission.is_ok() {
            // No other header of an entry bears on who may have it, and one might hold a token.
            let kind = fetch.head.headers.remove(CONTENT_TYPE);
            fetch.head.headers = HeaderMap::from_iter(kind.map(|kind| (CONTENT_TYPE, kind)));
        }
        admit::conclude(caller, fetch, &verdict)
    }

    async fn pass(caller: Box<Caller<Self>>, seen: Seen, reason: Reason) -> Self::Answer {
        let Reply { head, start, .. } = &seen.reply;
        let cause = admit::admit(&caller, head, seen.length, start.at).err();
        if let Some(cause) = cause {
            caller.pass_was_unshareable(&admit::unshareable(&caller, head.status, head, cause));
        } else if reason != Reason::Partial
            && let Some(turn) = KeepTurn::take(&caller).await
        {
            return turn.keep(caller, seen).await;
        }
        caller.count_pass(cause.unwrap_or(reason), || {
            tally::names_at_fault(&caller.source.0, &caller.key, cause, Some(&head.headers))
        });
        Rehearsed::new(None, CacheStatus::bypass(reason))
    }
}

impl ResponseSource for Rehearsal {
    const IS_JUDGED_BY_HEAD: bool = true;

    fn request(&self) -> &CacheRequest {
        &self.0
    }

    fn meaning(head: &response::Parts) -> StatusCode {
        head.status
    }
}
