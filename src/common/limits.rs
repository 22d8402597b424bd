//! The most that a setting can be. Where the library lowers a larger value, the gateway refuses it.

use std::time::Duration;

/// Longer waits are cut to this, which keeps every deadline representable.
pub const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// Of a body or a value. Redis takes nothing over 512 MB, and a record holds more than that alone.
pub const LARGEST_RECORD: usize = 256 << 20;

/// Of fills, passes, refreshes or waiting requests.
pub const MOST_PERMITS: usize = 1 << 24;

/// Of the names of routes in one cache, since each is a set of series.
pub const MOST_ROUTE_NAMES: usize = 1024;

/// The bytes of a node's report to the fleet.
pub const LARGEST_REPORT: usize = 64 << 10;
