//! Changes to a request before the cache and the app see it, so that requests that mean the same are the same.

use http::header::{COOKIE, HeaderMap, HeaderValue};
use http::uri::{PathAndQuery, Uri};

use super::codings::Codings;
use super::{cookies, pattern, signature, syntax};

#[derive(Clone, Debug, Default)]
pub(crate) struct Rewrites {
    /// `None` keeps all.
    pub kept_cookies: Option<Vec<String>>,
    pub stripped_cookies: Vec<String>,
    pub stripped_params: Vec<String>,
    pub sorts_query: bool,
    pub encodings: Codings,
}

impl Rewrites {
    /// `heeded` are the cookies that other settings name, which count as kept.
    #[inline]
    pub(crate) fn apply_to_cookies(&self, request: &mut HeaderMap, heeded: [&[String]; 3]) {
        if self.kept_cookies.is_some() || !self.stripped_cookies.is_empty() {
            self.filter_cookies(request, heeded);
        }
    }

    pub(crate) fn keeps_cookie(&self, name: &[u8], heeded: [&[String]; 3]) -> bool {
        let is_in = |patterns: &[String]| pattern::may_be_listed(patterns, name);
        !is_in(&self.stripped_cookies)
            && self.kept_cookies.as_ref().is_none_or(|kept| is_in(kept) || heeded.into_iter().any(is_in))
    }

    fn filter_cookies(&self, request: &mut HeaderMap, heeded: [&[String]; 3]) {
        let stays = |pair: &&[u8]| self.keeps_cookie(cookies::name(pair), heeded);
        let line = cookies::pairs(request).filter(stays).collect::<Vec<_>>().join(&b"; "[..]);
        request.remove(COOKIE);
        if let Some(line) =
            Some(line).filter(|line| !line.is_empty()).and_then(|line| HeaderValue::try_from(line).ok())
        {
            let _ = request.try_insert(COOKIE, line);
        }
    }

    #[inline]
    pub(crate) fn changes_query(&self) -> bool {
        self.sorts_query || !self.stripped_params.is_empty()
    }

    /// Whether one `name=value` piece of a query is to be removed.
    pub(crate) fn strips(&self, pair: &str) -> bool {
        pattern::is_listed(&self.stripped_params, syntax::cut(pair.as_bytes(), b'=').0)
    }

    /// The pieces of a query that stay, in their new order.
    pub(crate) fn query<'a>(&self, query: &'a str) -> Vec<&'a str> {
        let name = |pair: &'a str| syntax::cut(pair.as_bytes(), b'=').0;
        let mut pairs: Vec<_> =
            query.split('&').filter(|pair| !pair.is_empty() && !self.strips(pair)).collect();
        if self.sorts_query {
            // The order of `tags[]` and `tags[x]` is part of their meaning.
            pairs.sort_by_cached_key(|pair| {
                percent_encoding::percent_decode(name(pair))
                    .take_while(|byte| *byte != b'[')
                    .collect::<Vec<_>>()
            });
        }
        pairs
    }

    /// Returns the URI as it was, if it has changed. One with a signature in its query does not.
    pub(crate) fn apply_to_uri(&self, uri: &mut Uri) -> Option<Uri> {
        let query = uri.query()?;
        let pairs = self.query(query);
        if pairs.iter().copied().eq(query.split('&')) || pairs.iter().copied().any(signature::is_pair) {
            return None;
        }
        let mut target = String::with_capacity(uri.path().len() + 1 + query.len());
        target.push_str(uri.path());
        for (index, pair) in pairs.into_iter().enumerate() {
            target.push(if index == 0 { '?' } else { '&' });
            target.push_str(pair);
        }
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = Some(PathAndQuery::try_from(target).ok()?);
        Some(std::mem::replace(uri, Uri::from_parts(parts).ok()?))
    }
}
