//! The layer for HTTP.

pub(crate) mod future;
pub(crate) mod key;
pub(crate) mod layer;
pub(crate) mod policy;
pub(crate) mod rules;
pub(crate) mod service;
