//! Slow, large and sliced bodies, on the same nodes and under the same faults as the site.

mod clients;
mod file;
mod ledger;
mod server;
mod traffic;

use self::clients::Pace;
pub(super) use self::file::{File, SLICE};
pub(super) use self::ledger::{Download, Ending, Fetch, Head, Ledger, Part, Sent};
pub(super) use self::traffic::Traffic;
