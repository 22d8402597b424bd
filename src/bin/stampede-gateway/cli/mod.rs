//! What the program does when it is run: serve, or call a running gateway.

pub mod commands;
pub mod run;
pub mod text;
