//! `Accept-Encoding` reduced to the codings that a layer lists.
//!
//! The cache and the origin see different forms. In the cache's, a lone coding stands for itself and all that are
//! listed after it, which is what browsers accept. Any other choice carries a suffix that the origin does not get.

use http::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue};

use super::vary;
use crate::common::defaults::MAX_CODINGS;

/// Ends a value that stands for no more than it says.
const EXACTLY: &[u8] = b", stampede-exactly";

#[derive(Clone, Debug, Default)]
pub(crate) struct Codings {
    /// In the order of preference.
    names: Vec<HeaderValue>,
    /// The set with one bit for each name is at that number less one.
    choices: Vec<Choice>,
}

#[derive(Clone, Debug)]
struct Choice {
    for_cache: HeaderValue,
    for_origin: HeaderValue,
}

impl Codings {
    /// Returns `false` if there is no room for it.
    pub(crate) fn add(&mut self, name: HeaderValue) -> bool {
        if self.names.contains(&name) {
            return true;
        }
        if self.names.len() == MAX_CODINGS {
            return false;
        }
        self.names.push(name);
        self.choices = (1..1 << self.names.len()).filter_map(|set| self.choice(set)).collect();
        true
    }

    fn choice(&self, set: usize) -> Option<Choice> {
        let members = self.names.iter().enumerate().filter(|(index, _)| set & (1 << index) != 0);
        let members: Vec<_> = members.map(|(_, name)| name.as_bytes()).collect();
        let for_origin = HeaderValue::try_from(members.join(&b", "[..])).ok()?;
        let from_first = self.names.get(set.trailing_zeros() as usize..)?;
        let has_all_later = members.len() == from_first.len();
        let for_cache = if has_all_later { from_first.first()?.clone() } else { exactly(&for_origin)? };
        Some(Choice { for_cache, for_origin })
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// Every value that [`reduce`](Self::reduce) can give.
    pub(crate) fn all(&self) -> impl Iterator<Item = &HeaderValue> {
        self.choices.iter().map(|choice| &choice.for_cache)
    }

    /// The cache's form of what the request accepts, or `None` if the client accepts none of the codings.
    pub(crate) fn reduce(&self, request: &HeaderMap) -> Option<HeaderValue> {
        self.accepted(request).map(|choice| choice.for_cache.clone())
    }

    /// Puts a request in the cache's form so that the origin still gets what was sent.
    pub(crate) fn preserve(&self, request: &mut HeaderMap) {
        let is_sent = |choice: &&Choice| request.get_all(ACCEPT_ENCODING).iter().eq([&choice.for_origin]);
        let usual = self.accepted(request).filter(is_sent).map(|choice| choice.for_cache.clone());
        if let Some(line) = request.get_mut(ACCEPT_ENCODING)
            && let Some(marked) = usual.or_else(|| exactly(line))
        {
            *line = marked;
        }
    }

    /// Turns the cache's form into the origin's.
    pub(crate) fn expand(&self, request: &mut HeaderMap) {
        if self.is_empty() {
            return;
        }
        let Some(line) = request.get_mut(ACCEPT_ENCODING) else { return };
        if let Some(choice) = self.choices.iter().find(|choice| choice.for_cache == *line) {
            *line = choice.for_origin.clone();
        } else if let Some(Ok(sent)) = line.as_bytes().strip_suffix(EXACTLY).map(HeaderValue::from_bytes) {
            *line = sent;
        }
    }

    fn accepted(&self, request: &HeaderMap) -> Option<&Choice> {
        self.choices.get(vary::accepted_codings(request, &self.names).checked_sub(1)?)
    }
}

fn exactly(line: &HeaderValue) -> Option<HeaderValue> {
    HeaderValue::try_from([line.as_bytes(), EXACTLY].concat()).ok()
}

/// With none, the response is to have no coding. Returns the first line that the request had.
pub(crate) fn ask_for(request: &mut HeaderMap, codings: Option<HeaderValue>) -> Option<HeaderValue> {
    match codings {
        Some(codings) => request.try_insert(ACCEPT_ENCODING, codings).ok().flatten(),
        None => request.remove(ACCEPT_ENCODING),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored variants are found by these values.
    #[test]
    fn a_browser_is_keyed_by_its_first_coding_alone() {
        let mut codings = Codings::default();
        for name in ["zstd", "br", "gzip", "br"] {
            assert!(codings.add(HeaderValue::from_static(name)));
        }
        for (sent, keyed) in [("gzip, deflate, br, zstd", "zstd"), ("gzip, br", "br"), ("gzip", "gzip")] {
            let request = HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static(sent))]);
            assert_eq!(codings.reduce(&request).unwrap(), keyed);
        }
    }
}
