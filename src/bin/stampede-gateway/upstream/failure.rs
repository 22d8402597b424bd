//! Why the upstream gave no answer, and what the client is told instead.

use h2::Reason;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tower::BoxError;
use tower_stampede::internal::grpc;

use crate::message::{BoxBody, plain};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the upstream failed")]
    Upstream(#[source] BoxError),
    #[error("the upstream did not answer in time")]
    UpstreamTimeout,
    #[error("the request is malformed or incomplete")]
    Request,
    #[error("the request body did not arrive in time")]
    RequestTimeout,
}

impl Failure {
    pub fn upstream(cause: impl Into<BoxError>) -> Self {
        Self::Upstream(cause.into())
    }

    /// It names no cause and has no `no-store`, so that waiters may share it.
    pub fn response(&self) -> Response<BoxBody> {
        let status = match self {
            Self::Upstream(_) => StatusCode::BAD_GATEWAY,
            Self::UpstreamTimeout => StatusCode::GATEWAY_TIMEOUT,
            Self::Request => StatusCode::BAD_REQUEST,
            Self::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
        };
        plain(status, &self.to_string())
    }

    /// A trailers-only response.
    pub fn grpc_response(&self) -> Response<BoxBody> {
        let mut response = Response::new(BoxBody::default());
        *response.headers_mut() = self.grpc_trailers();
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(grpc::MEDIA_TYPE));
        response
    }

    pub fn grpc_trailers(&self) -> HeaderMap {
        let code = match self {
            Self::Upstream(cause) => reset_reason(cause).map_or(tonic::Code::Unavailable, code_of_reset),
            Self::UpstreamTimeout | Self::RequestTimeout => tonic::Code::DeadlineExceeded,
            Self::Request => tonic::Code::Internal,
        };
        let mut trailers =
            tonic::Status::new(code, self.to_string()).into_http::<()>().into_parts().0.headers;
        trailers.remove(CONTENT_TYPE);
        trailers
    }
}

/// The reason that the app gave, if it reset this one stream.
fn reset_reason(cause: &BoxError) -> Option<Reason> {
    cause.downcast_ref::<h2::Error>().filter(|error| error.is_reset() && error.is_remote())?.reason()
}

/// What a gRPC client makes of a reset, by "Errors" in gRPC's PROTOCOL-HTTP2.md. Clients retry `UNAVAILABLE`, so that
/// is only for a call that was not processed.
fn code_of_reset(reason: Reason) -> tonic::Code {
    match reason {
        Reason::REFUSED_STREAM => tonic::Code::Unavailable,
        Reason::CANCEL => tonic::Code::Cancelled,
        Reason::ENHANCE_YOUR_CALM => tonic::Code::ResourceExhausted,
        Reason::INADEQUATE_SECURITY => tonic::Code::PermissionDenied,
        _ => tonic::Code::Internal,
    }
}
