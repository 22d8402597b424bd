//! Plain data, the rules of expiry, and the bytes that stand for an entry in a store.

pub(crate) mod chunk;
pub(crate) mod clock;
pub(crate) mod codec;
pub(crate) mod entry;
pub(crate) mod expiry;
pub(crate) mod fingerprint;
pub(crate) mod headers;
pub(crate) mod ids;
pub(crate) mod key;
pub(crate) mod log;
pub(crate) mod memory;
pub(crate) mod provenance;
pub(crate) mod reason;
pub(crate) mod response;
pub(crate) mod status;
pub(crate) mod strategy;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod time;
