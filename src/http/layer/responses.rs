//! The settings that change how a response is read and shown.

use http::HeaderName;

use super::CacheLayer;
use crate::http::rules::surrogate::LifetimeHeader;

/// # Reading responses
///
/// Several calls combine. If one of these is changed, the layer refuses the entries that it would have stored otherwise.
impl CacheLayer {
    /// Makes no variants for this request header, whether `Vary` names it or the response states no lifetime. Use it for
    /// a header that never changes the page, such as an id that is new on each request.
    pub fn ignore_vary(self, name: HeaderName) -> Self {
        self.with(|policy| policy.responses.ignored_vary.push(name))
    }

    /// Removes this header from the response to a request that could be cached, before it is judged.
    ///
    /// **Without `Set-Cookie` or `Cache-Control`, a personal page may look like one for everybody.** Strip those only on
    /// routes that have no such page.
    pub fn strip_response_header(self, name: HeaderName) -> Self {
        self.with(|policy| policy.responses.stripped.push(name))
    }

    /// Takes a response's lifetime from this header, which then outranks `Cache-Control`, even its `private` and
    /// `no-store`. Requests with credentials still share only what `Cache-Control` makes public.
    pub fn lifetime_header(self, header: LifetimeHeader) -> Self {
        self.with(|policy| policy.responses.lifetime_headers.push(header))
    }

    /// Reads tags from this header, as well as from `Surrogate-Key` and `Cache-Groups`.
    pub fn tag_header(self, name: HeaderName) -> Self {
        self.with(|policy| policy.responses.tag_headers.push(name))
    }

    /// Keeps this header from clients. The cache still reads it, so hide a long list of tags.
    pub fn hide_header(self, name: HeaderName) -> Self {
        self.with(|policy| policy.responses.hidden.push(name))
    }
}
