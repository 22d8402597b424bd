//! Reads the purge requests that applications send to Varnish.
//!
//! Their patterns are lists of literals in a fixed wrapper. Anything else is refused, since a guess could report a
//! success and purge nothing.

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, Method};
use tower_stampede::internal::lists;

/// Where those applications' responses carry their tags, beside `Surrogate-Key`.
pub const TAG_HEADERS: [&str; 6] =
    ["cache-tags", "purge-cache-tags", "x-cache-tags", "x-drupal-cache-tags", "x-magento-tags", "xkey"];

/// FOSHttpCache sends these with each ban.
const FOS_FILTERS: [&str; 3] = ["x-host", "x-url", "x-content-type"];

const PURGE_METHOD: &str = "x-purge-method";
const ANYTHING: &str = ".*";

#[derive(Debug, PartialEq)]
pub enum Ban {
    /// The request's own.
    Url,
    Host,
    Prefix(String),
    Tag {
        name: String,
        soft: bool,
    },
    All,
}

type Reader = fn(&str) -> Option<Vec<Ban>>;

const READERS: [(&str, Reader); 10] = [
    ("apiplatform-ban-regex", api_platform),
    ("cache-tags", drupal),
    ("purge-cache-tags", drupal),
    ("surrogate-key", listed),
    ("x-cache-tags", |pattern| tags(alternatives(pattern.strip_prefix("(^|,)(")?.strip_suffix(")(,|$)")?)?)),
    ("x-cache-tags-pattern", |pattern| magento(pattern).or_else(|| tags(alternatives(pattern)?))),
    ("x-magento-tags-pattern", magento),
    ("xkey", listed),
    ("xkey-purge", listed),
    ("xkey-softpurge", |list| {
        Some(words(list)?.into_iter().map(|name| Ban::Tag { name, soft: true }).collect())
    }),
];

pub fn is_purge(method: &Method) -> bool {
    ["PURGE", "BAN", "PURGEKEYS"].iter().any(|name| method.as_str().eq_ignore_ascii_case(name))
}

/// `target` is the path and query. `tag_headers` are those that the settings name for responses.
pub fn read(
    method: &Method,
    target: &str,
    headers: &HeaderMap,
    tag_headers: &[HeaderName],
) -> Result<Vec<Ban>, String> {
    let further = tag_headers
        .iter()
        .map(HeaderName::as_str)
        .filter(|name| READERS.iter().all(|(known, _)| known != name));
    let readers: Vec<(&str, Reader)> =
        READERS.into_iter().chain(further.map(|name| (name, listed as Reader))).collect();
    let is_read = |name: &HeaderName| readers.iter().any(|(known, _)| name == known);
    if let Some(unknown) = headers.keys().find(|name| looks_like_an_order(name) && !is_read(name)) {
        return Err(format!("the header {unknown} is not understood"));
    }
    if let Some(filter) =
        FOS_FILTERS.iter().find(|name| headers.get_all(**name).iter().any(|pattern| pattern != ANYTHING))
    {
        return Err(format!("the only pattern for {filter} is {ANYTHING}"));
    }
    let mut bans = Vec::new();
    for (name, reader) in readers {
        for value in headers.get_all(name) {
            let read = str::from_utf8(value.as_bytes())
                .ok()
                .and_then(|value| reader(value.trim()))
                .filter(|read| !read.is_empty());
            bans.extend(read.ok_or_else(|| format!("{name} is not a list of tags in a known form"))?);
        }
    }
    let purge_method = lists::list(headers, PURGE_METHOD).next().map(<[u8]>::to_ascii_lowercase);
    if bans.is_empty() && purge_method.is_none() {
        bans.extend(bare(method, target, headers));
    }
    match purge_method.as_deref() {
        _ if !bans.is_empty() => Ok(bans),
        Some(b"regex") => {
            Ok(vec![wordpress(target).ok_or("the only patterns for a path are /.* and /prefix/.*")?])
        }
        None | Some(b"default" | b"exact") if method.as_str().eq_ignore_ascii_case("PURGE") => {
            check_own_url(target, headers).map(|()| vec![Ban::Url])
        }
        None if FOS_FILTERS.iter().all(|name| headers.contains_key(*name)) => Ok(vec![Ban::All]),
        None => Err(format!("{method} needs a header that names tags, or a pattern such as /prefix/.*")),
        Some(_) => Err(format!("this {PURGE_METHOD} is not understood")),
    }
}

/// Without it, `PURGE /` with tags in a header that is unknown here would pass for a purge of the home page.
fn looks_like_an_order(name: &HeaderName) -> bool {
    let name = name.as_str();
    let is_telling = |word| {
        matches!(word, "ban" | "purge" | "softpurge" | "invalidate" | "surrogate" | "regex" | "pattern")
            || matches!(word, "tag" | "tags" | "xkey" | "ykey")
    };
    // As one word of several, `key` is mostly a credential.
    let is_about_keys =
        matches!(name.trim_start_matches("x-"), "key" | "keys" | "cache-key" | "cache-keys" | "pool");
    (is_about_keys || name.split('-').any(is_telling))
        // Tracers and proxies add the last two to any request.
        && !matches!(name, PURGE_METHOD | "x-datadog-tags" | "surrogate-capability")
}

/// Refuses a request that seems to mean more than its own URL.
fn check_own_url(target: &str, headers: &HeaderMap) -> Result<(), String> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    // Within a path, `.+` is a dot and a space.
    let ends_in_a_pattern = path.trim_end_matches([')', '$']).ends_with(".+");
    if path.contains(ANYTHING) || ends_in_a_pattern || query == ANYTHING {
        Err(format!("a pattern is /.* or /prefix/.*, with no {PURGE_METHOD} but regex"))
    } else if let Some(filter) = FOS_FILTERS.iter().find(|name| headers.contains_key(**name)) {
        Err(format!("{filter} goes with BAN"))
    } else if has_body(headers) {
        Err("a body is not understood".into())
    } else {
        Ok(())
    }
}

fn has_body(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_LENGTH).is_some_and(|length| length != "0") || headers.contains_key(TRANSFER_ENCODING)
}

/// The requests that say all in their target.
fn bare(method: &Method, target: &str, headers: &HeaderMap) -> Option<Ban> {
    if has_body(headers) || FOS_FILTERS.iter().any(|name| headers.contains_key(*name)) {
        return None;
    }
    match method.as_str().to_ascii_uppercase().as_str() {
        // Shopware's `Host` is the proxy's own address, so it names no site.
        "BAN" if target == "/" => Some(Ban::All),
        // Drupal's wildcard has no dot.
        "BAN" if target.ends_with("/*") => under(target.strip_suffix('*')?),
        "BAN" | "PURGE" => wordpress(target),
        _ => None,
    }
}

fn wordpress(pattern: &str) -> Option<Ban> {
    under(pattern.strip_suffix(ANYTHING).filter(|prefix| prefix.ends_with('/'))?)
}

fn under(prefix: &str) -> Option<Ban> {
    // A dot in a path is meant as itself. A home URL with a closing slash doubles the last one.
    let prefix = literal(prefix)?.trim_end_matches('/').to_owned() + "/";
    Some(if prefix == "/" { Ban::Host } else { Ban::Prefix(prefix) })
}

fn magento(pattern: &str) -> Option<Vec<Ban>> {
    if pattern == ANYTHING {
        return Some(vec![Ban::All]);
    }
    let inner = pattern.strip_prefix("((^|,)")?.strip_suffix("(,|$))")?;
    tags(inner.split("(,|$))|((^|,)").map(literal).collect::<Option<_>>()?)
}

fn api_platform(pattern: &str) -> Option<Vec<Ban>> {
    let rest = pattern.strip_prefix('(')?;
    tags(alternatives(rest.strip_suffix(r")($|\,)").or_else(|| rest.strip_suffix(")($|,)"))?)?)
}

fn drupal(list: &str) -> Option<Vec<Ban>> {
    tags(list.split([' ', ',', '|']).filter(|tag| !tag.is_empty()).map(literal).collect::<Option<_>>()?)
}

fn listed(list: &str) -> Option<Vec<Ban>> {
    tags(words(list)?)
}

/// These lists have no escapes, so only what is plainly a pattern is refused.
fn words(list: &str) -> Option<Vec<String>> {
    let is_pattern = |word: &str| {
        word.contains(['*', '|'])
            || word.starts_with(['^', '('])
            || word.ends_with('$')
            || word.ends_with(".+")
    };
    let words = list.split([' ', '\t', ',']).filter(|word| !word.is_empty());
    words.map(|word| (!is_pattern(word)).then(|| word.into())).collect()
}

fn tags(names: Vec<String>) -> Option<Vec<Ban>> {
    Some(names.into_iter().map(|name| Ban::Tag { name, soft: false }).collect())
}

fn alternatives(pattern: &str) -> Option<Vec<String>> {
    let mut is_escaped = false;
    let is_bar = move |character| {
        !std::mem::replace(&mut is_escaped, false) && {
            is_escaped = character == '\\';
            character == '|'
        }
    };
    pattern.split(is_bar).map(literal).collect()
}

/// The text that a pattern stands for, if it is no more than that with PHP's `preg_quote` applied.
fn literal(pattern: &str) -> Option<String> {
    let mut text = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        text.push(match character {
            '\\' => characters.next().filter(char::is_ascii_punctuation)?,
            '(' | ')' | '[' | ']' | '{' | '}' | '*' | '+' | '?' | '^' | '$' | '|' => return None,
            plain => plain,
        });
    }
    Some(text).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(request: &str) -> Result<Vec<Ban>, String> {
        let mut lines = request.lines();
        let (method, target) = lines.next().and_then(|line| line.split_once(' ')).ok_or("no request line")?;
        let headers = lines
            .filter_map(|line| line.split_once(": "))
            .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
        read(
            &method.parse().map_err(|_| "no method")?,
            target,
            &headers.collect::<HeaderMap>(),
            &[HeaderName::from_static("x-cache-keys"), HeaderName::from_static("cache-tags")],
        )
    }

    #[test]
    fn each_applications_tags_are_read() {
        for request in [
            "PURGE /\nX-Magento-Tags-Pattern: ((^|,)a.1(,|$))|((^|,)/b(,|$))",
            "PURGE /\nX-Purge-Method: tags\nX-Cache-Tags-Pattern: a.1|/b",
            "BAN /tags\nCache-Tags: a.1 /b",
            "BAN /tags\nCache-Tags: a.1|/b",
            "BAN /\nX-Cache-Tags: (^|,)(a\\.1|/b)(,|$)\nX-Host: .*\nX-Url: .*\nX-Content-Type: .*",
            "PURGEKEYS /\nxkey-purge: a.1 /b",
            "PURGE /\nX-Cache-Keys: a.1 /b",
            "PURGE /\nxkey: a.1\nxkey: /b",
            "BAN /\nApiPlatform-Ban-Regex: (a\\.1|\\/b)($|\\,)",
            "PURGE /\nSurrogate-Key: a.1, /b\nX-Datadog-Tags: trace\nSurrogate-Capability: edge=ESI/1.0",
        ] {
            assert_eq!(ask(request).ok(), tags(vec!["a.1".into(), "/b".into()]), "{request}");
        }
    }

    #[test]
    fn other_targets_are_read() {
        for (request, ban) in [
            ("PURGE /a?b", Ban::Url),
            ("PURGE /a\nX-Purge-Method: default", Ban::Url),
            ("PURGE /St.+Louis_(city)\nX-Api-Key: k\nContent-Length: 0", Ban::Url),
            ("PURGE /.*\nX-Purge-Method: regex", Ban::Host),
            ("PURGE /.*", Ban::Host),
            ("BAN /.*", Ban::Host),
            ("BAN /blog/*", Ban::Prefix("/blog/".into())),
            ("BAN /", Ban::All),
            ("PURGE //.*\nX-Purge-Method: regex", Ban::Host),
            ("PURGE /blog//.*\nX-Purge-Method: regex", Ban::Prefix("/blog/".into())),
            ("PURGE /blog/.*\nX-Purge-Method: Regex", Ban::Prefix("/blog/".into())),
            ("PURGE /\nX-Magento-Tags-Pattern: .*", Ban::All),
            ("BAN /\nX-Host: .*\nX-Url: .*\nX-Content-Type: .*", Ban::All),
            ("PURGEKEYS /\nxkey-softpurge: a", Ban::Tag { name: "a".into(), soft: true }),
        ] {
            assert_eq!(ask(request), Ok(vec![ban]), "{request}");
        }
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        for request in [
            "BAN /tags",
            "BAN /\nContent-Length: 14",
            "BAN /\nTransfer-Encoding: chunked",
            "BAN /\nX-Shop-Tags: a",
            "BAN /\nCache-Tags:  ",
            "BAN /blog*",
            "PURGE /.*\nX-Purge-Method: exact",
            "PURGE /\nX-Purge-Method: tags\nX-Cache-Tags-Pattern: p-.*",
            "PURGEKEYS /",
            "PURGE /\nxkey:  ",
            "PURGE /blog.*\nX-Purge-Method: regex",
            "PURGE /(a|b)/.*\nX-Purge-Method: regex",
            "PURGE /\nX-Purge-Method: tags",
            "PURGE /\nX-Magento-Tags-Pattern: cat_.*",
            "PURGE /\nX-Magento-Tags-Pattern: ((^|,)a\\d(,|$))",
            "PURGE /\nX-Purge-Regex: .*",
            "PURGE /\nX-Shop-Tags: a",
            "PURGE /\nX-Key: a",
            "PURGE /\nykey: a",
            "PURGE /\nX-Regex: .*",
            "PURGE /\nX-Pool: a",
            "PURGE /\nContent-Length: 14",
            "PURGE /\nX-Host: .*\nX-Url: .*\nX-Content-Type: .*",
            "PURGE /\nX-Cache-Keys: (^|,)(a)(,|$)",
            "PURGEKEYS /\nxkey-softpurge: .*",
            "PURGEKEYS /\nxkey-purge: a k.*",
            "PURGE /\nSurrogate-Key: *",
            "PURGE /\nxkey: a|b",
            "PURGE /blog/.+",
            "PURGE /blog/(.*)",
            "PURGE /.*$",
            "BAN /\nCache-Tags: node:.*",
            "BAN /\nX-Cache-Tags: (^|,)(a)(,|$)\nX-Url: ^/blog",
        ] {
            assert!(ask(request).is_err(), "{request}");
        }
    }
}
