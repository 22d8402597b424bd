//! Looks at the entry of one URL, without a fill.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderName, Request, StatusCode};

use super::layer::CacheLayer;
use super::nesting::Nesting;
use super::policy::Route;
use super::request::{Profile, may_use};
use super::rules::credentials::Credential;
use super::rules::unmarked;
use super::vetting::{self, Term};
use super::{arrival, key, targets};
use crate::error::StoreError;
use crate::model::entry::Entry;
use crate::model::expiry;
use crate::model::response::StoredResponse;
use crate::purge::mirror::Validity;

/// A layer may lie within so many others.
const DEEPEST: u8 = 2;

type Found = Arc<Entry<StoredResponse>>;

/// What the fleet has for a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryState {
    /// A request gets it as a hit.
    Fresh,
    /// It has expired or was softly purged, or this node cannot confirm it.
    Stale,
    /// Its bytes are still there, but a hard purge has passed it, or the purge log can no longer vouch for it.
    Purged,
    /// There is none.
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

/// What [`CacheLayer::inspect`] has found. For an absent entry, each `Option` is `None`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EntryInfo {
    /// That of the request's own variant if there is one, and otherwise of the best of the others.
    pub state: EntryState,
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
}

/// # Looking
impl CacheLayer {
    /// What the fleet has for a request, as this layer would key it. It never calls the origin, and counts in no figure.
    ///
    /// Give the request the `Host` that clients send, and whatever its partitions go by. The partitions and the release of a layer outside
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
        let (route, mut head) = (&self.route, request.into_parts().0);
        super::tidy::tidy(&route.policy, &mut head);
        let mut found = (None, 0);
        for depth in 0..=DEEPEST {
            head.extensions.get_or_insert_default::<Nesting>().depth = depth;
            found = find(route, &head).await?;
            if found.0.is_some() {
                break;
            }
        }
        let (entry, now) = (found.0.as_deref(), route.node.clock.now());
        let validity = entry.map(|entry| route.node.log.mirror.judge(entry, now));
        let life = entry.map(|entry| route.policy.capped(entry.meta.life));
        Ok(EntryInfo {
            state: entry.map_or(EntryState::Absent, |entry| state(route, entry)),
            route: route.counters.name.to_string(),
            is_bypassed: route.policy.bypasses(&head),
            is_purged: matches!(validity, Some(Validity::Purged | Validity::SoftlyPurged { .. })),
            is_warmed: entry.is_some_and(|entry| entry.meta.warmed),
            status: entry.map(|entry| entry.content.status),
            age: life.map(|life| expiry::age(&life, now)),
            lifetime: life.map(|life| (life.fresh_until + life.initial_age).since(life.received_at)),
            size: entry.and_then(|entry| entry.content.body.length()),
            variants: found.1,
            vary: entry.map(|entry| unmarked::plain_names(&entry.meta.vary())).unwrap_or_default(),
        })
    }
}

/// The entry to show, and how many there are.
async fn find(route: &Route, head: &Parts) -> Result<(Option<Found>, usize), StoreError> {
    let (node, policy) = (&route.node, &route.policy);
    let (url, per_user, _) = arrival::identify(policy, head, Credential::None, |_, _| ());
    let nearby: Option<Found> = node.near.find(&mut url.clone(), |key, vary| key::vary_by(key, vary, head));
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
    let guest = Profile { credentials: false, signed: false, per_user, conditional: false, range: false };
    entries.retain(|entry| may_use(entry, policy, head, guest));

    let is_anothers = |entry: &Found| {
        let mut key = url.clone();
        key::vary_by(&mut key, &entry.meta.vary(), head);
        key.variant_digest() != entry.meta.variant_digest()
    };
    Ok((
        entries.iter().min_by_key(|entry| (is_anothers(entry), state(route, entry) as u8)).cloned(),
        entries.len(),
    ))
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
