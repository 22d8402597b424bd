//! A successful write purges what it changed, before its client is answered (RFC 9111 §4.4).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, StatusCode, Uri};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::policy::Route;
use super::request::BodyDigest;
use crate::common::grpc;
use crate::http::key;
use crate::http::rules::invalidation;
use crate::model::ids::Mark;
use crate::purge::targets::write_target;

/// A write that was cancelled may still commit, so its path is purged once more after this long.
const TIME_TO_COMMIT: Duration = Duration::from_secs(5);

/// The process's cancelled writes that await their second purge. One more gets only the first.
static SECOND_PURGES: Semaphore = Semaphore::const_new(16_384);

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

/// Dropping it between [`begin`](Self::begin) and [`end`](Self::end) purges its path.
pub(super) struct Write {
    route: Arc<Route>,
    uri: Uri,
    hosts: Vec<Authority>,
    is_under_way: bool,
    is_harmless: IsHarmless,
}

impl Write {
    /// Every gRPC call is a POST, reads too, so none counts as a write.
    pub(super) fn of(route: &Arc<Route>, request: &mut Parts) -> Option<Box<Self>> {
        let Parts { method, headers, .. } = &*request;
        let is_grpc = || grpc::is_call(method, headers) || grpc::is_web_call(method, headers);
        let is_read = || method.is_safe() || request.extensions.get::<BodyDigest>().is_some();
        (route.policy.purge_on_write && !is_read() && !is_grpc()).then(|| {
            let uri = key::full_uri(request).clone();
            let hosts = invalidation::hosts(&uri, &request.headers);
            let is_harmless = request.extensions.get_or_insert_default::<IsHarmless>().clone();
            Box::new(Self { route: Arc::clone(route), uri, hosts, is_under_way: false, is_harmless })
        })
    }

    pub(super) fn begin(&mut self) {
        self.is_under_way = true;
    }

    /// `None` if the write changed nothing. A purge that cannot reach Redis does not fail the write.
    pub(super) fn end(
        mut self,
        response: Option<(StatusCode, &HeaderMap)>,
    ) -> Option<impl Future<Output = ()> + use<>> {
        self.is_under_way = false;
        let (status, headers) = response.filter(|_| !self.is_harmless.get())?;
        let paths = invalidation::changed_paths(&self.uri, &self.hosts, status, headers);
        let marks: Vec<Mark> = paths.iter().map(|path| mark(path)).collect();
        (!marks.is_empty()).then_some(async move {
            if let Err(error) = self.route.node.purge(marks).await {
                tracing::debug!(%error, path = self.uri.path(), "a write's purge is held until Redis is back");
            }
        })
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        if !self.is_under_way || self.is_harmless.get() {
            return;
        }
        let (marks, node) = ([mark(self.uri.path())], Arc::downgrade(&self.route.node));
        self.route.node.purge_unawaited(&marks);
        if let (Ok(runtime), Ok(place)) = (Handle::try_current(), SECOND_PURGES.try_acquire()) {
            runtime.spawn(async move {
                tokio::time::sleep(TIME_TO_COMMIT).await;
                node.upgrade().inspect(|node| node.purge_unawaited(&marks));
                drop(place);
            });
        }
    }
}

fn mark(path: &str) -> Mark {
    Mark { target: write_target(path), soft: false }
}
