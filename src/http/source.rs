//! HTTP as a source: how a request fills, and how it is answered.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, DATE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use tokio::time::Instant;

use super::admit::{self, Verdict};
use super::fetch::{Fetch, Rest};
use super::origin::{Answer, Origin, Reply};
use super::request::{CacheRequest, ResponseSource};
use super::rules::{fields, validation, verdict};
use super::{key, pass, respond, twin};
use crate::engine::fill::Fill;
use crate::engine::{Caller, FillOutcome, FillPolicy, Loaded, Node, Source};
use crate::model::entry::{Entry, Vary};
use crate::model::expiry::{Class, Reuse};
use crate::model::key::Key;
use crate::model::reason::Reason;
use crate::model::response::{StoredResponse, detached, has_validator};
use crate::model::status::CacheStatus;
use crate::model::time::Timestamp;

/// Each 304 adds to an entry's provenance. Past this many bytes, the entry is fetched whole.
const LONGEST_RENEWABLE_PROVENANCE: usize = 8 << 10;

/// `E` is the inner service's error.
pub(super) struct Http<E>(CacheRequest, PhantomData<fn() -> E>);

impl<E> Http<E> {
    pub(super) fn new(request: CacheRequest) -> Self {
        Self(request, PhantomData)
    }
}

impl<E: Send + 'static> Source for Http<E> {
    type Content = StoredResponse;
    type Origin = Origin<E>;
    type Fetched = Result<Fetch, E>;
    type Answer = Answer<E>;

    fn node(&self) -> &Arc<Node> {
        &self.0.route.node
    }

    fn policy(&self) -> &FillPolicy {
        &self.0.route.policy.fill
    }

    fn label(&self) -> &str {
        self.0.head.uri.path()
    }

    fn class(response: &StoredResponse) -> Class {
        verdict::class(response.status)
    }

    async fn load(caller: &Caller<Self>, origin: Origin<E>, fill: &Fill<Self>) -> Loaded<Self> {
        let deadline = Instant::now() + caller.source.policy().fill_timeout;
        let (mut fetch, mut verdict) = match fetch_head(caller, origin, deadline).await {
            Ok(fetched) => fetched,
            Err(no_response) => return no_response,
        };
        fetch.read_body(caller, fill, &mut verdict, deadline, |_| false).await;
        admit::conclude(caller, fetch, verdict, headers_to_store)
    }

    async fn pass(caller: Box<Caller<Self>>, origin: Origin<E>, reason: Reason) -> Answer<E> {
        pass::alone(caller, origin, reason).await
    }

    fn answer(&self, entry: &Arc<Entry<StoredResponse>>, status: CacheStatus) -> Answer<E> {
        Ok(respond::from_entry(&self.0, entry, status, respond::present_with_age))
    }

    fn answer_leader(
        &self,
        fetched: Self::Fetched,
        outcome: &FillOutcome<StoredResponse>,
        status: CacheStatus,
    ) -> Answer<E> {
        Ok(fetched?.into_response(&self.0, outcome, status))
    }

    fn refuse(reason: Reason, retry_after: Option<Duration>) -> Answer<E> {
        Ok(respond::refusal(reason, retry_after))
    }

    fn may_use(&self, entry: &Entry<StoredResponse>) -> bool {
        self.0.may_use(entry)
    }

    fn vary_by(&self, key: &mut Key, vary: &Vary) {
        key::vary_by(key, vary, &self.0.head);
    }

    /// Inside an axum router a HEAD may have a handler of its own, whose empty answer would be stored
    /// as the GET's. And a signature for a HEAD does not hold for a GET.
    fn can_fill(&self) -> bool {
        let CacheRequest { head, profile, .. } = &self.0;
        head.method != Method::HEAD
            || !(profile.signed || profile.credentials || key::uri_before_routing(head).is_some())
    }

    /// A request for a range does not wait for the whole, which may be huge.
    fn can_wait(&self) -> bool {
        self.can_fill() && !self.0.profile.range
    }

    async fn warm_aliases(caller: &Caller<Self>, entry: &Entry<StoredResponse>) -> bool {
        twin::store(caller, entry).await
    }
}

impl<E: Send + 'static> ResponseSource for Http<E> {
    const IS_JUDGED_BY_HEAD: bool = true;

    fn request(&self) -> &CacheRequest {
        &self.0
    }

    fn meaning(head: &http::response::Parts) -> StatusCode {
        head.status
    }
}

/// Asks for the whole resource, or whether the stale entry has changed, and judges the head that comes.
async fn fetch_head<E: Send + 'static>(
    caller: &Caller<Http<E>>,
    origin: Origin<E>,
    deadline: Instant,
) -> Result<(Fetch, Verdict), Loaded<Http<E>>> {
    let request = caller.source.request();
    // The stamp comes first. A purge after it fails the new entry; one before it fails the stale one.
    let start = caller.node().start_fetch();
    let stale = to_revalidate(caller);
    let spare = stale.and_then(|_| origin.spare());
    let mut reply = origin.call_within(deadline, request, fill_request(&request.head, stale), start).await?;
    let mut confirmed = stale.filter(|_| reply.head.status == StatusCode::NOT_MODIFIED);
    if confirmed.take_if(|stale| !validation::confirms(&stale.content.headers, &reply.head.headers)).is_some()
    {
        let Some(spare) = spare else {
            return Err(Loaded { supersedes_stale: true, ..Loaded::new(FillOutcome::failed(), None) });
        };
        reply = spare.call_within(deadline, request, fill_request(&request.head, None), start).await?;
    }

    let mut fetch = match confirmed {
        Some(stale) => Fetch::revalidated(updated_by(reply, stale, caller), stale),
        None => Fetch::new(reply),
    };
    let verdict = admit::judge(caller, &fetch, &fetch.head, confirmed.map(|stale| &stale.meta));
    // Here, so that the leader's client sees the same headers as everyone after it.
    if verdict.admission.is_ok() {
        fields::strip_hop_by_hop(&mut fetch.head.headers);
    }
    Ok((fetch, verdict))
}

/// A waiter may be allowed an entry that was purged after it arrived, but may not revalidate one.
fn to_revalidate<E: Send + 'static>(caller: &Caller<Http<E>>) -> Option<&Entry<StoredResponse>> {
    let (stale, node) = (caller.stale_for(Reuse::AfterRevalidation)?, caller.node());
    (matches!(caller.source.request().head.method, Method::GET | Method::HEAD)
        && stale.content.status.is_success()
        && has_validator(&stale.content.headers)
        && stale.meta.provenance.0.len() <= LONGEST_RENEWABLE_PROVENANCE
        && node.log.mirror.judge(stale, node.clock.now()).can_be_revalidated())
    .then_some(stale)
}

fn fill_request(client: &Parts, stale: Option<&Entry<StoredResponse>>) -> Parts {
    let mut request = client.clone();
    if request.method == Method::HEAD {
        request.method = Method::GET;
    }
    match stale {
        Some(stale) => validation::ask_if_changed(&mut request.headers, &stale.content.headers),
        None => validation::ask_for_whole(&mut request.headers),
    }
    request
}

/// Gives a 304 the stale entry's status, and its headers as the 304 updates them.
fn updated_by<E: Send + 'static>(
    mut reply: Reply,
    stale: &Entry<StoredResponse>,
    caller: &Caller<Http<E>>,
) -> Reply {
    let (stored, head) = (&stale.content, &mut reply.head);
    head.status = stored.status;
    head.headers = if caller.needs.credentials {
        let now = caller.node().clock.now().to_system_time();
        validation::renewed_with_credentials(&stored.headers, &head.headers, now)
    } else {
        validation::renewed(&stored.headers, &head.headers)
    };
    reply
}

fn headers_to_store(fetch: &Fetch, received_at: Timestamp) -> HeaderMap {
    let mut headers = detached(&fetch.head.headers);
    // A HEAD has no body to take the length from.
    if matches!(fetch.rest, Rest::Nothing { trailers: None }) && fetch.head.status != StatusCode::NO_CONTENT {
        let _ = headers.try_insert(CONTENT_LENGTH, fetch.data.len().into());
    }
    // RFC 9110 §6.6.1.
    if !headers.contains_key(DATE)
        && let Ok(date) = HeaderValue::try_from(httpdate::fmt_http_date(received_at.to_system_time()))
    {
        let _ = headers.try_insert(DATE, date);
    }
    headers
}
