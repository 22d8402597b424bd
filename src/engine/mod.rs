//! One call to the origin for a whole fleet, whatever the origin is. ARCHITECTURE.md follows a miss through it.
//!
//! A [`Source`] tries the near cache with [`is_hit`], and then hands a [`Caller`] to [`serve`].

mod back_off;
mod background;
mod caller;
mod cold_keys;
mod collapse;
pub(crate) mod fill;
mod fleet;
mod flight;
mod hit_for_pass;
mod hot_keys;
mod inspect;
mod lead;
mod limits;
mod node;
mod pass;
mod read;
mod source;
mod stranded_leases;

pub(crate) use self::caller::{Caller, Needs};
pub(crate) use self::collapse::serve;
pub(crate) use self::fill::outcome::{Failure, FillOutcome, Unshareable};
pub use self::fleet::FleetReport;
#[cfg(feature = "values")]
pub(crate) use self::limits::GroupMember;
pub(crate) use self::limits::{Held, Limits};
pub(crate) use self::node::{FetchStart, Node};
pub(crate) use self::read::is_hit;
pub(crate) use self::source::{FillPolicy, Loaded, Source};
