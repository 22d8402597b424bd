//! The cache checks itself against its origin.
//!
//! `drive/verify` asks the origin again for a share of hits, and `drive/shadow` sees the origin's answer to every request.
//! Both hand samples to `drive/judge`, which acts on what `evidence` makes of them.

mod allowance;
mod evidence;
mod ledger;
mod personal;

pub(super) use self::allowance::{Allowance, Priority};
pub(crate) use self::evidence::Identity;
pub(super) use self::evidence::{STANDBY, STEADY_FOR, Sample};
pub(super) use self::ledger::{Case, Ledger, Stored};
pub(crate) use self::personal::PersonalPaths;
