//! The function cache: the engine's third source.

mod ancestry;
mod batch;
mod cache;
mod error;
mod fields;
mod in_caller;
mod key;
mod layout;
mod lookup;
mod reads;
mod settings;
mod shadow;
mod source;
pub(crate) mod stored;
mod type_names;
mod walk;
mod weighing;
mod writes;

pub use self::cache::ValueCache;
pub use self::error::{LoadError, PutError};
