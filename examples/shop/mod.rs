//! What `tonic::include_proto!("shop")` would bring in, for the tonic example and the gRPC tests.

#![allow(dead_code, reason = "each user takes its own part")]

#[derive(Clone, PartialEq, prost::Message)]
pub struct Query {
    #[prost(string, tag = "1")]
    pub id: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Item {
    #[prost(string, tag = "1")]
    pub text: String,
}

include!("shop.Catalog.rs");
