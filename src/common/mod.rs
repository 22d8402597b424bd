//! Rules that the library and the gateway must agree on, and that are not public.
//!
//! Both crates compile these files. So they name nothing in `crate::` but public types of the library,
//! which the gateway's `main.rs` imports.

pub(crate) mod content_type;
pub(crate) mod defaults;
#[cfg_attr(not(feature = "metrics"), allow(dead_code, reason = "the library exports them only with it"))]
pub(crate) mod figures;
pub(crate) mod grpc;
pub(crate) mod header_names;
pub(crate) mod hop_by_hop;
pub(crate) mod limits;
pub(crate) mod lists;
pub(crate) mod name_pattern;
pub(crate) mod redact;
pub(crate) mod throttle;
