//! The proxy against the habits of real apps and clients.

mod backlog;
mod early_answers;
mod flow_control;
mod heads;
mod idle;
mod large_heads;
mod multiplexing;
mod neighbours;
mod resets;
mod unix_socket;

use axum::body::Body;
use bytes::Bytes;
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::rig::request;

fn grpc_call(method: &str, body: impl Into<Body>) -> Request<Body> {
    let headers = [("content-type", "application/grpc"), ("te", "trailers")];
    request("POST", &format!("http://shop.test/shop.Shops/{method}"), &headers, body)
}

async fn echo(request: Request<Incoming>) -> Bytes {
    request.into_body().collect().await.unwrap().to_bytes()
}
