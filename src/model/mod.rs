//! Plain data, and the bytes that stand for it in a store.

pub(crate) mod clock;
mod codec;
pub(crate) mod entry;
pub(crate) mod ids;
pub(crate) mod reason;
pub(crate) mod status;
pub(crate) mod strategy;
#[cfg(test)]
mod tests;
pub(crate) mod time;
