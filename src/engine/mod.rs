//! One call to the origin for a whole fleet, whatever the origin is. ARCHITECTURE.md has its states and its words.
//!
//! A [`Source`] tries the near cache with [`is_hit`], and then hands a [`Caller`] to [`serve`]. `decide/` says what
//! is to happen, and `drive/` makes it happen.

mod answers;
mod background;
mod budget;
mod caller;
mod checks;
mod decide;
mod drive;
mod fill;
mod fleet;
mod flight;
mod held;
mod inspect;
mod limits;
mod node;
pub(crate) mod note;
#[cfg(feature = "values")]
mod read_only;
mod source;
mod stranded_leases;
mod upstream;

#[cfg(feature = "values")]
pub(crate) use self::budget::Weight;
pub(crate) use self::budget::{Budget, CallEnd};
pub(crate) use self::caller::Caller;
pub(crate) use self::checks::Identity;
pub(crate) use self::decide::ending::{Blame, Certainty, Ending, Failure, Unshareable};
pub(crate) use self::decide::needs::{Fills, Needs};
pub(crate) use self::decide::streaks::{PageId, RouteStreak, Shortcut, Sign};
pub(crate) use self::drive::{
    KeepTurn, Observation, Rehearsed, draws_check, is_hit, put_without_fill, serve,
};
pub(crate) use self::fill::Fill;
pub use self::fleet::FleetReport;
pub(crate) use self::held::Held;
#[cfg(feature = "values")]
pub(crate) use self::limits::GroupMember;
pub(crate) use self::limits::Limits;
pub(crate) use self::node::{FetchStart, Node};
#[cfg(feature = "values")]
pub(crate) use self::read_only::read_only;
pub(crate) use self::source::{Context, FillPolicy, Source, Stage};
pub(crate) use self::upstream::{Loaded, Upstream};
