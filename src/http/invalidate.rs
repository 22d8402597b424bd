//! A write purges what it changed or may have changed, before its client is answered (RFC 9111 §4.4, RFC 9875).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use http::request::Parts;
use http::uri::Authority;
use http::{Extensions, HeaderMap, Response, StatusCode, Uri};

use super::policy::{Route, WritePurge};
use super::request::BodyDigest;
use crate::common::{grpc, redact};
use crate::http::rules::invalidation::{self, Transfer};
use crate::http::{groups, key, targets};
use crate::model::ids::Mark;
use crate::model::key::Key;
use crate::purge::targets::{Host, query_digest, write_target};
use crate::purge::{Purge, TIME_TO_COMMIT};

/// A request extension by which a layer further in tells a [`Write`] that its request changes nothing.
#[derive(Clone, Default)]
pub(super) struct IsHarmless(Arc<AtomicBool>);

impl IsHarmless {
    pub(super) fn set(request: &Parts, is_harmless: bool) {
        request.extensions.get::<Self>().inspect(|flag| flag.0.store(is_harmless, SeqCst));
    }

    fn get(&self) -> bool {
        self.0.load(SeqCst)
    }
}

/// The head of a write's answer.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    status: StatusCode,
    headers: &'a HeaderMap,
    extensions: &'a Extensions,
}

impl<'a> Head<'a> {
    pub(crate) fn of<B>(response: &'a Response<B>) -> Self {
        Self { status: response.status(), headers: response.headers(), extensions: response.extensions() }
    }
}

/// Dropping it between [`begin`](Self::begin) and [`end`](Self::end) purges its path.
pub(crate) struct Write {
    route: Arc<Route>,
    uri: Uri,
    hosts: Vec<Authority>,
    /// Which of the `hosts` its visitor used.
    public_host: usize,
    transfer: Transfer,
    /// Under [`WritePurge::Url`], the host and the partition.
    place: Option<(Host, Key)>,
    /// Otherwise it purges only what its answer names.
    purges_path: bool,
    is_under_way: bool,
    is_harmless: IsHarmless,
}

impl Write {
    /// `None` for a request that only reads.
    pub(crate) fn of(route: &Arc<Route>, request: &mut Parts) -> Option<Box<Self>> {
        let Parts { method, headers, .. } = &*request;
        if invalidation::is_safe(method) || request.extensions.get::<BodyDigest>().is_some() {
            return None;
        }
        // Every gRPC call is a POST, reads too, so only its answer can say that it was a write.
        let is_grpc = || grpc::is_call(method, headers) || grpc::is_web_call(method, headers);
        let purges_path = route.policy.purge_on_write && !is_grpc();
        let uri = key::full_uri(request).clone();
        let hosts = invalidation::hosts(&uri, headers);
        let public_host = invalidation::public_host_index(&uri, headers, &hosts);
        let transfer = invalidation::transfer(method, &uri, &hosts, headers);
        let place = (purges_path && route.policy.write_purge == WritePurge::Url).then(|| {
            let host = targets::hosts(request, &route.policy).pop().unwrap_or(Host::ANY);
            (host, targets::partition(request, &route.policy))
        });
        let is_harmless = request.extensions.get_or_insert_default::<IsHarmless>().clone();
        Some(Box::new(Self {
            route: Arc::clone(route),
            uri,
            hosts,
            public_host,
            transfer,
            place,
            purges_path,
            is_under_way: false,
            is_harmless,
        }))
    }

    pub(super) fn begin(&mut self) {
        self.is_under_way = true;
    }

    /// `response` is `None` after an error. Returns `None` if the write changed nothing.
    ///
    /// A purge that cannot reach Redis does not fail the write.
    pub(crate) fn end(mut self, response: Option<Head<'_>>) -> Option<impl Future<Output = ()> + use<>> {
        self.is_under_way = false;
        if self.is_harmless.get() {
            return None;
        }
        let is_in_doubt = response.is_none_or(|head| invalidation::leaves_in_doubt(head.status));
        let hold = if is_in_doubt { TIME_TO_COMMIT } else { Duration::ZERO };
        let mut marks = if self.purges_path { self.implied_marks(response, is_in_doubt) } else { Vec::new() };
        let mut purges = marks.len();
        if let Some(Head { headers, extensions, .. }) = response {
            let announced = groups::announced(headers, extensions, self.hosts.get(self.public_host));
            marks.extend(announced.marks);
            purges += announced.purges;
        }
        (!marks.is_empty()).then_some(async move {
            if let Err(error) = self.route.node.purge_as(purges, &marks, hold).await {
                tracing::debug!(%error, path = redact::path(self.uri.path()), "a write's purge will be sent when Redis is back");
            }
        })
    }

    /// The marks of the paths that the write has changed, or may have.
    fn implied_marks(&self, response: Option<Head<'_>>, is_in_doubt: bool) -> Vec<Mark> {
        let mut marks = match response {
            Some(head) if !is_in_doubt => self.marks_after_answer(head.status, head.headers),
            _ => self.marks_after_failure(response.map(|head| head.status)),
        };
        marks.sort_unstable_by_key(|mark| mark.target.0);
        marks.dedup();
        marks
    }

    fn marks_after_answer(&self, status: StatusCode, headers: &HeaderMap) -> Vec<Mark> {
        let changed = invalidation::changed_targets(&self.uri, &self.hosts, status, headers);
        if changed.is_empty() {
            return Vec::new();
        }
        let targets = changed.iter().chain(&self.transfer.destination);
        let mut marks: Vec<Mark> = targets.map(|target| self.mark(target)).collect();
        if invalidation::may_have_transferred(status) {
            let policy = &self.route.policy;
            let soft =
                policy.write_purge == WritePurge::SoftPath || policy.fill.lifetimes.strategy.is_warmed_only();
            marks.extend(self.collection_marks(soft));
        }
        marks
    }

    /// They are soft, so that the old pages can still cover for an origin that is failing.
    fn marks_after_failure(&self, status: Option<StatusCode>) -> Vec<Mark> {
        let mut marks: Vec<Mark> = self.requested_marks().map(|mark| Mark { soft: true, ..mark }).collect();
        if status.is_none_or(invalidation::may_have_transferred) {
            marks.extend(self.collection_marks(true));
        }
        marks
    }

    /// The marks of what the request itself names.
    fn requested_marks(&self) -> impl Iterator<Item = Mark> {
        let own = std::iter::once(invalidation::own_target(&self.uri));
        own.chain(self.transfer.destination.as_deref()).map(|target| self.mark(target))
    }

    fn collection_marks(&self, soft: bool) -> impl Iterator<Item = Mark> {
        // A star in a request's path is no wildcard.
        let purges = self.transfer.collections.iter().map(|path| Purge::prefix(path.replace('*', "%2A")));
        purges.flat_map(|purge| purge.marks().unwrap_or_default()).map(move |mark| Mark { soft, ..mark })
    }

    fn mark(&self, path_and_query: &str) -> Mark {
        let ((path, query), policy) =
            (path_and_query.split_once('?').unwrap_or((path_and_query, "")), &self.route.policy);
        let Some((host, partition)) = &self.place else {
            return Mark { target: write_target(path), soft: policy.write_purge == WritePurge::SoftPath };
        };
        let query = query_digest(policy.keyed_query(query).into_iter());
        Mark {
            target: host.url_target(path, query, partition.bytes()),
            soft: policy.fill.lifetimes.strategy.is_warmed_only(),
        }
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        if !self.is_under_way || !self.purges_path || self.is_harmless.get() {
            return;
        }
        let marks: Vec<Mark> = self.requested_marks().chain(self.collection_marks(true)).collect();
        self.route.node.purge_unawaited(marks.len(), &marks, TIME_TO_COMMIT);
    }
}
