//! A unary call as a source. Its status comes last, so a fill reads the whole response before it is judged.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use tokio::time::Instant;

use super::rules;
use crate::body::Payload;
use crate::common::hop_by_hop;
use crate::engine::{Caller, Context, Fill, Identity, Loaded, Source, Upstream};
use crate::http::admit::{self, Verdict};
use crate::http::arrival::{self, Arrival};
use crate::http::fetch::{FEED_AFTER, Fetch, Received};
use crate::http::origin::{Answer, Origin};
use crate::http::policy::Route;
use crate::http::request::{self, CacheRequest, Profile, ResponseSource};
use crate::http::rules::request::{Traits, traits};
use crate::http::rules::{validation, verdict};
use crate::http::{key, pass, probe, refresh, respond, tally, twin};
use crate::model::entry::{Entry, Metadata, Vary};
use crate::model::expiry::Class;
use crate::model::fingerprint::Fingerprint;
use crate::model::ids::Digest;
use crate::model::key::{Field, Key};
use crate::model::reason::Reason;
use crate::model::response::StoredResponse;
use crate::model::status::CacheStatus;
use crate::model::time::Timestamp;

/// For a listed unary call. gRPC has no conditions or ranges.
pub(super) fn arrive(route: &Arc<Route>, head: Parts, message: Digest) -> Arrival {
    let Traits { credential, reload, .. } = traits(&head.headers, &route.policy.credentials);
    // Messages are stored as sent, so their encodings count too.
    let add_call = |key: &mut Key, call: &Parts| {
        key::put_header(key, Field::ContentType, call, "content-type");
        key::put_header(key, Field::GrpcEncoding, call, "grpc-encoding");
        key::put_header(key, Field::GrpcAcceptEncoding, call, "grpc-accept-encoding");
        key.put(Field::BodyDigest, &message.0);
    };
    arrival::try_nearby(route, head, Traits { credential, reload, ..Traits::default() }, add_call, present)
}

/// Clients would see any added field, such as `Age`, as metadata.
fn present(
    entry: &Entry<StoredResponse>,
    route: &Arc<Route>,
    call: &Parts,
    profile: Profile,
    _: Timestamp,
) -> Response<Payload> {
    respond::present(&entry.content, route, call, profile)
}

/// The cache's own trailers-only response.
pub(super) fn refusal(reason: Reason) -> Response<Payload> {
    let mut response = Response::new(Payload::empty());
    *response.headers_mut() = rules::refusal(reason);
    CacheStatus::refusal(reason).attach_to(&mut response);
    response
}

/// `E` is the inner service's error.
pub(super) struct Grpc<E>(CacheRequest, PhantomData<fn() -> E>);

impl<E> Grpc<E> {
    pub(super) fn new(call: CacheRequest) -> Self {
        Self(call, PhantomData)
    }
}

impl<E: Send + 'static> Source for Grpc<E> {
    type Content = StoredResponse;
    type Origin = Origin<E>;
    type Fetched = Result<Fetch, E>;
    type Answer = Answer<E>;

    fn context(&self) -> Context<'_> {
        self.0.route.context()
    }

    fn label(&self) -> &str {
        self.0.head.uri.path()
    }

    fn class(StoredResponse { status, headers, body, trailers, .. }: &StoredResponse) -> Class {
        let headers = if trailers.is_some() { Default::default() } else { headers.to_map() };
        verdict::class(rules::meaning(*status, &headers, body.bytes(), trailers.as_deref()))
    }

    fn answer(&self, entry: &Arc<Entry<StoredResponse>>, status: CacheStatus) -> Answer<E> {
        Ok(respond::from_entry(&self.0, entry, status, present))
    }

    fn answer_leader(
        &self,
        fetched: Self::Fetched,
        entry: Option<&Arc<Entry<StoredResponse>>>,
        status: CacheStatus,
    ) -> Answer<E> {
        Ok(respond::to_leader(&self.0, &mut fetched?, entry.map(|entry| &entry.content), status))
    }

    fn refuse(reason: Reason, _: Option<Duration>) -> Answer<E> {
        Ok(refusal(reason))
    }

    fn names_at_fault(
        &self,
        key: &Key,
        reason: Option<Reason>,
        fetched: Option<&Self::Fetched>,
    ) -> Vec<String> {
        tally::names_at_fault_after(&self.0, key, reason, fetched)
    }

    fn may_use(&self, entry: &Entry<StoredResponse>) -> bool {
        self.0.may_use(entry)
    }

    fn is_for_all(entry: &Entry<StoredResponse>) -> bool {
        request::is_for_all(&entry.meta)
    }

    fn complete(&self, meta: &mut Metadata, stored: &StoredResponse) {
        self.0.complete(meta, stored);
    }

    fn vary_by(&self, key: &mut Key, vary: &Vary) {
        key::vary_by(key, vary, &self.0.head);
    }
}

impl<E: Send + 'static> Upstream for Grpc<E> {
    async fn load(caller: &Caller<Self>, origin: Origin<E>, fill: &Fill<Self>) -> Loaded<Self> {
        let (call, deadline) = (caller.source.request(), Instant::now() + caller.policy().fill_timeout);
        let mut head = refresh::request_of(caller);
        // One caller's deadline must not end a fill that others wait for.
        head.headers.remove(&rules::TIMEOUT);
        validation::ask_for_whole(&mut head.headers);
        let mut fetch =
            match origin.call_within(deadline, &caller.source, head, caller.node().start_fetch()).await {
                Ok(reply) => Fetch::new(reply),
                Err(no_response) => return no_response,
            };
        hop_by_hop::strip(&mut fetch.head.headers);

        let mut verdict = Verdict::pending(rules::meaning_of_head(&fetch.head));
        let (max_body, feed_at) = (call.route.policy.max_body, Instant::now() + FEED_AFTER);
        let until = if fill.wants_whole(caller) { deadline } else { deadline.min(feed_at) };
        let read = fetch.read_in_memory(max_body, until, rules::has_second_message).await;
        match &fetch.received {
            Received::Start if read > max_body => verdict.admission = Err(Reason::TooLarge),
            Received::Start if Instant::now() >= deadline => fetch.received = Received::TimedOut,
            Received::Start => verdict.admission = Err(Reason::Stream),
            _ => {}
        }
        if let Received::Whole { body, trailers } = &fetch.received {
            let meaning =
                rules::meaning(fetch.head.status, &fetch.head.headers, body.bytes(), trailers.as_ref());
            verdict =
                admit::judge(caller, &fetch, &rules::as_http(&fetch.head, meaning, trailers.as_ref()), None);
            verdict.admission = verdict.admission.and_then(|it| rules::restrict(verdict::class(meaning), it));
        }
        tally::explain_variant(caller, &verdict, &mut fetch);
        admit::conclude(caller, fetch, &verdict)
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
        let mut head = caller.source.0.head.clone();
        head.headers.remove(&rules::TIMEOUT);
        probe::ask(caller, origin, head, repeat).await
    }

    fn repeat(caller: &Caller<Self>, origin: &Origin<E>) -> Option<(Self, Origin<E>)> {
        probe::repeat(caller.source.request(), origin).map(|(request, again)| (Self::new(request), again))
    }

    fn identity(caller: &Caller<Self>) -> Identity {
        probe::identity(&caller.source.request().head)
    }
}

impl<E: Send + 'static> ResponseSource for Grpc<E> {
    const IS_JUDGED_BY_HEAD: bool = false;

    fn request(&self) -> &CacheRequest {
        &self.0
    }

    fn meaning(head: &http::response::Parts) -> StatusCode {
        rules::meaning_of_head(head)
    }

    fn final_meaning(status: StatusCode, headers: &HeaderMap, trailers: Option<&HeaderMap>) -> StatusCode {
        rules::meaning(status, headers, &[], trailers)
    }
}
