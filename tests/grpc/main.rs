//! Unary gRPC calls through the layer, with generated tonic code over real sockets.

#[path = "../../examples/shop/mod.rs"]
mod shop;
#[path = "../support/mod.rs"]
mod support;

mod calls;
mod checks;
mod deadlines;
mod frames;
mod generated;
mod passing;
mod rig;
mod sharing;
mod strategies;
mod wire;
