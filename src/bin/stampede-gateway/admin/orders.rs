//! The JSON that `/purge`, `/warm` and `/entry` take and give. The subcommands send the same types.

use std::fmt;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use http_body_util::Empty;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tower_stampede::internal::header_names::FORWARDED_PROTO;
use tower_stampede::{Purge, Reason, WarmOutcome};
use url::{Position, Url};

use crate::router::Site;
use crate::router::intake::origin_form;

const MAX_URLS: usize = 10_000;
const MAX_URL: usize = 8 * 1024;
const MAX_HEADERS: usize = 32;
const MAX_CONCURRENCY: usize = 256;
const CONCURRENCY: usize = 16;

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct PurgeOrder {
    pub path: Option<String>,
    pub prefix: Option<String>,
    pub tag: Option<String>,
    pub url: Option<String>,
    pub host: Option<String>,
    pub all: Option<bool>,
    pub paths: Vec<String>,
    pub prefixes: Vec<String>,
    pub tags: Vec<String>,
    pub urls: Vec<String>,
    pub hosts: Vec<String>,
    pub soft: bool,
}

impl PurgeOrder {
    pub fn purges(&self, site: &Site) -> Result<Vec<Purge>, String> {
        if self.all == Some(false) {
            return Err("\"all\" can only be true".into());
        }
        let mut without_queries =
            self.url.iter().chain(&self.urls).filter_map(|url| url.trim().split('?').next());
        if let Some(url) = without_queries.find(|url| url.ends_with("/*")) {
            return Err(format!(
                "{url:?} has a wildcard; purge a prefix such as \"/shops/\", or write a real \"*\" as %2A"
            ));
        }
        let paths = self.path.iter().chain(&self.paths).chain(&self.prefix).chain(&self.prefixes);
        if paths.chain(&self.url).chain(&self.urls).any(|text| names_several(text)) {
            return Err(
                "one item holds several paths or URLs; give each by itself, or write a real space as %20"
                    .into(),
            );
        }
        type ToPurge<'a> = &'a dyn Fn(&str) -> Purge;
        let kinds: [(_, _, ToPurge<'_>); 5] = [
            (&self.path, &self.paths, &|path| Purge::path(path)),
            (&self.prefix, &self.prefixes, &|prefix| Purge::prefix(prefix)),
            (&self.tag, &self.tags, &|tag| Purge::tag(tag)),
            (&self.url, &self.urls, &|url| site.purge_for_url(url)),
            (&self.host, &self.hosts, &|host| Purge::host(host)),
        ];
        let singles =
            kinds.iter().filter(|(one, ..)| one.is_some()).count() + usize::from(self.all.is_some());
        let has_lists = kinds.iter().any(|(_, list, _)| !list.is_empty());
        // Two single fields may be meant to narrow each other, as a host and a path would.
        if singles + usize::from(has_lists) != 1 {
            return Err("give exactly one of \"path\", \"prefix\", \"tag\", \"url\", \"host\" and \"all\", or any of the lists \"paths\", \"prefixes\", \"tags\", \"urls\" and \"hosts\"".into());
        }
        let named = kinds
            .into_iter()
            .flat_map(|(one, list, purge)| one.iter().chain(list).map(move |text| purge(text.trim())));
        Ok(named
            .chain(self.all.map(|_| Purge::all()))
            .map(|purge| if self.soft { purge.soft() } else { purge })
            .collect())
    }
}

fn names_several(text: &str) -> bool {
    text.split_whitespace().skip(1).any(|word| word.starts_with('/') || word.contains("://"))
}

#[derive(Deserialize, Serialize)]
pub struct Purged {
    pub purged: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct WarmOrder {
    pub urls: Vec<String>,
    #[serde(default)]
    pub headers: HeaderLines,
    pub concurrency: Option<usize>,
}

impl WarmOrder {
    pub fn concurrency(&self) -> Result<usize, String> {
        let concurrency = Some(self.concurrency.unwrap_or(CONCURRENCY));
        concurrency
            .filter(|concurrency| (1..=MAX_CONCURRENCY).contains(concurrency))
            .ok_or_else(|| format!("\"concurrency\" is from 1 to {MAX_CONCURRENCY}"))
    }

    pub fn requests(&self) -> Result<Vec<Request<Empty<Bytes>>>, String> {
        if self.urls.len() > MAX_URLS {
            return Err(format!("\"urls\" has over {MAX_URLS} items"));
        }
        let headers = self.headers.to_map()?;
        let request = |(index, url): (usize, &String)| {
            let mut request = request_for(url).map_err(|cause| format!("urls[{index}]: {cause}"))?;
            request.headers_mut().extend(headers.clone());
            Ok(request)
        };
        self.urls.iter().enumerate().map(request).collect()
    }
}

/// A lookup with headers. They go in a body, since a proxy would log them in a query.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct EntryOrder {
    pub url: String,
    #[serde(default)]
    pub headers: HeaderLines,
}

impl EntryOrder {
    pub fn request(&self) -> Result<Request<()>, String> {
        let mut request = request_for(&self.url)?.map(drop);
        request.headers_mut().extend(self.headers.to_map()?);
        Ok(request)
    }
}

/// A JSON object that keeps every value of a repeated name, where a map would keep the last.
#[derive(Default)]
pub struct HeaderLines(pub Vec<(String, String)>);

impl HeaderLines {
    /// From the values of `--header`.
    pub fn parse(lines: &[String]) -> Result<Self, String> {
        let header = |line: &String| {
            let (name, value) = line.split_once(':').ok_or("--header: write it as 'Name: value'")?;
            Ok((name.into(), value.into()))
        };
        lines.iter().map(header).collect::<Result<_, String>>().map(Self)
    }

    fn to_map(&self) -> Result<HeaderMap, String> {
        if self.0.len() > MAX_HEADERS {
            return Err(format!("\"headers\" has over {MAX_HEADERS} items"));
        }
        let header = |(name, value): &(String, String)| match (name.trim().parse(), value.trim().parse()) {
            (Ok(HOST | CONTENT_LENGTH | TRANSFER_ENCODING), _) => {
                Err(format!("headers: {name:?} cannot be set"))
            }
            (Ok(name), Ok(value)) => Ok::<(HeaderName, HeaderValue), _>((name, value)),
            _ => Err(format!("headers: {name:?} has an invalid name or value")),
        };
        self.0.iter().map(header).collect()
    }
}

impl Serialize for HeaderLines {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Deserialize<'de> for HeaderLines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for HeaderLines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of header names and values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(line) = object.next_entry()? {
            self.0.push(line);
        }
        Ok(self)
    }
}

/// The request that reaches the gateway when a client opens the URL.
pub fn request_for(text: &str) -> Result<Request<Empty<Bytes>>, String> {
    let text = text.trim();
    if text.len() > MAX_URL {
        return Err(format!("the URL is over {MAX_URL} bytes"));
    }
    let wrong = || format!("{text:?} is not one URL such as http://shop.test/shops/1");
    let url =
        Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(wrong)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("the URL cannot hold a user or a password".into());
    }
    // Most likely a second column or a second URL.
    if text.contains(char::is_whitespace) {
        return Err(format!("{}; write a space as %20", wrong()));
    }
    // Keys hold the target as sent, so it is encoded only if it cannot be sent as it is.
    let as_typed = text.parse::<Uri>().ok().filter(|uri| text.is_ascii() && uri.scheme().is_some());
    let uri = as_typed.or_else(|| url.as_str().parse().ok());
    let target = uri.as_ref().and_then(origin_form).ok_or_else(wrong)?;
    let mut request = Request::get(target).header(HOST, &url[Position::BeforeHost..Position::AfterPort]);
    // The gateway has no TLS, so such a client comes through a terminator, which adds this.
    if url.scheme() == "https" {
        request = request.header(&FORWARDED_PROTO, "https");
    }
    request.body(Empty::new()).map_err(|_| wrong())
}

#[derive(Deserialize, Serialize)]
pub struct WarmReport {
    pub cached: usize,
    pub failed: usize,
    pub results: Vec<WarmResult>,
}

#[derive(Deserialize, Serialize)]
pub struct WarmResult {
    pub url: String,
    pub cached: bool,
    pub outcome: String,
    /// Why it is not cached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl WarmReport {
    pub fn new(urls: Vec<String>, outcomes: Vec<WarmOutcome>) -> Self {
        let result = |(url, outcome): (String, WarmOutcome)| {
            let label = match outcome {
                WarmOutcome::Stored => "stored",
                WarmOutcome::AlreadyCached => "already-cached",
                WarmOutcome::NotStored { .. } => "not-stored",
                _ => "failed",
            };
            let cached = outcome.is_cached();
            let detail = match outcome {
                WarmOutcome::NotStored { reason: Some(Reason::NoLifetime), .. } => {
                    format!("{outcome}; it needs a max-age from the app, or else --ttl")
                }
                _ => outcome.to_string(),
            };
            WarmResult { url, cached, outcome: label.into(), detail: (!cached).then_some(detail) }
        };
        let results: Vec<_> = urls.into_iter().zip(outcomes).map(result).collect();
        let cached = results.iter().filter(|result| result.cached).count();
        Self { cached, failed: results.len() - cached, results }
    }
}
