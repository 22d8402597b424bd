//! The upstream may close a kept HTTP/1 connection just as it is reused. The request is then sent again, if that is safe.

use http::{HeaderName, HeaderValue, Method, Request, Uri};
use http_body::Body;
use hyper::client::conn::TrySendError;

use super::failure::Failure;
use super::upload::Upload;

/// Room for a browser's headers.
const USUAL_LENGTH: usize = 1024;

/// A copy of a request that does no harm if the upstream gets it twice (RFC 9110 §9.2.2).
pub struct Spare {
    method: Method,
    uri: Uri,
    /// Names and values by turns, each ended by a line feed. It is seldom needed, and costs less than a map.
    headers: Vec<u8>,
}

impl Spare {
    pub fn of(request: &Request<Upload>) -> Option<Self> {
        (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
            let mut headers = Vec::with_capacity(USUAL_LENGTH);
            for (name, value) in request.headers() {
                for text in [name.as_ref(), value.as_bytes()] {
                    headers.extend_from_slice(text);
                    headers.push(b'\n');
                }
            }
            Self { method: request.method().clone(), uri: request.uri().clone(), headers }
        })
    }

    fn into_request(self) -> Option<Request<Upload>> {
        let mut request = Request::builder().method(self.method).uri(self.uri);
        let mut lines = self.headers.split(|byte| *byte == b'\n');
        while let Some((name, value)) = lines.next().zip(lines.next()) {
            request =
                request.header(HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?);
        }
        request.body(Upload::default()).ok()
    }
}

/// The request to send again: itself if it was never written, or else its spare.
pub fn second_try(
    mut error: TrySendError<Request<Upload>>,
    spare: Option<Spare>,
) -> Result<Request<Upload>, Failure> {
    let spare = spare.filter(|_| !error.error().is_parse());
    error
        .take_message()
        .or_else(|| spare?.into_request())
        .ok_or_else(|| Failure::upstream(error.into_error()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_is_the_same_request() {
        let request = Request::delete("/a?b=c")
            .header("x-empty", "")
            .header("cookie", &b"a=\xff: b"[..])
            .header("x-empty", "second")
            .body(Upload::default())
            .unwrap();
        let again = Spare::of(&request).unwrap().into_request().unwrap();
        assert_eq!(
            (again.method(), again.uri(), again.version(), again.headers()),
            (request.method(), request.uri(), request.version(), request.headers())
        );
    }
}
