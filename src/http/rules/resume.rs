//! Whether a second response can finish a body that a first one began.
//!
//! The client must end up with the bytes of one version. Either a strong validator proves that (RFC 9110 15.3.7.3), or
//! the second response repeats all that was sent.

use http::StatusCode;
use http::header::{CACHE_CONTROL, HeaderMap, HeaderValue, IF_RANGE, RANGE, SET_COOKIE};

use super::cache_control::Directives;
use super::{fields, slices, validation, vary};

/// They say how to read the body, or vouch for it, so another body must have the same.
const OF_THE_BODY: [&str; 10] = [
    "content-type",
    "content-encoding",
    "content-language",
    "content-disposition",
    "content-security-policy",
    "grpc-encoding",
    "grpc-status",
    "repr-digest",
    "digest",
    "integrity",
];

/// What a response has of its resource's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) end: Option<u64>,
    /// The length of the whole.
    pub(crate) total: Option<u64>,
}

impl Span {
    pub(crate) fn of(status: StatusCode, response: &HeaderMap) -> Option<Self> {
        if status != StatusCode::PARTIAL_CONTENT && !slices::is_partial(status, response) {
            let total = fields::content_length(response);
            return Some(Self { start: 0, end: total, total });
        }
        let (bytes, total) = slices::part(status, response)?;
        Some(Self { start: bytes.start, end: Some(bytes.end), total: Some(total) })
    }

    pub(crate) fn reaches_the_end(&self) -> bool {
        self.end == self.total
    }
}

/// A response as far as its client has got it.
#[derive(Debug)]
pub(crate) struct Begun {
    pub(crate) status: StatusCode,
    pub(crate) span: Span,
    pub(crate) headers: HeaderMap,
    pub(crate) sent: u64,
    /// The client has other parts of this version, which cannot be compared.
    pub(crate) has_other_parts: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Join {
    /// Its body begins with the next byte.
    Continues,
    /// After this many bytes, it must have the very ones that were sent.
    Repeats { after: u64 },
}

impl Begun {
    /// Makes the request ask only for the rest, if a validator can prove that to be of the same version, and otherwise
    /// for all that the first response has. The client's own conditions and range could bring less.
    pub(crate) fn ask_for_rest(&self, request: &mut HeaderMap) {
        validation::ask_for_whole(request);
        let Some(end) = self.span.end.filter(|_| is_file(self.status)) else { return };
        let rest = self.span.start + self.sent..end;
        let validator =
            slices::strong_validator(&self.headers).and_then(|it| HeaderValue::from_bytes(it).ok());
        if let Some(validator) = validator.filter(|_| self.sent > 0 && !rest.is_empty()) {
            if request.try_insert(IF_RANGE, validator).is_ok() {
                slices::ask_for(request, &rest);
            }
        } else if self.status == StatusCode::PARTIAL_CONTENT {
            slices::ask_for(request, &(self.span.start..end));
        }
    }

    pub(crate) fn join(&self, status: StatusCode, response: &HeaderMap) -> Option<Join> {
        let (own, other) = (self.span, Span::of(status, response)?);
        let is_same_version = slices::are_of_one_file(&self.headers, response);
        let has_the_length = match (own.total, other.total) {
            (Some(own), Some(other)) => own == other,
            // The end of the second body will show its length.
            _ => own.reaches_the_end() || is_same_version,
        };
        let has_the_rest = other.reaches_the_end() || own.end.is_some_and(|end| Some(end) <= other.end);
        let reads_alike =
            OF_THE_BODY.iter().all(|name| self.headers.get_all(*name) == response.get_all(*name));
        let means_the_same = status == self.status || (is_file(status) && is_file(self.status));
        if !(has_the_length && has_the_rest && reads_alike && means_the_same) {
            return None;
        }
        if !is_same_version && is_for_fewer(response, &self.headers) {
            return None;
        }
        if other.start <= own.start {
            // Copies of an app often give one file different validators, so only the bytes can tell.
            let is_named = slices::strong_validator(&self.headers).is_some();
            let can_be_compared = is_same_version || !is_named || (self.sent > 0 && !self.has_other_parts);
            can_be_compared.then_some(Join::Repeats { after: own.start - other.start })
        } else {
            (is_same_version && other.start == own.start + self.sent).then_some(Join::Continues)
        }
    }
}

fn is_file(status: StatusCode) -> bool {
    matches!(status, StatusCode::OK | StatusCode::PARTIAL_CONTENT)
}

/// Whether the second response may be more personal than the first. Pages often begin alike, and a cache further out
/// would share the second one's bytes on the word of the first one's head.
fn is_for_fewer(second: &HeaderMap, first: &HeaderMap) -> bool {
    let limits = |response: &HeaderMap| {
        let mut directives = Directives::read(response, CACHE_CONTROL);
        let targeted = Directives::read_targeted(response).unwrap_or_default();
        directives.heed_bans(&targeted);
        let is_public = [&directives, &targeted].iter().any(|it| it.public || it.s_maxage.is_some());
        [directives.private || directives.no_store, !is_public, response.contains_key(SET_COOKIE)]
    };
    let varies_more = match (vary::names(second, &[]), vary::names(first, &[])) {
        (Ok(second), Ok(first)) => second.iter().any(|name| !first.contains(name)),
        (_, first) => first.is_ok(),
    };
    varies_more || limits(second).into_iter().zip(limits(first)).any(|(second, first)| second && !first)
}

/// Whether a client that sent this request may join the response with parts that it got before.
pub(crate) fn has_other_parts(request: &HeaderMap, span: Span) -> bool {
    span.start > 0 || (request.contains_key(RANGE) && request.contains_key(IF_RANGE))
}
