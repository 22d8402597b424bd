//! The engine's decisions, as plain functions of state, event and time. Nothing here awaits, reads a clock or
//! asks the store.

pub(crate) mod ending;
pub(super) mod key_memory;
pub(crate) mod needs;
pub(super) mod reuse;
pub(super) mod streaks;
#[cfg(test)]
mod tests;
pub(super) mod waiter;
