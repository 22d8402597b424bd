//! The Tower layer for gRPC: a [`CacheLayer`]'s policy, and the methods that it covers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower::Layer;

use super::call::Methods;
use super::service::GrpcCacheService;
use crate::http::layer::CacheLayer;
use crate::http::policy::Route;

/// Caches the listed unary gRPC methods, with one origin call for the whole fleet.
/// [`CacheLayer::grpc`] makes it.
///
/// It fits tonic's `Server::builder().layer(..)`, one service given to `add_service`, and a client's
/// `Channel`. `OK` is stored for the TTL and `NOT_FOUND` for the negative TTL. Everything that is not
/// a listed call passes through unbuffered.
///
/// **A hit skips everything inside the layer, so put authentication outside it.**
///
/// ```
/// use std::time::Duration;
/// use tower_stampede::{Cache, CacheLayer};
///
/// let layer = CacheLayer::new(&Cache::in_memory())
///     .ttl(Duration::from_secs(60))
///     .grpc(["/shop.Catalog/GetItem", "/shop.Catalog/Search"]);
/// ```
#[derive(Clone)]
#[must_use = "a layer does nothing until it wraps a service"]
pub struct GrpcCacheLayer {
    pub(super) route: Arc<Route>,
    pub(super) methods: Arc<Methods>,
    pub(super) max_request: usize,
}

/// # gRPC
impl CacheLayer {
    /// Applies this layer's settings to gRPC calls in place of GET requests.
    ///
    /// `methods` are the unary methods that are safe to cache, as `/pkg.Service/Method`. The leading
    /// slash is optional, and letter case counts. Any other kind of name is ignored with a warning.
    pub fn grpc(self, methods: impl IntoIterator<Item = impl Into<String>>) -> GrpcCacheLayer {
        let methods = Arc::new(Methods::new(methods.into_iter().map(Into::into)));
        GrpcCacheLayer { route: self.route, methods, max_request: 64 << 10 }
    }
}

impl GrpcCacheLayer {
    /// The largest request message to cache by, in bytes as they are sent. A call with a larger one
    /// passes through. The default is 64 KiB.
    pub fn max_request(self, bytes: usize) -> Self {
        Self { max_request: bytes, ..self }
    }

    /// The same as [`CacheLayer::release`].
    pub fn release(self, name: impl AsRef<str>) -> Self {
        Self { route: CacheLayer { route: self.route }.release(name).route, ..self }
    }

    /// The same as [`CacheLayer::shadow`].
    pub fn shadow(self, is_shadow: bool) -> Self {
        Self { route: CacheLayer { route: self.route }.shadow(is_shadow).route, ..self }
    }

    /// The same as [`CacheLayer::verify`].
    pub fn verify(self, share: f64) -> Self {
        Self { route: CacheLayer { route: self.route }.verify(share).route, ..self }
    }

    /// The same as [`CacheLayer::max_ttl`].
    pub fn max_ttl(self, longest: Duration) -> Self {
        Self { route: CacheLayer { route: self.route }.max_ttl(longest).route, ..self }
    }
}

impl<S> Layer<S> for GrpcCacheLayer {
    type Service = GrpcCacheService<S>;

    fn layer(&self, inner: S) -> GrpcCacheService<S> {
        GrpcCacheService { inner, layer: self.clone() }
    }
}

impl fmt::Debug for GrpcCacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcCacheLayer")
            .field("policy", &self.route.policy)
            .field("methods", &self.methods)
            .field("max_request", &self.max_request)
            .finish()
    }
}
