//! HTTP as pure functions: no I/O, no locks, and the time is an argument.

mod cache_control;
pub(crate) mod callers;
pub(crate) mod checksum;
pub(crate) mod codings;
pub(crate) mod cookies;
pub(crate) mod credentials;
mod date;
pub(crate) mod failure;
pub(crate) mod fields;
pub(crate) mod forwarded;
pub(crate) mod groups;
pub(crate) mod identity;
pub(crate) mod invalidation;
pub(crate) mod max_ttl;
pub(crate) mod own_answer;
mod pattern;
pub(crate) mod provenance;
pub(crate) mod query;
pub(crate) mod redirect;
pub(crate) mod request;
pub(crate) mod response;
pub(crate) mod resume;
pub(crate) mod rewrite;
pub(crate) mod roles;
pub(crate) mod selection;
pub(crate) mod signature;
pub(crate) mod slices;
pub(crate) mod surrogate;
pub(crate) mod syntax;
pub(crate) mod terms;
pub(crate) mod unmarked;
pub(crate) mod unseen_cookie;
pub(crate) mod upgrade;
pub(crate) mod validation;
pub(crate) mod vary;
pub(crate) mod verdict;

#[cfg(test)]
mod tests;
