//! Several nodes of the real engine on one paused clock, with faults drawn from a seed.
//! docs/testing.md describes it.

mod files;
mod guards;
mod health;
mod history;
mod link;
mod process;
mod promises;
mod script;
mod site;
mod tests;
#[cfg(feature = "values")]
mod values;
mod world;

use std::time::Duration;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
