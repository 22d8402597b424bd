//! A successful write purges what it changed, before its client is answered (RFC 9111 §4.4).

use std::sync::Arc;

use http::header::{CONTENT_TYPE, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode, Uri};

use super::node::Route;
use crate::ids::Mark;
use crate::key;
use crate::purge::write_target;
use crate::rules::invalidation;

pub(crate) struct Write {
    route: Arc<Route>,
    uri: Uri,
    host: Option<HeaderValue>,
}

impl Write {
    /// Every gRPC call is a POST, reads too, so none counts as a write.
    pub(crate) fn of(route: &Arc<Route>, request: &Parts) -> Option<Box<Self>> {
        let is_grpc = || {
            let kind = request.headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().first_chunk::<16>());
            kind.is_some_and(|kind| kind.eq_ignore_ascii_case(b"application/grpc"))
        };
        (route.policy.purge_on_write && !request.method.is_safe() && !is_grpc()).then(|| {
            let (uri, host) = (key::full_uri(request).clone(), request.headers.get(HOST).cloned());
            Box::new(Self { route: Arc::clone(route), uri, host })
        })
    }

    /// `None` if the write changed nothing. A purge that cannot reach Redis does not fail the write.
    pub(crate) fn purge(
        self,
        status: StatusCode,
        response: &HeaderMap,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let paths = invalidation::changed_paths(&self.uri, self.host.as_ref(), status, response);
        let marks: Vec<Mark> =
            paths.iter().map(|path| Mark { target: write_target(path), soft: false }).collect();
        (!marks.is_empty()).then_some(async move {
            if let Err(error) = self.route.node.purge(marks).await {
                tracing::debug!(%error, path = self.uri.path(), "a write's purge is held until Redis is back");
            }
        })
    }
}
