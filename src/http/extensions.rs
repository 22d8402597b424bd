//! What middleware and handlers can tell the layer without sending a header.

use std::time::Duration;

use http::{Extensions, Uri};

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

    use super::Lifetime;
    use crate::purge::tags::Tags;

    impl IntoResponseParts for Lifetime {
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
