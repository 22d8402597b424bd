//! Redis fails and requests do not: real servers, started here and driven through the public API.

mod access;
mod cluster;
mod dialects;
mod fixture;
mod fleet;
mod load;
mod logins;
mod migration;
mod outages;
mod pushes;
mod quirk;
mod races;
mod refusals;
mod restarts;
mod sentinel;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "tls")]
mod tls;
mod urls;
