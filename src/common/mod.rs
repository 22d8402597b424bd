//! Rules and defaults that depend on nothing else in the crate. The gateway gets them through `internal`.

#![allow(missing_docs, reason = "they are public only for the gateway")]

pub mod content_type;
pub mod defaults;
pub mod grpc;
pub mod header_names;
pub mod hop_by_hop;
pub mod limits;
pub mod lists;
pub mod name_pattern;
pub mod redact;
pub mod throttle;
