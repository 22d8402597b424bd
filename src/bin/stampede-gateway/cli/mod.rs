//! What the program does when it is run: serve, or call a running gateway.

mod admin_port;
pub mod commands;
mod idle;
mod reload;
pub mod run;
mod signals;
mod warm;
