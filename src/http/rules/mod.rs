//! HTTP as pure functions: no I/O, no locks, and the time is an argument.

mod cache_control;
pub(crate) mod credentials;
mod date;
pub(crate) mod failure;
pub(crate) mod fields;
pub(crate) mod forwarded;
pub(crate) mod grpc;
pub(crate) mod invalidation;
pub(crate) mod pattern;
pub(crate) mod provenance;
pub(crate) mod query;
pub(crate) mod request;
pub(crate) mod selection;
mod syntax;
pub(crate) mod terms;
pub(crate) mod validation;
pub(crate) mod vary;

pub(crate) mod expiry;
#[cfg(test)]
mod tests;
pub(crate) mod verdict;
