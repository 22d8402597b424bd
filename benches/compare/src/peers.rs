//! The other Tower caches around the site's handler, each with its best settings.

use std::convert::Infallible;
use std::future::Ready;
use std::time::Duration;

use anyhow::Result;
use hitbox_backend::format::BincodeFormat;
use hitbox_moka::MokaBackend;
use hitbox_redis::ConnectionMode;
use http::Request;
use tower::util::ServiceFn;
use tower::{Layer, service_fn};
use tower_http_cache::backend::CacheBackend;
use tower_http_cache::backend::memory::InMemoryBackend;
use tower_http_cache::backend::redis::RedisBackend;
use tower_http_cache::layer::CacheService;

use crate::page::{Page, handle_and_count};

/// Longer than any run.
pub const TTL: Duration = Duration::from_secs(3600);

/// About as many small pages as the in-memory store holds.
const MOST_ENTRIES: u64 = 100_000;

type Handler<B> = fn(Request<B>) -> Ready<Result<Page, Infallible>>;

/// The least work that is correct here: no predicates, no lock, and only the path in the key. It is a macro
/// because the service's type would take longer to write than the service.
macro_rules! hitbox_on {
    ($backend:expr) => {{
        let config = ::hitbox::Config::builder()
            .request_predicate(hitbox_http::predicates::NeutralRequestPredicate::new())
            .response_predicate(hitbox_http::predicates::NeutralResponsePredicate::new())
            .extractor(hitbox_http::extractors::Path::new("/{size}/{key}"))
            .policy(::hitbox::policy::PolicyConfig::builder().ttl($crate::peers::TTL).build())
            .build();
        let layer = hitbox_tower::Cache::builder().backend($backend).config(config).build();
        tower::Layer::layer(&layer, tower::service_fn($crate::page::handle_and_count))
    }};
}
pub(crate) use hitbox_on as hitbox;

/// Its default format is JSON, which is much slower for bodies.
pub fn hitbox_in_memory() -> MokaBackend<BincodeFormat> {
    MokaBackend::builder().max_entries(MOST_ENTRIES).value_format(BincodeFormat).build()
}

pub fn hitbox_on_redis(url: &str) -> Result<hitbox_redis::RedisBackend> {
    Ok(hitbox_redis::RedisBackend::builder().connection(ConnectionMode::single(url)).build()?)
}

pub fn tower_http_cache<B, S: CacheBackend>(store: S) -> CacheService<ServiceFn<Handler<B>>, S> {
    tower_http_cache::CacheLayer::builder(store).ttl(TTL).build().layer(service_fn(handle_and_count))
}

pub fn http_cache_in_memory() -> InMemoryBackend {
    InMemoryBackend::new(MOST_ENTRIES)
}

pub async fn http_cache_on_redis(url: &str) -> Result<RedisBackend> {
    Ok(RedisBackend::new(redis::Client::open(url)?.get_connection_manager().await?))
}
