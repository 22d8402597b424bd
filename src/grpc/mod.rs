//! Unary gRPC calls, on the same engine as HTTP. `rules` judges their responses.

mod call;
mod future;
mod layer;
mod message;
mod rules;
mod service;
mod source;

pub use self::future::GrpcResponseFuture;
pub use self::layer::GrpcCacheLayer;
pub use self::service::GrpcCacheService;
