//! How a layer reads and shows the responses of an app that was written for another cache.

use http::header::{HeaderMap, HeaderName};

use super::groups::CACHE_GROUPS;
use super::surrogate::LifetimeHeader;
use crate::model::headers::PackedHeaders;

static SURROGATE_KEY: HeaderName = HeaderName::from_static("surrogate-key");

#[derive(Clone, Debug, Default)]
pub(crate) struct ResponseRules {
    pub stripped: Vec<HeaderName>,
    pub hidden: Vec<HeaderName>,
    pub ignored_vary: Vec<HeaderName>,
    /// Beside `Surrogate-Key`.
    pub tag_headers: Vec<HeaderName>,
    /// The first that states a lifetime counts.
    pub lifetime_headers: Vec<LifetimeHeader>,
}

/// A response extension with the headers that were taken out before it was judged.
#[derive(Clone)]
pub(crate) struct Stripped(pub Vec<HeaderName>);

impl ResponseRules {
    pub(crate) fn strip(&self, response: &mut http::response::Parts) {
        let names: Vec<_> =
            self.stripped.iter().filter(|name| response.headers.remove(*name).is_some()).cloned().collect();
        if !names.is_empty() {
            response.extensions.insert(Stripped(names));
        }
    }

    #[inline]
    pub(crate) fn hide(&self, response: &mut HeaderMap) {
        self.hidden.iter().for_each(|name| drop(response.remove(name)));
    }

    /// Applications differ on whether spaces or commas separate tags, so both do.
    pub(crate) fn tags<'a>(&'a self, response: &'a HeaderMap) -> impl Iterator<Item = &'a [u8]> {
        let lines = self.all_tag_headers().flat_map(|name| response.get_all(name));
        lines
            .flat_map(|line| line.as_bytes().split(|byte| b", \t".contains(byte)))
            .filter(|tag| !tag.is_empty())
    }

    /// Those of an entry's headers that name its tags and groups.
    pub(crate) fn tagging_headers(&self, stored: &PackedHeaders) -> HeaderMap {
        let names = || self.all_tag_headers().chain([&CACHE_GROUPS]);
        stored.select(|name| names().any(|listed| listed.as_str().as_bytes() == name))
    }

    /// An entry has its tags as purge targets, so their text would only take room.
    pub(crate) fn drop_hidden_tags(&self, stored: &mut HeaderMap) {
        self.all_tag_headers()
            .chain([&CACHE_GROUPS])
            .filter(|name| self.hidden.contains(name))
            .for_each(|name| drop(stored.remove(name)));
    }

    fn all_tag_headers(&self) -> impl Iterator<Item = &HeaderName> {
        self.tag_headers.iter().filter(|name| **name != SURROGATE_KEY).chain([&SURROGATE_KEY])
    }
}
