//! Tidies a request for its key, and undoes that wherever a visitor would notice.

use std::sync::Arc;

use futures_util::TryFutureExt;
use http::header::{ACCEPT_ENCODING, HOST, LOCATION};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Response, Uri};
use smallvec::SmallVec;

use super::key;
use super::origin::Answer;
use super::policy::{Policy, Route};
use super::rules::{codings, redirect, signature};
use crate::common::header_names::FORWARDED_HOST;
use crate::common::lists;

/// What tidying has taken from a request.
#[derive(Default)]
pub(crate) struct Sent {
    accept_encoding: SmallVec<[HeaderValue; 1]>,
    target: Option<Target>,
}

struct Target {
    /// Those that are unchanged are `None`.
    uris: key::PerUri<Option<Uri>>,
    hosts: [Option<HeaderValue>; 2],
}

/// Call it before anything else looks at the request. Only its cookies are changed for good.
#[inline]
pub(crate) fn tidy(policy: &Policy, request: &mut Parts) -> Option<Sent> {
    let rewrites = &policy.rewrites;
    rewrites.apply_to_cookies(&mut request.headers, policy.heeded_cookies());
    (rewrites.changes_query() || !rewrites.encodings.is_empty()).then(|| Sent::take(policy, request))
}

impl Sent {
    fn take(policy: &Policy, request: &mut Parts) -> Self {
        let rewrites = &policy.rewrites;
        let has_codings = !rewrites.encodings.is_empty() && request.headers.contains_key(ACCEPT_ENCODING);
        let has_query =
            rewrites.changes_query() && key::full_uri(request).query().or(request.uri.query()).is_some();
        let is_signed = (has_codings || has_query) && signature::is_in_headers(&request.headers);
        let mut sent = Self::default();
        if has_codings {
            let headers = &mut request.headers;
            if is_signed {
                sent.accept_encoding.extend(headers.get_all(ACCEPT_ENCODING).iter().cloned());
                rewrites.encodings.preserve(headers);
            } else {
                sent.accept_encoding.extend(headers.get_all(ACCEPT_ENCODING).iter().skip(1).cloned());
                let reduced = rewrites.encodings.reduce(headers);
                if let Some(first) = codings::ask_for(headers, reduced) {
                    sent.accept_encoding.insert(0, first);
                }
            }
        }
        if has_query && !is_signed {
            let mut uris = [None, None, None];
            key::for_each_uri(request, &mut uris, |uri, sent| *sent = rewrites.apply_to_uri(uri));
            if uris.iter().any(Option::is_some) {
                let hosts = [&HOST, &FORWARDED_HOST].map(|name| request.headers.get(name).cloned());
                sent.target = Some(Target { uris, hosts });
            }
        }
        sent
    }

    /// For a request that goes round the cache, and so has no key.
    pub(crate) fn restore(self, request: &mut Parts) {
        let mut lines = self.accept_encoding.into_iter();
        if let Some(first) = lines.next() {
            codings::ask_for(&mut request.headers, Some(first));
        }
        for line in lines {
            let _ = request.headers.try_append(ACCEPT_ENCODING, line);
        }
        if let Some(mut target) = self.target {
            key::for_each_uri(request, &mut target.uris, |uri, sent| {
                if let Some(sent) = sent.take() {
                    *uri = sent;
                }
            });
        }
    }

    /// Sends a visitor on with the parameters that were stripped. Call it on that visitor's own copy of the response.
    pub(crate) fn complete_redirect<B>(&self, policy: &Policy, response: &mut Response<B>) {
        if response.status().is_redirection()
            && let Some(Target { uris, hosts }) = &self.target
            && let Some(sent) = uris.iter().flatten().next()
            && let Some(location) = response.headers_mut().get_mut(LOCATION)
        {
            let named = hosts.iter().flatten().flat_map(|line| lists::members(line.as_bytes()));
            let named = named.filter_map(|host| Authority::try_from(host).ok());
            let hosts: Vec<_> = named.chain(sent.authority().cloned()).collect();
            let completed =
                redirect::with_stripped_params(location.as_bytes(), sent, &hosts, &policy.rewrites);
            if let Some(Ok(completed)) = completed.map(HeaderValue::try_from) {
                *location = completed;
            }
        }
    }
}

/// [`Sent::complete_redirect`] for an answer that is still to come.
pub(super) fn completing_redirect<E, F: Future<Output = Answer<E>>>(
    sent: Option<Sent>,
    route: &Arc<Route>,
    answer: F,
) -> impl Future<Output = Answer<E>> + use<E, F> {
    let changed = sent.filter(|sent| sent.target.is_some()).map(|sent| Box::new((sent, Arc::clone(route))));
    answer.map_ok(move |mut response| {
        if let Some((sent, route)) = changed.as_deref() {
            sent.complete_redirect(&route.policy, &mut response);
        }
        response
    })
}
