//! A file that is too large for one entry. Its own entry has only its head, and each slice is a further entry,
//! filled by a range request under a lease of its own.
//!
//! A slice's key has the file's strong validator, so slices of two versions are never joined. It carries the
//! file's purge targets, so a purge reaches every slice. A download that began before the purge may still finish from
//! them, if the origin no longer has that version.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method, StatusCode};
use http_body::Body;
use http_body_util::BodyStream;
use tokio::time::Instant;

use super::fetch::Fetch;
use super::origin::{Answer, Origin, Reply};
use super::request::{CacheRequest, Profile, ResponseSource, may_use};
use super::rules::{failure, fields, slices, validation, verdict};
use super::{admit, key, respond, stream::read_body};
use crate::body::Payload;
use crate::common::redact;
use crate::engine::{
    self, Caller, Context, Ending, Failure, Fill, FillPolicy, Fills, Held, Loaded, Needs, Source, Upstream,
};
use crate::error::BodyError;
use crate::model::entry::{Entry, Life, Metadata};
use crate::model::expiry::{Class, Lifetimes};
use crate::model::ids::Mark;
use crate::model::key::{Field, Key};
use crate::model::reason::Reason;
use crate::model::response::{StoredBody, StoredResponse};
use crate::model::status::CacheStatus;
use crate::purge::targets;

/// A slice cannot change under its key, so it need not expire with its file. After this it is revalidated.
const LEAST_LIFETIME: Duration = Duration::from_secs(10 * 60);
const LIFETIME_UNDER_LOGICAL_EXPIRY: Duration = Duration::from_secs(24 * 60 * 60);

/// A sliced file, as one request sees it.
pub(super) struct File {
    request: CacheRequest,
    meta: Metadata,
    headers: HeaderMap,
    length: u64,
    slice: u64,
    policy: FillPolicy,
    /// The origin has shown that it no longer has this version. A mere failure shows nothing, so it revives no purged slice.
    is_gone: AtomicBool,
}

impl File {
    /// `None` if the entry is not sliced.
    pub(super) fn of(
        request: &CacheRequest,
        Entry { meta, content, .. }: &Entry<StoredResponse>,
    ) -> Option<Arc<Self>> {
        let StoredBody::Sliced { length, slice } = content.body else { return None };
        let layer = request.route.policy.fill;
        let least = if layer.lifetimes.strategy.is_logical() {
            LIFETIME_UNDER_LOGICAL_EXPIRY
        } else {
            LEAST_LIFETIME
        };
        let ttl = meta.life.fresh_until.since(meta.life.received_at).max(least);
        let policy =
            FillPolicy { lifetimes: Lifetimes { ttl, ..Lifetimes::default() }, soft_timeout: None, ..layer };

        let mut head = request.head.clone();
        head.method = Method::GET;
        validation::ask_for_whole(&mut head.headers);
        let profile = Profile { conditional: false, range: true, ..request.profile };
        let request = CacheRequest { route: Arc::clone(&request.route), head, profile };
        Some(Arc::new(Self {
            request,
            meta: meta.clone(),
            headers: content.headers.to_map(),
            length,
            slice,
            policy,
            is_gone: false.into(),
        }))
    }

    /// Each slice is sent for when the client has read the one before it.
    pub(super) fn read<E: Send + 'static>(
        self: Arc<Self>,
        origin: Origin<E>,
        wanted: Option<Range<u64>>,
    ) -> Payload {
        let wanted = wanted.unwrap_or(0..self.length);
        let (indexes, length) =
            (wanted.start / self.slice..wanted.end.div_ceil(self.slice), wanted.end - wanted.start);
        let parts = stream::iter(indexes).then(move |index| {
            let (file, wanted, origin) = (Arc::clone(&self), wanted.clone(), origin.spare());
            async move {
                file.read_slice(
                    index,
                    wanted,
                    origin.ok_or_else(|| BodyError::new("the request cannot be repeated"))?,
                )
                .await
            }
        });
        Payload::streamed(parts.map_ok(BodyStream::new).try_flatten(), Some(length))
    }

    /// The answer that showed the file to be large is its slice from `offset` on.
    pub(super) async fn keep_slice<E: Send + 'static>(self: Arc<Self>, offset: u64, reply: Reply) {
        let index = offset / self.slice;
        self.serve_slice::<E>(index, offset..offset + 1, Origin::answered(reply), Fills::Always).await;
    }

    async fn read_slice<E: Send + 'static>(
        self: Arc<Self>,
        index: u64,
        wanted: Range<u64>,
        origin: Origin<E>,
    ) -> Result<Payload, BodyError> {
        for fills in [Fills::Always, Fills::Never, Fills::Never] {
            let was_gone = self.is_gone.load(Relaxed);
            let Some(origin) = origin.spare() else { break };
            if let Some(body) = Arc::clone(&self).serve_slice(index, wanted.clone(), origin, fills).await {
                return Ok(body);
            } else if !self.is_purged() {
                return Err(BodyError::new("a slice could not be fetched"));
            }
            // A waiter is not told why a fill failed, so it asks the origin for itself, once.
            let has_learnt_nothing = fills == Fills::Never && !self.is_gone.load(Relaxed);
            if was_gone || has_learnt_nothing {
                break;
            }
        }
        Err(BodyError::loss("the file has changed"))
    }

    fn is_purged(&self) -> bool {
        self.request.route.node.log.mirror.has_purged(&self.meta.scope)
    }

    async fn serve_slice<E: Send + 'static>(
        self: Arc<Self>,
        index: u64,
        wanted: Range<u64>,
        origin: Origin<E>,
        fills: Fills,
    ) -> Option<Payload> {
        let start = index * self.slice;
        let bytes = start..start.saturating_add(self.slice).min(self.length);
        let within = wanted.start.max(start) - start..wanted.end.min(bytes.end) - start;
        let CacheRequest { route, head, profile } = &self.request;
        let mut request = CacheRequest { route: Arc::clone(route), head: head.clone(), profile: *profile };
        slices::ask_for(&mut request.head.headers, &within);

        let mut needs =
            Needs { credentials: profile.credentials, uncounted: true, fills, ..Needs::default() };
        if self.is_gone.load(Relaxed) {
            needs.ignores_purges = true;
            needs.fills = Fills::Never;
        }
        let (key, source) = (self.key(&bytes), Slice { request, file: self, bytes, error: PhantomData });
        let caller = Caller::new(source, key, needs, Held::now(None), Instant::now());
        let (head, body) = engine::serve(caller, origin).await.ok()?.into_parts();
        let is_right = head.status == StatusCode::PARTIAL_CONTENT
            && body.size_hint().exact() == Some(within.end - within.start);
        is_right.then_some(body)
    }

    fn key(&self, bytes: &Range<u64>) -> Key {
        let mut key = Key::default();
        key.put(Field::Slice, &self.meta.variant_digest().unwrap_or(self.meta.key).0);
        key.put(Field::Slice, slices::strong_validator(&self.headers).unwrap_or_default());
        key.put(Field::Slice, [self.length, bytes.start, bytes.end].map(u64::to_be_bytes).as_flattened());
        key.end_base();
        key
    }
}

/// Its entry is a 200 with the slice for a body, and its request asks for a range of that.
struct Slice<E> {
    request: CacheRequest,
    file: Arc<File>,
    bytes: Range<u64>,
    error: PhantomData<fn() -> E>,
}

impl<E: Send + 'static> Slice<E> {
    /// The error is how a fill ends.
    async fn fetch(
        caller: &Caller<Self>,
        origin: Origin<E>,
        deadline: Instant,
    ) -> Result<Fetch, Loaded<Self>> {
        let (Self { request, file, bytes, .. }, node) = (&caller.source, caller.node());
        let (start, stale, mut head) =
            (node.start_fetch(), caller.stale_to_revalidate(), request.head.clone());
        if let Some(stale) = stale {
            validation::ask_if_changed(&mut head.headers, &stale.content.headers.to_map());
        }
        slices::ask_for(&mut head.headers, bytes);
        let mut reply = origin.call_within(deadline, &caller.source, head, start).await?;

        let Reply { head, .. } = &mut reply;
        if let Some(StoredResponse { status, headers, body, .. }) = stale.map(|stale| &stale.content)
            && head.status == StatusCode::NOT_MODIFIED
            && validation::confirms(&headers.to_map(), &head.headers)
        {
            (head.status, head.headers) = (*status, headers.to_map());
            return Ok(Fetch::with_body(reply, body.clone(), None));
        }
        if slices::part(head.status, &head.headers) == Some((bytes.clone(), file.length))
            && slices::are_of_one_file(&file.headers, &head.headers)
        {
            slices::as_whole(&mut head.status, &mut head.headers, bytes.end - bytes.start);
            return Ok(Fetch::new(reply));
        }
        // This time the origin has ignored the range.
        if head.status == StatusCode::OK
            && fields::content_length(&head.headers) == Some(file.length)
            && slices::are_of_one_file(&file.headers, &head.headers)
        {
            slices::as_whole(&mut head.status, &mut head.headers, bytes.end - bytes.start);
            return Ok(Fetch::new(Reply { body: reply.body.part(bytes.clone()), ..reply }));
        }
        // The file has changed, has moved or is refused, so its entry must go before this client can ask again.
        let is_failure = verdict::class(head.status) == Class::Failure;
        file.is_gone.fetch_or(!is_failure, Relaxed);
        if !is_failure && !file.is_purged() {
            let _ = node.purge(&[Mark { target: targets::key_target(&file.meta.key), soft: false }]).await;
        }
        let now = node.clock.now().to_system_time();
        let pause = failure::pause(head.status, &head.headers, now, request.route.policy.pauses);
        let failure =
            Failure::new(Reason::OriginFailed).paused_until(pause.map(|pause| Instant::now() + pause));
        Err(Loaded::new(Ending::Failed(failure), None))
    }
}

impl<E: Send + 'static> Source for Slice<E> {
    type Content = StoredResponse;
    type Origin = Origin<E>;
    type Fetched = Result<Fetch, E>;
    type Answer = Answer<E>;

    fn context(&self) -> Context<'_> {
        Context { policy: &self.file.policy, ..self.request.route.context() }
    }

    fn label(&self) -> &str {
        redact::path(key::full_uri(&self.request.head).path())
    }

    fn class(_: &StoredResponse) -> Class {
        Class::Found
    }

    fn answer(&self, entry: &Arc<Entry<StoredResponse>>, _: CacheStatus) -> Answer<E> {
        Ok(respond::present(&entry.content, &self.request.route, &self.request.head, self.request.profile))
    }

    fn answer_leader(
        &self,
        fetched: Self::Fetched,
        entry: Option<&Arc<Entry<StoredResponse>>>,
        status: CacheStatus,
    ) -> Answer<E> {
        Ok(respond::to_leader(&self.request, &mut fetched?, entry.map(|entry| &entry.content), status))
    }

    fn refuse(reason: Reason, _: Option<Duration>) -> Answer<E> {
        Ok(respond::refusal(reason, None))
    }

    /// No TTL binds a slice, since it is reached only through its file.
    fn may_use(&self, entry: &Entry<StoredResponse>) -> bool {
        let CacheRequest { route, head, profile } = &self.request;
        may_use(entry, &route.policy, head, *profile)
    }
}

impl<E: Send + 'static> Upstream for Slice<E> {
    async fn load(caller: &Caller<Self>, origin: Origin<E>, fill: &Fill<Self>) -> Loaded<Self> {
        let FillPolicy { lifetimes, fill_timeout, .. } = caller.policy();
        let deadline = Instant::now() + *fill_timeout;
        let mut fetch = match Self::fetch(caller, origin, deadline).await {
            Ok(fetch) => fetch,
            Err(no_slice) => return no_slice,
        };
        let mut verdict = admit::judge(caller, &fetch, &fetch.head, Some(&caller.source.file.meta));
        // Another copy of the app may call the same file by another validator, and its slices stay of use to that one.
        verdict.targets.retain(|target| *target != targets::key_target(&caller.source.file.meta.key));
        if let Ok(admission) = &mut verdict.admission {
            let Life { requested_at, received_at, .. } = admission.life;
            let fresh_until = received_at + lifetimes.jittered(lifetimes.ttl, fastrand::f64());
            admission.life = Life { requested_at, received_at, fresh_until, strict: true, ..Life::default() };
            // The file's variant is in the key.
            admission.vary.clear();
        }
        read_body(caller, fill, &mut fetch, &mut verdict, deadline).await;
        admit::conclude(caller, fetch, &verdict)
    }

    async fn pass(caller: Box<Caller<Self>>, origin: Origin<E>, reason: Reason) -> Answer<E> {
        if caller.needs.ignores_purges {
            return Self::refuse(Reason::OriginFailed, None);
        }
        let permit = match caller.pass_permit(reason).await {
            Ok(permit) => permit,
            Err(answer) => return answer,
        };
        let deadline = Instant::now() + caller.policy().fill_timeout;
        match permit.run(|| Self::fetch(&caller, origin, deadline)).await {
            Ok(mut fetch) => {
                Ok(respond::to_leader(&caller.source.request, &mut fetch, None, CacheStatus::bypass(reason)))
            }
            Err(_) => Self::refuse(Reason::OriginFailed, None),
        }
    }
}

impl<E: Send + 'static> ResponseSource for Slice<E> {
    const IS_JUDGED_BY_HEAD: bool = true;

    fn request(&self) -> &CacheRequest {
        &self.request
    }

    fn meaning(head: &http::response::Parts) -> StatusCode {
        head.status
    }
}
