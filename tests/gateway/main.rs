//! The gateway as its users run it: a process, with real sockets on loopback.

#![cfg(unix)]

mod admin;
mod budget;
mod caching;
mod checks;
mod commands;
mod connections;
mod defaults;
mod forwarding;
mod grpc;
mod insight;
mod logs;
mod plugins;
mod probe;
mod proxy;
#[path = "../support/redis.rs"]
mod redis;
mod reload;
mod rig;
mod routes;
mod settings;
mod sign_in;
mod sitemaps;
mod upstream;
mod writes;
