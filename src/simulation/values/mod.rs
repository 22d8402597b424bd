//! Cached functions and a page made from them, on the same nodes and under the same faults as the site.

mod callers;
mod item;
mod ledger;
mod loader;
mod traffic;
mod turns;

pub(super) use self::callers::How;
pub(super) use self::item::{Item, Kind, Subject};
pub(super) use self::ledger::{Got, Ledger, Load, Loaded, Maker, Read, Write};
pub(super) use self::traffic::Traffic;
