//! Looks at the entry of one URL, without a fill.

use std::sync::Arc;
use std::time::Duration;

use http::header::SET_COOKIE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Request, StatusCode};

use super::layer::CacheLayer;
use super::nesting::Nesting;
use super::policy::{Policy, Route};
use super::request::{Profile, has_user_extension, may_use};
use super::rules::credentials::Credential;
use super::rules::request::{Traits, traits};
use super::rules::{groups, unmarked};
use super::vetting::{self, Term};
use super::{arrival, key, targets};
use crate::error::StoreError;
use crate::model::entry::{Entry, Vary};
use crate::model::expiry;
use crate::model::reason::Reason;
use crate::model::response::StoredResponse;
use crate::model::status::Forward;
use crate::purge::mirror::Validity;

/// A layer may lie within so many others.
const DEEPEST: u8 = 2;

type Stored = Arc<Entry<StoredResponse>>;

#[derive(Default)]
struct Found {
    /// The one that the request would get.
    entry: Option<Stored>,
    /// Why it would get none of the others.
    reason: Option<&'static str>,
    variants: usize,
    vary: Vary,
}

/// What the fleet has for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryState {
    /// A request gets it as a hit.
    Fresh,
    /// It has expired or was softly purged, or this node cannot confirm it.
    Stale,
    /// Its bytes are still there, but a hard purge has passed it, or the purge log can no longer vouch for it.
    Purged,
    /// There is none that this request may have, though its URL may have other variants.
    Absent,
}

impl EntryState {
    /// A short, stable label, such as `fresh`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Fresh => "fresh",
            Self::Stale => "stale",
            Self::Purged => "purged",
            Self::Absent => "absent",
        }
    }
}

/// What [`CacheLayer::inspect`] has found. For an absent entry, each `Option` but `reason` is `None`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EntryInfo {
    /// That of the entry that the request would get.
    pub state: EntryState,
    /// Why the request would be bypassed, as the label of a [`Reason`]. Or why it may have none of its URL's entries:
    /// `credentials`, or `vary-miss`.
    pub reason: Option<&'static str>,
    /// The layer's [name](CacheLayer::name).
    pub route: String,
    /// The layer would send this request round the cache.
    pub is_bypassed: bool,
    /// A purge has passed it, hard or soft.
    pub is_purged: bool,
    /// It stays until it is purged.
    pub is_warmed: bool,
    /// The stored response's.
    pub status: Option<StatusCode>,
    /// As in `Age`.
    pub age: Option<Duration>,
    /// The age up to which it is fresh.
    pub lifetime: Option<Duration>,
    /// The bytes in its body.
    pub size: Option<u64>,
    /// How many entries the URL has.
    pub variants: usize,
    /// The request headers that choose among them.
    pub vary: Vec<HeaderName>,
    /// The stored response's, never with `Set-Cookie`.
    pub headers: HeaderMap,
    /// Those that its headers name. An entry keeps only a hash of a tag from an extension or a hidden header.
    pub tags: Vec<String>,
    /// The [`node_id`](crate::Stats::node_id) of the node that fetched it, if the entry records that.
    pub filled_by: Option<String>,
}

/// # Looking
impl CacheLayer {
    /// What the fleet has for a request, as this layer would key it. It never calls the origin, and counts in no figure.
    ///
    /// Give the request the `Host` that clients send, and the headers that its partitions and variants go by. The partitions and the release of a layer outside
    /// this one are unknown to it, so their entries are not found. For visitors behind a TLS proxy, give an `http` URL and
    /// `X-Forwarded-Proto: https`, as the proxy does.
    ///
    /// ```
    /// use tower_stampede::{Cache, CacheLayer, EntryState};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), tower::BoxError> {
    /// let layer = CacheLayer::new(&Cache::in_memory());
    /// let info = layer.inspect(http::Request::get("http://shop.test/shops/1").body(())?).await?;
    /// assert_eq!(info.state, EntryState::Absent);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If Redis cannot be asked, and this node has no copy.
    pub async fn inspect(&self, request: Request<()>) -> Result<EntryInfo, StoreError> {
        let route = &self.route;
        let mut head = request.into_parts().0;
        super::tidy::tidy(&route.policy, &mut head);
        let traits = traits(&head.headers, &route.policy.credentials);
        let bypass = bypass(route, &head, traits);
        let mut found = Found::default();
        for depth in 0..=DEEPEST {
            head.extensions.get_or_insert_default::<Nesting>().depth = depth;
            found = find(route, &head, traits).await?;
            if found.variants > 0 {
                break;
            }
        }
        let entry = found.entry.as_deref();
        let now = route.node.clock.now();
        let validity = entry.map(|entry| route.node.log.mirror.judge(entry, now));
        let life = entry.map(|entry| route.policy.capped(entry.meta.life));
        let mut headers = entry.map(|entry| entry.content.headers.to_map()).unwrap_or_default();
        headers.remove(SET_COOKIE);
        Ok(EntryInfo {
            state: entry.map_or(EntryState::Absent, |entry| state(route, entry)),
            reason: bypass.map(Reason::as_str).or(found.reason),
            route: route.counters.name.to_string(),
            is_bypassed: bypass.is_some(),
            is_purged: matches!(validity, Some(Validity::Purged | Validity::SoftlyPurged { .. })),
            is_warmed: entry.is_some_and(|entry| entry.meta.warmed),
            status: entry.map(|entry| entry.content.status),
            age: life.map(|life| expiry::age(&life, now)),
            lifetime: life.map(|life| (life.fresh_until + life.initial_age.get()).since(life.received_at)),
            size: entry.and_then(|entry| entry.content.body.length()),
            variants: found.variants,
            vary: unmarked::plain_names(&found.vary),
            tags: tags(&headers, &route.policy),
            headers,
            filled_by: entry.and_then(|entry| entry.meta.filled_by).map(|node| node.to_string()),
        })
    }
}

fn bypass(route: &Route, head: &Parts, traits: Traits) -> Option<Reason> {
    let is_personal = route.node.personal.has(|| key::full_uri(head).path());
    traits
        .bypass
        .or(route.policy.bypasses(head).then_some(Reason::Predicate))
        .or(is_personal.then_some(Reason::Personal))
        .or(route.policy.fill.shadow.then_some(Reason::Shadow))
}

async fn find(route: &Route, head: &Parts, traits: Traits) -> Result<Found, StoreError> {
    let Route { node, policy, .. } = route;
    let own_credential = match traits.credential {
        Credential::Named => Nesting::unkeyed_credential(policy, head),
        other => other,
    };
    let (url, per_user, credential) = arrival::identify(policy, head, own_credential, |_, _| ());
    let nearby: Option<Stored> = node.near.find(&mut url.clone(), |key, vary| key::vary_by(key, vary, head));
    let mut entries = match node.stored(&url, |scope| targets::complete(scope, head, policy)).await {
        Err(error) if nearby.is_none() => return Err(error),
        stored => stored.unwrap_or_default(),
    };
    if let Some(nearby) = nearby {
        // Its stamp may have been moved up, past the floor of the log.
        entries.retain(|stored| {
            stored.meta.variant != nearby.meta.variant || stored.meta.is_newer_than(&nearby.meta)
        });
        if entries.iter().all(|stored| stored.meta.variant != nearby.meta.variant) {
            entries.push(nearby);
        }
    }
    entries.retain(|entry| !vetting::is_refused(entry, policy, head));

    let has_credentials = credential != Credential::None || has_user_extension(policy, head);
    let credentials = has_credentials && !policy.ignore_credentials && !per_user;
    let profile = Profile { credentials, signed: false, per_user, conditional: false, range: false };
    let is_own = |entry: &&Stored| {
        let mut key = url.clone();
        key::vary_by(&mut key, &entry.meta.vary(), head);
        key.variant_digest() == entry.meta.variant_digest() && may_use(entry, policy, head, profile)
    };
    let entry = entries.iter().filter(is_own).min_by_key(|entry| state(route, entry) as u8);
    let is_barred = credentials && entries.iter().all(|entry| !entry.meta.public);
    let reason = if is_barred { Reason::Credentials.as_str() } else { Forward::VaryMiss.as_str() };
    let latest = entries.iter().max_by_key(|entry| entry.meta.life.requested_at);
    Ok(Found {
        entry: entry.cloned(),
        reason: (entry.is_none() && latest.is_some()).then_some(reason),
        variants: entries.len(),
        vary: entry.or(latest).map(|entry| entry.meta.vary()).unwrap_or_default(),
    })
}

fn tags(stored: &HeaderMap, policy: &Policy) -> Vec<String> {
    let joined = groups::joined(stored);
    let named = policy.responses.tags(stored).chain(joined.tags.iter().map(Vec::as_slice));
    let mut tags: Vec<_> = named.map(|tag| String::from_utf8_lossy(tag).into_owned()).collect();
    tags.sort_unstable();
    tags.dedup();
    tags
}

fn state(route: &Route, entry: &Entry<StoredResponse>) -> EntryState {
    let now = route.node.clock.now();
    let is_fresh =
        now < entry.meta.life.fresh_until && vetting::term(route, &entry.meta, now) == Term::Running;
    match route.node.log.mirror.judge(entry, now) {
        Validity::Purged | Validity::Void => EntryState::Purged,
        Validity::Current if is_fresh => EntryState::Fresh,
        Validity::Current | Validity::SoftlyPurged { .. } | Validity::Unconfirmed => EntryState::Stale,
    }
}
