//! Changes to a request before the cache and the app see it, so that requests that mean the same are the same.

use http::header::{ACCEPT_ENCODING, COOKIE, HeaderMap, HeaderValue};
use http::uri::{PathAndQuery, Uri};

use super::{cookies, pattern, syntax, vary};

#[derive(Clone, Debug, Default)]
pub(crate) struct Rewrites {
    /// `None` keeps all.
    pub kept_cookies: Option<Vec<String>>,
    pub stripped_cookies: Vec<String>,
    pub stripped_params: Vec<String>,
    pub sorts_query: bool,
    /// In the order of preference.
    pub encodings: Vec<HeaderValue>,
}

impl Rewrites {
    /// `heeded` are the cookies that other settings name, which count as kept.
    #[inline]
    pub(crate) fn apply_to_headers(&self, request: &mut HeaderMap, heeded: [&[String]; 3]) {
        if self.kept_cookies.is_some() || !self.stripped_cookies.is_empty() {
            self.filter_cookies(request, heeded);
        }
        if !self.encodings.is_empty() {
            let accepted =
                self.encodings.iter().find(|coding| vary::accepts_coding(request, coding.as_bytes()));
            ask_for_coding(request, accepted);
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

    /// The pieces of a query that stay, in their new order.
    pub(crate) fn query<'a>(&self, query: &'a str) -> Vec<&'a str> {
        let name = |pair: &'a str| syntax::cut(pair.as_bytes(), b'=').0;
        let stays =
            |pair: &&'a str| !pair.is_empty() && !pattern::is_listed(&self.stripped_params, name(pair));
        let mut pairs: Vec<_> = query.split('&').filter(stays).collect();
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

    pub(crate) fn apply_to_uri(&self, uri: &mut Uri) {
        let Some(query) = uri.query() else { return };
        let rewritten = self.query(query).join("&");
        if rewritten == query && !query.is_empty() {
            return;
        }
        let target = [uri.path(), if rewritten.is_empty() { "" } else { "?" }, &rewritten].concat();
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = PathAndQuery::try_from(target).ok().or(parts.path_and_query);
        if let Ok(changed) = Uri::from_parts(parts) {
            *uri = changed;
        }
    }
}

/// With none, the response is to have no coding.
pub(crate) fn ask_for_coding(request: &mut HeaderMap, coding: Option<&HeaderValue>) {
    match coding {
        Some(coding) => drop(request.try_insert(ACCEPT_ENCODING, coding.clone())),
        None => drop(request.remove(ACCEPT_ENCODING)),
    }
}
