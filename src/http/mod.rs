//! HTTP as a source of the engine: the layer, and all that is done to requests and responses.

pub(crate) mod admit;
pub(crate) mod arrival;
pub(crate) mod by_body;
mod encodings;
pub(crate) mod extensions;
pub(crate) mod fetch;
pub(crate) mod future;
pub(crate) mod inspect;
mod invalidate;
pub(crate) mod key;
pub(crate) mod layer;
mod load;
pub(crate) mod nesting;
pub(crate) mod origin;
pub(crate) mod pass;
pub(crate) mod policy;
pub(crate) mod request;
pub(crate) mod respond;
pub(crate) mod rules;
pub(crate) mod service;
mod slices;
mod source;
mod status;
mod stream;
pub(crate) mod tally;
pub(crate) mod targets;
pub(crate) mod twin;
