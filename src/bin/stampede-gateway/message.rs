//! What the gateway's parts need to know about an HTTP message.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use tower::BoxError;
use tower_stampede::internal::lists;

/// The most bytes in a request's line and headers.
pub const MAX_REQUEST_HEAD: usize = 64 << 10;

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

pub fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    lists::tokens(headers, name).any(|listed| listed.eq_ignore_ascii_case(token.as_bytes()))
}

fn is_empty(body: &impl Body) -> bool {
    body.is_end_stream() || body.size_hint().exact() == Some(0)
}
