//! Puts a [`CacheStatus`] on a response, as an extension and as a header.

use std::io::Write;
use std::sync::LazyLock;

use http::{HeaderName, HeaderValue, Response};

use super::rules::vary;
use crate::common::header_names::CACHE_STATUS;
use crate::model::reason::Reason;
use crate::model::status::{CacheStatus, Forward, Outcome};

/// Above the sum of every part at its longest.
const LONGEST_HEADER: usize = 128;

/// By reason. Static text is cloned without an allocation or a shared count.
static BYPASS_HEADERS: LazyLock<Vec<HeaderValue>> = LazyLock::new(|| {
    let header = |&reason| HeaderValue::from_static(CacheStatus::bypass(reason).to_string().leak());
    Reason::ALL.iter().map(header).collect()
});

/// A response extension with the headers that chose its variant, where its `Vary` does not name them all.
#[derive(Clone)]
pub(super) struct ChosenBy(pub(super) Vec<HeaderName>);

impl CacheStatus {
    /// Where layers are nested, the innermost has spoken already.
    pub(crate) fn attach_to<B>(self, response: &mut Response<B>) {
        if response.extensions().get::<Self>().is_some() {
            return;
        }
        if let Some(value) = self.to_header() {
            // A map that is full keeps its headers; the extension still tells.
            let _ = response.headers_mut().try_append(&CACHE_STATUS, value);
        }
        response.extensions_mut().insert(self);
    }

    /// The same, and after a miss for want of a variant it names the headers that choose one.
    pub(super) fn attach_with_vary<B>(self, response: &mut Response<B>, ignored: &[HeaderName]) {
        let is_due = self.forward == Some(Forward::VaryMiss) && response.extensions().get::<Self>().is_none();
        let chosen_by = response.extensions_mut().remove().map(|ChosenBy(names)| names);
        let names = is_due
            .then(|| chosen_by.or_else(|| vary::names(response.headers(), ignored).ok()))
            .flatten()
            .filter(|names| !names.is_empty());
        let Some(names) = names else { return self.attach_to(response) };
        let names: Vec<_> = names.iter().map(HeaderName::as_str).collect();
        if let Ok(value) = HeaderValue::try_from(format!("{self}; vary=\"{}\"", names.join(" "))) {
            let _ = response.headers_mut().try_append(&CACHE_STATUS, value);
        }
        response.extensions_mut().insert(self);
    }

    fn to_header(self) -> Option<HeaderValue> {
        if let Some(reason) = self.reason.filter(|&reason| self == Self::bypass(reason)) {
            return BYPASS_HEADERS.get(reason as usize).cloned();
        }
        let mut text = std::io::Cursor::new([0; LONGEST_HEADER]);
        match self.ttl.filter(|_| Self { ttl: None, ..self } == Self::new(Outcome::Hit)) {
            // The commonest, without the cost of formatting.
            Some(ttl) => {
                text.write_all(b"stampede; hit; ttl=").ok()?;
                text.write_all(itoa::Buffer::new().format(ttl).as_bytes()).ok()?;
            }
            None => write!(text, "{self}").ok()?,
        }
        HeaderValue::from_bytes(text.get_ref().get(..text.position() as usize)?).ok()
    }
}
