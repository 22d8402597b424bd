//! What must hold of the gateway's parsers, for any input.

pub mod bans;
pub mod routes;

/// A binary cannot be depended on, so its files are compiled again here.
#[path = "../../src/bin/stampede-gateway/router"]
#[expect(dead_code, reason = "only their parsers are fuzzed")]
mod router {
    pub mod bans;
    pub mod pattern;
}
