//! What the gateway's parts need to know about an HTTP message.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use tower::BoxError;

pub const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

pub type BoxBody = UnsyncBoxBody<Bytes, BoxError>;

pub fn boxed(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> BoxBody {
    body.map_err(Into::into).boxed_unsync()
}

/// Allocates nothing for an empty body, which is what a hit has.
pub fn with_boxed_body<B>(request: Request<B>) -> Request<BoxBody>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    request.map(|body| if is_empty(&body) { BoxBody::default() } else { boxed(body) })
}

/// An answer that the gateway makes itself.
pub fn plain(status: StatusCode, text: &str) -> Response<BoxBody> {
    let mut response = Response::new(boxed(Full::from(format!("{text}\n"))));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// The items of a comma-separated header, over all its lines.
pub fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

pub fn lists(headers: &HeaderMap, name: HeaderName, item: &str) -> bool {
    items(headers, name).any(|listed| listed.eq_ignore_ascii_case(item.as_bytes()))
}

/// Whether the content type is `kind`, with any suffix such as `+proto` or parameters.
pub fn has_type(headers: &HeaderMap, kind: &str) -> bool {
    let essence =
        headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().split(|b| b";+".contains(b)).next());
    essence.is_some_and(|essence| essence.trim_ascii().eq_ignore_ascii_case(kind.as_bytes()))
}

/// Only a POST counts. A failed call is answered 200, which must never be stored for a GET.
pub fn is_grpc<B>(request: &Request<B>) -> bool {
    request.method() == Method::POST && has_type(request.headers(), "application/grpc")
}

fn is_empty(body: &impl Body) -> bool {
    body.is_end_stream() || body.size_hint().exact() == Some(0)
}
