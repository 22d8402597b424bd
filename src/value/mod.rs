//! The function cache: the engine's third source.

mod batch;
mod cache;
mod error;
mod fields;
mod settings;
mod source;
pub(crate) mod stored;

pub use self::cache::ValueCache;
pub use self::error::{LoadError, PutError};
