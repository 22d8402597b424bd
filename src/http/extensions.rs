//! What middleware and handlers can tell the layer without sending a header.

use std::time::Duration;

use http::{Extensions, Uri};

use crate::purge::Purge;
use crate::purge::tags::Tags;

/// A response extension that sets the entry's lifetime, or forbids storing it. It sends no header.
///
/// A lifetime outranks the layer's TTL, `max-age`, `Expires` and `no-cache`, and is not jittered. It does not lift
/// `private`, `no-store`, `Set-Cookie` or the rules for credentials.
///
/// ```
/// use std::time::Duration;
/// use axum::response::IntoResponse;
/// use tower_stampede::Lifetime;
///
/// async fn stock() -> impl IntoResponse {
///     (Lifetime::new(Duration::from_secs(2)), "3 left")
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime(pub(super) Option<Duration>);

impl Lifetime {
    /// The response is fresh for this long.
    pub const fn new(ttl: Duration) -> Self {
        Self(Some(ttl))
    }

    /// The response is neither stored nor given to another caller, as if it said `no-store`.
    pub const fn no_store() -> Self {
        Self(None)
    }

    /// Attaches it to a response, unless that has a shorter one. As an axum response part it does the same.
    pub fn add_to(self, extensions: &mut Extensions) {
        let shortest = extensions.get_or_insert(self);
        shortest.0 = shortest.0.min(self.0);
    }
}

/// A response extension that names what a write has changed. The layer purges that before the client is answered.
///
/// It holds whatever the status and [`purge_on_write`](crate::CacheLayer::purge_on_write) are, and is ignored on the
/// answer to a read, such as a GET. A malformed purge is logged, and the others still hold.
///
/// ```
/// use axum::response::IntoResponse;
/// use tower_stampede::Purges;
///
/// async fn add_shop() -> impl IntoResponse {
///     (Purges::tags(["shops"]), "added")
/// }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "attach it to the response"]
pub struct Purges {
    pub(super) purges: Vec<Purge>,
    pub(super) groups: Vec<String>,
}

impl Purges {
    /// Any purges, as for [`Cache::purge_many`](crate::Cache::purge_many).
    pub fn new(purges: impl IntoIterator<Item = Purge>) -> Self {
        Self { purges: purges.into_iter().collect(), groups: Vec::new() }
    }

    /// A [`Purge::tag`] for each, which reaches the pages of every host, and cached values. As in [`Tags`], spaces and
    /// commas separate them.
    pub fn tags(tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Tags::new(tags).iter().map(|tag| Purge::tag(String::from_utf8_lossy(tag))))
    }

    /// Only the pages of the request's own host that have these tags, as in `Cache-Group-Invalidation` (RFC 9875).
    pub fn groups(groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { purges: Vec::new(), groups: groups.into_iter().map(Into::into).collect() }
    }

    /// Adds them to those that a response has. As an axum response part they do the same, whereas inserting
    /// the extension replaces the others.
    pub fn add_to(self, extensions: &mut Extensions) {
        let all = extensions.get_or_insert_default::<Self>();
        all.purges.extend(self.purges);
        all.groups.extend(self.groups);
    }
}

/// A request extension with the URI as the client sent it, for a layer inside a router that strips a prefix.
///
/// Without it, `/a/x` and `/b/x` would share an entry there. The feature `axum` finds the URI by itself in
/// axum 0.8. For any other router or version, add this outside the router:
///
/// ```
/// use tower::util::MapRequestLayer;
/// use tower_stampede::FullUri;
///
/// let outermost = MapRequestLayer::new(|mut request: http::Request<String>| {
///     let uri = FullUri(request.uri().clone());
///     request.extensions_mut().insert(uri);
///     request
/// });
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FullUri(pub Uri);

#[cfg(feature = "axum")]
mod response_parts {
    use std::convert::Infallible;

    use axum::response::{IntoResponseParts, ResponseParts};

    use super::{Lifetime, Purges, Tags};

    impl IntoResponseParts for Lifetime {
        type Error = Infallible;

        fn into_response_parts(self, mut response: ResponseParts) -> Result<ResponseParts, Infallible> {
            self.add_to(response.extensions_mut());
            Ok(response)
        }
    }

    impl IntoResponseParts for Purges {
        type Error = Infallible;

        fn into_response_parts(self, mut response: ResponseParts) -> Result<ResponseParts, Infallible> {
            self.add_to(response.extensions_mut());
            Ok(response)
        }
    }

    impl IntoResponseParts for Tags {
        type Error = Infallible;

        fn into_response_parts(self, mut response: ResponseParts) -> Result<ResponseParts, Infallible> {
            self.add_to(response.extensions_mut());
            Ok(response)
        }
    }
}
