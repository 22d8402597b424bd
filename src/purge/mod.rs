//! Purges: what one names, the log that carries it to every node, and the check of an entry against it.

pub(crate) mod epoch;
mod holds;
pub(crate) mod inherit;
pub(crate) mod mirror;
pub(crate) mod sync;
mod table;
pub(crate) mod tags;
pub(crate) mod targets;
pub(crate) mod unsent;

use std::time::Duration;

use http::uri::Authority;

use self::targets::{EVERYTHING, Host, path_target, prefix_target, query_digest, tag_target};
use crate::common::throttle::Throttle;
use crate::error::PurgeError;
use crate::model::ids::{Digest, Mark, Target};

/// A write that has failed, or that nobody waits for any more, may still be committed within this time.
pub(crate) const TIME_TO_COMMIT: Duration = Duration::from_secs(5);

/// The entries that [`Cache::purge`](crate::Cache::purge) removes.
///
/// ```
/// # use tower_stampede::{Cache, Purge};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower_stampede::PurgeError> {
/// # let cache = Cache::in_memory();
/// cache.purge(Purge::path("/shops/1")).await?;
/// cache.purge(Purge::tag("prices").soft()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "pass it to `Cache::purge`"]
pub struct Purge {
    subject: Subject,
    soft: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Subject {
    Path(String),
    Prefix(String),
    Tag(String),
    /// Only a digest of the query, since that may hold a token and a purge is logged.
    Url {
        without_query: String,
        query: Option<Digest>,
    },
    Host(String),
    /// The error says why its key cannot be one.
    #[cfg(feature = "values")]
    Value(Result<Target, String>),
    All,
}

impl Purge {
    /// One path, with all its hosts, queries, partitions and variants. A query in `path` is ignored,
    /// and `/caf%C3%A9` is the same as `/café`.
    pub fn path(path: impl Into<String>) -> Self {
        // Cut here, since a query may hold a token and a purge is logged.
        let mut path = path.into();
        path.truncate(path.find('?').unwrap_or(path.len()));
        Self { subject: Subject::Path(path), soft: false }
    }

    /// Every path that starts with these whole segments. `/shops/` covers `/shops/1` but not
    /// `/shops-old/1`; `/shops` covers the path `/shops` as well.
    pub fn prefix(prefix: impl Into<String>) -> Self {
        Self { subject: Subject::Prefix(prefix.into()), soft: false }
    }

    /// Every response that had this tag in `Surrogate-Key` or `Cache-Groups`, in a [`tag_header`](crate::CacheLayer::tag_header) or in [`Tags`](crate::Tags).
    ///
    /// Spaces separate a response's tags. So a tag with spaces purges each of its words, and the group of that name.
    pub fn tag(tag: impl Into<String>) -> Self {
        Self { subject: Subject::Tag(tag.into()), soft: false }
    }

    /// One URL, such as `https://shop.test/shops?page=2`, with both schemes and all its partitions and variants. The port and
    /// the order of parameters do not matter.
    ///
    /// If the URL may have parameters that a layer strips or leaves out of its key, use
    /// [`CacheLayer::purge_for_url`](crate::CacheLayer::purge_for_url).
    pub fn url(url: impl AsRef<str>) -> Self {
        Self::filtered_url(url.as_ref(), |query| query.split('&').collect())
    }

    pub(crate) fn filtered_url(url: &str, pairs_of: impl FnOnce(&str) -> Vec<&str>) -> Self {
        let url = url.trim().split('#').next().unwrap_or_default();
        let (without_query, query) = url.split_once('?').unwrap_or((url, ""));
        let query = query_digest(pairs_of(query).into_iter());
        Self { subject: Subject::Url { without_query: without_query.into(), query }, soft: false }
    }

    /// Every response for one host, such as `shop.test`, on any port.
    pub fn host(host: impl Into<String>) -> Self {
        Self { subject: Subject::Host(host.into()), soft: false }
    }

    /// Everything in the namespace.
    pub fn all() -> Self {
        Self { subject: Subject::All, soft: false }
    }

    #[cfg(feature = "values")]
    pub(crate) fn value(target: Result<Target, String>) -> Self {
        Self { subject: Subject::Value(target), soft: false }
    }

    /// Marks the entries as expired and keeps them. Under a strategy that serves stale entries,
    /// nobody waits while they are refreshed.
    pub fn soft(self) -> Self {
        Self { soft: true, ..self }
    }

    pub(crate) fn marks(&self) -> Result<Vec<Mark>, PurgeError> {
        let targets = match &self.subject {
            Subject::Path(path) => vec![path_target(typed_path(path)?)],
            Subject::Prefix(prefix) => vec![prefix_target(typed_prefix(prefix)?)],
            Subject::Tag(tag) => tag_targets(typed_tag(tag)?),
            Subject::Url { without_query, query } => {
                let (host, path) = typed_url(without_query)?;
                [host, Host::ANY].map(|host| host.url_target(path, *query, &[])).into()
            }
            Subject::Host(host) => [typed_host(host)?, Host::ANY].map(|host| host.target()).into(),
            #[cfg(feature = "values")]
            Subject::Value(target) => vec![target.clone().map_err(PurgeError::Invalid)?],
            Subject::All => vec![*EVERYTHING],
        };
        Ok(targets.into_iter().map(|target| Mark { target, soft: self.soft }).collect())
    }
}

/// For a list of purges that is carried out all the same.
pub(crate) fn warn_of_malformed(error: &PurgeError) {
    static THROTTLE: Throttle = Throttle::new();
    if let Some(count) = THROTTLE.admit() {
        tracing::warn!(%error, count, "one of a write's purges is malformed, and is left out");
    }
}

fn typed_url(typed: &str) -> Result<(Host, &str), PurgeError> {
    let is_http =
        |(scheme, _): &(&str, &str)| ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    let Some((_, rest)) = typed.split_once("://").filter(is_http) else {
        return Err(PurgeError::Invalid(format!("{typed:?} is not a URL such as http://shop.test/shops/1")));
    };
    let (host, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
    Ok((typed_host(host)?, typed_path(path)?))
}

fn typed_host(typed: &str) -> Result<Host, PurgeError> {
    if typed.contains('@') {
        return Err(PurgeError::Invalid("a host cannot have a user or a password".into()));
    }
    let authority = typed
        .trim()
        .parse::<Authority>()
        .ok()
        .filter(|it| !it.host().is_empty() && !typed.contains(['*', ',', '(']));
    let wrong = || PurgeError::Invalid(format!("{typed:?} is not one host in ASCII, such as shop.test"));
    authority.as_ref().map(Host::new).ok_or_else(wrong)
}

fn typed_path(typed: &str) -> Result<&str, PurgeError> {
    let path = typed.trim().split('#').next().unwrap_or_default();
    if !path.starts_with('/') {
        Err(PurgeError::Invalid(format!("a path or prefix starts with \"/\", but {typed:?} does not")))
    } else if path.ends_with('*') || path.contains("/*/") {
        Err(PurgeError::Invalid(format!(
            "{typed:?} has a wildcard; purge a prefix such as \"/shops/\", or write a real \"*\" as %2A"
        )))
    } else {
        Ok(path)
    }
}

fn typed_prefix(typed: &str) -> Result<&str, PurgeError> {
    if typed.contains('?') {
        return Err(PurgeError::Invalid(format!(
            "a prefix is whole path segments, with no query: {typed:?}"
        )));
    }
    typed_path(typed)
}

fn typed_tag(typed: &str) -> Result<&str, PurgeError> {
    match typed.trim() {
        "" => Err(PurgeError::Invalid("the tag is empty".into())),
        tag if tag.contains([',', '\r', '\n']) => Err(PurgeError::Invalid(format!(
            "a tag has no comma or line break, but {typed:?} does; purge each by itself, or write a group's own comma as %2C"
        ))),
        tag => Ok(tag),
    }
}

/// A response's tag with spaces is stored as its words, and a group's name with `%20` for each space.
fn tag_targets(tag: &str) -> Vec<Target> {
    let group = tag.contains(' ').then(|| tag.replace(' ', "%20"));
    tag.split_ascii_whitespace().chain(group.as_deref()).map(|name| tag_target(name.as_bytes())).collect()
}

#[cfg(test)]
mod tests {
    use super::targets::targets_of_path;
    use super::*;

    fn covers(purge: Purge, path: &str) -> bool {
        targets_of_path(path).contains(&purge.marks().unwrap()[0].target)
    }

    #[test]
    fn a_prefix_matches_whole_segments() {
        for (prefix, path, covered) in [
            ("/", "/shops/1", true),
            ("/shops/", "/shops/", true),
            ("/shops/", "/shops/1/menu", true),
            ("/shops/", "/shops", false),
            ("/shops", "/shops", true),
            ("/shops", "/shops/1", true),
            ("/shops", "/shops-old/1", false),
            ("/shops/1", "/shops/10", false),
        ] {
            assert_eq!(covers(Purge::prefix(prefix), path), covered, "{prefix} over {path}");
        }
    }

    #[test]
    fn a_very_deep_prefix_still_covers_its_paths() {
        let deep = "/a".repeat(40);
        assert!(covers(Purge::prefix(&deep), &format!("{deep}/b")));
    }

    #[test]
    fn a_path_matches_however_it_is_typed() {
        for typed in ["/café", " /caf%c3%a9\r\n", "/caf%C3%A9?x=1", "/café#top"] {
            assert!(covers(Purge::path(typed), "/caf%C3%A9"), "{typed:?}");
        }
        assert!(!covers(Purge::path("/café"), "/caf%C3%A9/1"));
    }

    #[test]
    fn a_purge_that_could_match_nothing_is_refused() {
        let purges = [
            Purge::path("shops/1"),
            Purge::path("http://shop.test/1"),
            Purge::prefix(""),
            Purge::path("/shops/*"),
            Purge::prefix("/shops/*"),
            Purge::prefix("/shops/*/menu"),
            Purge::prefix("/shops?page="),
            Purge::url("/shops/1"),
            Purge::url("http://shop.test/.*"),
            Purge::url("http://user:secret@shop.test/"),
            Purge::host("https://shop.test"),
            Purge::host("*.shop.test"),
            Purge::host(""),
            Purge::tag(" "),
            Purge::tag("a,b"),
        ];
        for purge in purges {
            assert!(matches!(purge.marks(), Err(PurgeError::Invalid(_))), "{purge:?}");
        }
    }
}
