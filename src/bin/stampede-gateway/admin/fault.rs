//! How the admin port refuses a request.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::WWW_AUTHENTICATE;
use serde::Serialize;

/// A refusal, and its cause.
pub struct Fault(pub StatusCode, pub String);

#[derive(Serialize)]
struct Cause {
    error: String,
}

impl Fault {
    pub fn malformed(cause: String) -> Self {
        Self(StatusCode::BAD_REQUEST, cause)
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let Self(status, error) = self;
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, Json(Cause { error })).into_response()
    }
}
