//! Unary gRPC calls through the layer, with generated tonic code over real sockets.

mod generated;
