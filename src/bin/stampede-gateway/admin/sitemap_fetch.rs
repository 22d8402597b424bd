//! Asks the upstream for a sitemap, and follows its redirects within the site.

use std::sync::Arc;

use http::header::{HOST, LOCATION};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use tower_stampede::internal::header_names::FORWARDED_PROTO;
use url::Url;

use super::orders::request_for;
use super::sitemap::{self, Sitemap};
use crate::router::{Router, Visit};

const MAX_REDIRECTS: usize = 10;

pub async fn fetch(router: &Arc<Router>, mut request: Request<()>) -> Result<Sitemap, String> {
    let mut url = url_of(&request).ok_or("the sitemap's URL is malformed")?;
    let mut visited = Vec::new();
    let body = loop {
        let answer = Visit::of_admin(router).fetch(request);
        let (head, body) = answer.await.into_parts();
        if head.status == StatusCode::OK {
            break body;
        }
        let answered = format!("the upstream answered {} for {}", head.status, url.path());
        let location = head.headers.get(LOCATION).filter(|_| head.status.is_redirection());
        let location = location.and_then(|location| str::from_utf8(location.as_bytes()).ok());
        let Some(next) = location.and_then(|location| url.join(location).ok()) else { return Err(answered) };
        if site_of(&next) != site_of(&url) {
            return Err(format!(
                "{answered}; it points to another site, {}",
                next.origin().ascii_serialization()
            ));
        }
        visited.push(url);
        if visited.contains(&next) {
            return Err(format!("{answered}; its redirects form a loop"));
        }
        if visited.len() > MAX_REDIRECTS {
            return Err(format!("{answered}, after {MAX_REDIRECTS} other redirects"));
        }
        request = request_for(next.as_str())?.map(drop);
        url = next;
    };
    let bytes = Limited::new(axum::body::Body::new(body), sitemap::LARGEST)
        .collect()
        .await
        .map_err(|error| format!("cannot read {}: {error}", url.path()))?
        .to_bytes();
    let read = tokio::task::spawn_blocking(move || sitemap::read(&bytes, url.path(), Some(&url))).await;
    read.unwrap_or_else(|error| Err(error.to_string()))
}

/// The URL that [`request_for`] was given.
fn url_of(request: &Request<()>) -> Option<Url> {
    let scheme = if request.headers().contains_key(&FORWARDED_PROTO) { "https" } else { "http" };
    let host = request.headers().get(HOST)?.to_str().ok()?;
    Url::parse(&format!("{scheme}://{host}{}", request.uri())).ok()
}

/// Sites commonly redirect to `https`, and to or from `www`. A scheme's own port counts as none.
fn site_of(url: &Url) -> (Option<&str>, Option<u16>) {
    (url.host_str().map(|host| host.strip_prefix("www.").unwrap_or(host)), url.port())
}
