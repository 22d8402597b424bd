//! How a gRPC call is told from other requests, and how a method is named (gRPC's PROTOCOL-HTTP2.md).

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method};

use super::content_type;

pub const MEDIA_TYPE: &str = "application/grpc";

/// gRPC-Web is not one: it keeps its status inside the body.
pub fn is_call(method: &Method, request: &HeaderMap) -> bool {
    is_post_of(method, request, &[MEDIA_TYPE])
}

pub fn is_web_call(method: &Method, request: &HeaderMap) -> bool {
    is_post_of(method, request, &["application/grpc-web", "application/grpc-web-text"])
}

/// Only a POST counts. A failed call is answered 200, which must never be stored for a GET.
fn is_post_of(method: &Method, request: &HeaderMap, types: &[&str]) -> bool {
    method == Method::POST
        && request.get(CONTENT_TYPE).is_some_and(|value| content_type::is_one_of(value.as_bytes(), types))
}

/// The path of `/pkg.Service/Method`, or of `pkg.Service.Method`, which is how reflection and grpcurl
/// print a name.
#[cfg(feature = "tonic")]
pub fn method_path(name: &str) -> Option<String> {
    let name = name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').trim_start_matches('/');
    let (service, method) = name.rsplit_once('/').or_else(|| name.rsplit_once('.'))?;
    let is_name = |part: &str| !part.is_empty() && !part.contains(|c: char| c.is_whitespace() || c == '*');
    (is_name(service) && is_name(method)).then(|| format!("/{service}/{method}"))
}
