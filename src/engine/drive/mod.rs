//! Carries out the engine's decisions. Each wait here is bounded by the caller's deadline, the fill's timeout or
//! the store's own.

mod claim;
mod commit;
mod judge;
mod lead;
mod lease;
mod pass;
mod put;
mod read;
mod serve;
mod shadow;
mod standby;
mod upkeep;
mod verify;
mod watch;

pub(crate) use self::pass::KeepTurn;
pub(crate) use self::put::put_without_fill;
#[cfg(feature = "values")]
pub(super) use self::read::stored_entry;
pub(crate) use self::serve::serve;
pub(crate) use self::shadow::{Observation, Rehearsed};
pub(crate) use self::upkeep::is_hit;
pub(crate) use self::verify::draws_check;
