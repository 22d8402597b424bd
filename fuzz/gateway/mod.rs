//! What must hold of the gateway's parsers, for any input.

pub mod bans;
pub mod routes;

// A binary cannot be depended on, so these two of its files are compiled again here.
#[path = "../../src/bin/stampede-gateway/router/bans.rs"]
#[expect(dead_code, reason = "only its parser is fuzzed")]
mod ban_parser;
#[path = "../../src/bin/stampede-gateway/config/pattern.rs"]
#[expect(dead_code, reason = "only its parsers are fuzzed")]
mod pattern;
