//! HTTP as a source: how a request fills, and how it is answered.

use std::sync::{Arc, Once};
use std::time::Duration;

use http::{Method, Response, StatusCode, Version};
use parking_lot::Mutex;

use super::arrival::Miss;
use super::fetch::Fetch;
use super::origin::{Answer, Origin};
use super::request::{self, CacheRequest, ResponseSource};
use super::respond::{Feed, Resumable};
use super::rules::{upgrade, verdict};
use super::slices::File;
use super::{key, load, pass, probe, respond, tally, twin};
use crate::body::Payload;
use crate::common::redact;
use crate::engine::{Caller, Context, Fill, Fills, Identity, Loaded, Source, Upstream};
use crate::model::entry::{Entry, Metadata, Vary};
use crate::model::expiry::Class;
use crate::model::fingerprint::Fingerprint;
use crate::model::key::Key;
use crate::model::reason::Reason;
use crate::model::response::{StoredBody, StoredResponse};
use crate::model::status::CacheStatus;

/// `E` is the inner service's error.
pub(super) struct Http<E> {
    request: CacheRequest,
    /// It has a signature, in a header or in its query, so it reaches the origin only as it came.
    is_signed: bool,
    /// Its type of body lets it be sent a second time.
    can_repeat: bool,
    /// For fetching slices. The lock is never contended, and makes it `Sync`.
    spare: Option<Mutex<Origin<E>>>,
}

impl<E: Send + 'static> Http<E> {
    pub(super) fn caller(miss: Miss, origin: &Origin<E>) -> Box<Caller<Self>> {
        let mut caller = miss.into_caller(|request| Self::new(request, origin));
        let head = &caller.source.request.head;
        // HTTP/1.0 needs the length to tell a cut body from a whole one.
        caller.needs.length = caller.source.request.needs_length() || head.version <= Version::HTTP_10;
        caller.needs.fills = caller.source.fills();
        caller
    }

    fn new(mut request: CacheRequest, origin: &Origin<E>) -> Self {
        static WARNING: Once = Once::new();
        upgrade::decline_offer(&mut request.head.headers);
        let is_signed = request::is_signed(&request.head, request.profile);
        let can_repeat = origin.has_spare();
        let slices = request.route.policy.slice > 0;
        if slices && !can_repeat {
            WARNING.call_once(|| {
                tracing::warn!(
                    "nothing is sliced, since this type of request body cannot be made empty; box it"
                )
            });
        }
        let spare = (!is_signed && (slices || request.profile.range)).then(|| origin.spare()).flatten();
        Self { request, is_signed, can_repeat, spare: spare.map(Mutex::new) }
    }

    pub(super) fn is_signed(&self) -> bool {
        self.is_signed
    }

    /// Whether a fill may send another request in its place. If the answer to that cannot be shared, the client
    /// needs the answer to its own, so it must be possible to send that too.
    pub(super) fn may_be_changed(&self) -> bool {
        !self.is_signed && self.can_repeat
    }

    /// Whether it asks for less than the whole response.
    pub(super) fn is_partial(&self) -> bool {
        let CacheRequest { head, profile, .. } = &self.request;
        head.method == Method::HEAD || profile.range || profile.conditional
    }

    /// A refresh has no client to answer, so it may change any request that is not signed. A signed one
    /// refreshes with its own conditions, which bring the whole response or a 304.
    fn fills(&self) -> Fills {
        let CacheRequest { head, profile, .. } = &self.request;
        let is_head = head.method == Method::HEAD;
        // Inside an axum router a HEAD may have a handler of its own, whose empty answer would be stored as the GET's.
        let stays_head =
            is_head && (self.is_signed || profile.credentials || key::uri_before_routing(head).is_some());
        // The whole response answers any conditional GET, so that needs no second call. Browsers send most as such.
        let whole_will_do = !(self.is_signed || profile.range || is_head);
        if stays_head || (self.is_signed && profile.range) {
            Fills::Never
        } else if self.may_be_changed() || whole_will_do || !self.is_partial() {
            Fills::Always
        } else {
            Fills::Behind
        }
    }

    /// Gives the response from a sliced file's entry its body.
    fn with_slices(
        &self,
        mut response: Response<Payload>,
        entry: &Entry<StoredResponse>,
    ) -> Response<Payload> {
        let (CacheRequest { head, profile, .. }, stored) = (&self.request, &entry.content);
        if let Some(file) = File::of(&self.request, entry)
            && let (_, Some(range)) =
                respond::select(stored.status, stored.headers.to_map(), stored.body.length(), head, *profile)
            && let Some(origin) = self.spare.as_ref().and_then(|spare| spare.lock().spare())
        {
            *response.body_mut() = file.read(origin, range);
            response.extensions_mut().insert(Resumable::new(
                &self.request.route,
                head,
                *profile,
                Feed::Slices,
            ));
        }
        response
    }
}

impl<E: Send + 'static> Source for Http<E> {
    type Content = StoredResponse;
    type Origin = Origin<E>;
    type Fetched = Result<Fetch, E>;
    type Answer = Answer<E>;

    fn context(&self) -> Context<'_> {
        self.request.route.context()
    }

    fn label(&self) -> &str {
        redact::path(key::full_uri(&self.request.head).path())
    }

    fn class(response: &StoredResponse) -> Class {
        verdict::class(response.status)
    }

    fn answer(&self, entry: &Arc<Entry<StoredResponse>>, status: CacheStatus) -> Answer<E> {
        self.request.route.streak.note_shared();
        Ok(self
            .with_slices(respond::from_entry(&self.request, entry, status, respond::present_with_age), entry))
    }

    fn answer_leader(
        &self,
        fetched: Self::Fetched,
        entry: Option<&Arc<Entry<StoredResponse>>>,
        status: CacheStatus,
    ) -> Answer<E> {
        let response =
            respond::to_leader(&self.request, &mut fetched?, entry.map(|entry| &entry.content), status);
        Ok(if let Some(entry) = entry { self.with_slices(response, entry) } else { response })
    }

    fn refuse(reason: Reason, retry_after: Option<Duration>) -> Answer<E> {
        Ok(respond::refusal(reason, retry_after))
    }

    fn names_at_fault(
        &self,
        key: &Key,
        reason: Option<Reason>,
        fetched: Option<&Self::Fetched>,
    ) -> Vec<String> {
        tally::names_at_fault_after(&self.request, key, reason, fetched)
    }

    fn may_use(&self, entry: &Entry<StoredResponse>) -> bool {
        let can_read = self.spare.is_some() || !matches!(entry.content.body, StoredBody::Sliced { .. });
        can_read && self.request.may_use(entry)
    }

    fn is_for_all(entry: &Entry<StoredResponse>) -> bool {
        request::is_for_all(&entry.meta)
    }

    fn complete(&self, meta: &mut Metadata, stored: &StoredResponse) {
        self.request.complete(meta, stored);
    }

    fn vary_by(&self, key: &mut Key, vary: &Vary) {
        key::vary_by(key, vary, &self.request.head);
    }
}

impl<E: Send + 'static> Upstream for Http<E> {
    async fn load(caller: &Caller<Self>, origin: Origin<E>, fill: &Fill<Self>) -> Loaded<Self> {
        load::load(caller, origin, fill).await
    }

    async fn pass(caller: Box<Caller<Self>>, origin: Origin<E>, reason: Reason) -> Answer<E> {
        pass::alone(caller, origin, reason).await
    }

    async fn warm_aliases(caller: &Caller<Self>, entry: &Entry<StoredResponse>) -> bool {
        twin::store(caller, entry).await
    }

    fn may_probe(caller: &Caller<Self>, origin: &Origin<E>, entry: &Entry<StoredResponse>) -> bool {
        probe::is_possible(caller.source.request(), origin, &entry.content)
    }

    async fn fingerprint(caller: &Caller<Self>, entry: &Entry<StoredResponse>) -> Option<Fingerprint> {
        probe::of_entry(caller, entry).await
    }

    async fn probe(caller: &Caller<Self>, origin: Origin<E>, repeat: u8) -> Option<Fingerprint> {
        probe::ask(caller, origin, caller.source.request.head.clone(), repeat).await
    }

    fn repeat(caller: &Caller<Self>, origin: &Origin<E>) -> Option<(Self, Origin<E>)> {
        // A spare call has no body, and a POST is sent once whatever it does.
        let request = Some(&caller.source.request).filter(|request| request.head.method == Method::GET)?;
        probe::repeat(request, origin).map(|(request, again)| (Self::new(request, origin), again))
    }

    fn identity(caller: &Caller<Self>) -> Identity {
        probe::identity(&caller.source.request().head)
    }
}

impl<E: Send + 'static> ResponseSource for Http<E> {
    const IS_JUDGED_BY_HEAD: bool = true;

    fn request(&self) -> &CacheRequest {
        &self.request
    }

    fn meaning(head: &http::response::Parts) -> StatusCode {
        head.status
    }
}
