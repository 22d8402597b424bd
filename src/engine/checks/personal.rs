//! The paths that a check has found personal, which no node shares until an operator says so.
//!
//! Every node has the whole list, and the store has a copy. Of two words on one path the later counts, so any node can
//! restore what the store has lost. A mark in the purge log tells the others to read it again.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use bytes::{Buf, Bytes};
use parking_lot::RwLock;
use percent_encoding::percent_decode_str;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep, timeout};
use twox_hash::XxHash3_128;
use uuid::Uuid;

use crate::common::redact;
use crate::model::entry::Scope;
use crate::model::ids::Mark;
use crate::model::log::Append;
use crate::model::time::Timestamp;
use crate::purge::sync::PurgeLog;
use crate::purge::targets::PERSONAL_PATHS;
use crate::stats::RedisState;
use crate::stats::checks::{CheckedPath, Verdict};
use crate::stats::costs::shown_path;
use crate::store::{Board, Store, StoreResult};

/// A further path is purged and reported, but shared again.
pub(crate) const MOST_PERSONAL_PATHS: usize = 4096;

/// Two browsers differ in a dozen headers, and `user-agent` sorts after most of them.
const MOST_HEADERS: usize = 32;

/// The store drops the list this long after its last change, unless a node is there to restore it.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// While the list is not empty, a node looks this often whether the store still has it.
const LOOK_EVERY: Duration = Duration::from_secs(30);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

const FILTER_WORDS: usize = 512;

#[derive(Clone)]
struct Listing {
    at: Timestamp,
    /// It is `false` once an operator has let the path be shared again.
    is_personal: bool,
    path: String,
    headers: Vec<String>,
    route: String,
}

impl Listing {
    /// These bytes are part of the stored format. Only the last of the texts can hold a line feed.
    fn encode(&self) -> Bytes {
        let text = format!("{}\n{}\n{}", self.path, self.headers.join(" "), self.route);
        [&self.at.0.to_be_bytes()[..], &[self.is_personal.into()], text.as_bytes()].concat().into()
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let at = Timestamp(bytes.try_get_u64().ok()?);
        let is_personal = bytes.try_get_u8().ok()? != 0;
        let (path, rest) = str::from_utf8(bytes).ok()?.split_once('\n')?;
        let (headers, route) = rest.split_once('\n')?;
        let headers = headers.split_ascii_whitespace().map(Into::into).collect();
        Some(Self { at, is_personal, path: path.into(), headers, route: route.into() })
    }

    fn rank(&self) -> (Timestamp, bool) {
        (self.at, self.is_personal)
    }
}

pub(crate) struct PersonalPaths {
    listings: RwLock<HashMap<Uuid, Listing>>,
    is_empty: AtomicBool,
    /// A bit for each path that was ever listed, so that most hits take no lock.
    filter: [AtomicU64; FILTER_WORDS],
    has_unsent: AtomicBool,
    /// It is set once the first exchange has ended, well or not.
    first_exchange: SetOnce<()>,
}

impl PersonalPaths {
    pub(crate) fn new() -> Self {
        Self {
            listings: RwLock::default(),
            is_empty: true.into(),
            filter: [const { AtomicU64::new(0) }; FILTER_WORDS],
            has_unsent: false.into(),
            first_exchange: SetOnce::new(),
        }
    }

    #[inline]
    pub(crate) fn has<'a>(&self, path: impl FnOnce() -> &'a str) -> bool {
        !self.is_empty.load(SeqCst) && self.has_id(id_of(path()))
    }

    fn has_id(&self, id: Uuid) -> bool {
        self.bit_of(id).is_some_and(|(word, bit)| word.load(SeqCst) & bit != 0)
            && self.listings.read().get(&id).is_some_and(|listing| listing.is_personal)
    }

    fn bit_of(&self, id: Uuid) -> Option<(&AtomicU64, u64)> {
        let (word, bit) = id.as_u64_pair();
        Some((self.filter.get(word as usize % FILTER_WORDS)?, 1 << (bit % 64)))
    }

    /// It holds on this node at once. Returns `false` if the list is full.
    pub(crate) fn add(&self, route: &str, path: &str, headers: &[String], now: Timestamp) -> bool {
        let headers = headers.iter().take(MOST_HEADERS).cloned().collect();
        let listing = Listing {
            at: now,
            is_personal: true,
            path: shown_path(path).into(),
            headers,
            route: route.into(),
        };
        self.overrule(id_of(path), listing)
    }

    /// `path` may be cut short, as reports show it. Returns `false` if it was not listed.
    pub(crate) fn remove(&self, path: &str, now: Timestamp) -> bool {
        let id = id_of(path);
        let mut chosen = self.listings.read().clone();
        chosen.retain(|own, it| it.is_personal && (*own == id || it.path == path));
        let was_listed = !chosen.is_empty();
        for (id, listing) in chosen {
            self.overrule(id, Listing { at: now, is_personal: false, ..listing });
        }
        was_listed
    }

    /// This node's own word comes after any that it knows, whatever the clocks say.
    fn overrule(&self, id: Uuid, mut listing: Listing) -> bool {
        if let Some(known) = self.listings.read().get(&id) {
            listing.at = listing.at.max(known.at + Duration::from_micros(1));
        }
        let has_room = self.merge(id, listing);
        self.has_unsent.fetch_or(has_room, SeqCst);
        has_room
    }

    fn merge(&self, id: Uuid, listing: Listing) -> bool {
        let mut listings = self.listings.write();
        match listings.get(&id) {
            Some(known) if known.rank() >= listing.rank() => return true,
            None if listings.len() >= MOST_PERSONAL_PATHS => {
                let lifted = listings.iter().find(|(_, it)| !it.is_personal).map(|(id, _)| *id);
                let Some(lifted) = lifted.filter(|_| listing.is_personal) else { return false };
                listings.remove(&lifted);
            }
            _ => {}
        }
        listings.insert(id, listing);
        if let Some((word, bit)) = self.bit_of(id) {
            word.fetch_or(bit, SeqCst);
        }
        self.is_empty.store(false, SeqCst);
        true
    }

    pub(crate) fn report(&self, now: Timestamp) -> Vec<CheckedPath> {
        let row = |listing: &Listing| CheckedPath {
            route: listing.route.clone(),
            path: listing.path.clone(),
            verdict: Verdict::Personal,
            checks: 1,
            age: None,
            headers: listing.headers.clone(),
            ago: now.since(listing.at),
        };
        let mut rows: Vec<_> = self.listings.read().values().filter(|it| it.is_personal).map(row).collect();
        rows.sort_unstable_by_key(|row| row.ago);
        rows
    }

    /// Takes what the store has, gives it what it lacks, and then tells the other nodes. Returns whether it lacked any.
    pub(crate) async fn exchange(&self, store: &dyn Store, log: &PurgeLog) -> StoreResult<bool> {
        // A store that one process has to itself keeps no list.
        if store.health().state == RedisState::Unused {
            return Ok(false);
        }
        let had_unsent = self.has_unsent.swap(false, SeqCst);
        let exchange = async {
            let stored = store.reports(Board::PersonalPaths).await?;
            let mut ranks = HashMap::new();
            for (id, listing) in stored.into_iter().filter_map(|(id, it)| Some((id, Listing::decode(&it)?))) {
                ranks.insert(id, listing.rank());
                self.merge(id, listing);
            }
            let is_lacking =
                |(id, it): &(&Uuid, &Listing)| ranks.get(id).is_none_or(|rank| *rank < it.rank());
            let lacking: Vec<_> =
                self.listings.read().iter().filter(is_lacking).map(|(id, it)| (*id, it.encode())).collect();
            for (id, listing) in &lacking {
                store.put_report(Board::PersonalPaths, *id, listing.clone(), KEPT_FOR).await?;
            }
            if had_unsent || !lacking.is_empty() {
                let mark = Mark { target: *PERSONAL_PATHS, soft: false };
                log.append(vec![Append { mark, hold: Duration::ZERO }]).await?;
            }
            Ok(!lacking.is_empty())
        };
        exchange.await.inspect_err(|_| _ = self.has_unsent.fetch_or(had_unsent, SeqCst))
    }

    /// A new node would otherwise share a personal page among its first callers. It reads the list right after the log.
    pub(crate) async fn until_read(&self, log: &PurgeLog) {
        if !self.first_exchange.initialized() && log.was_read() {
            let _ = Box::pin(timeout(AFTER_FAILURE, self.first_exchange.wait())).await;
        }
    }

    /// Exchanges the list at the start, and whenever the log says or may hide that it has changed.
    pub(crate) async fn keep_in_step(&self, store: &dyn Store, log: &PurgeLog) {
        let scope = Scope {
            stamp: Default::default(),
            targets: Vec::new(),
            written: *PERSONAL_PATHS,
            writes_are_soft: false,
        };
        let mut moves = log.moves();
        let mut exchanged = None;
        // The log moves after each sync, and so at least once a second.
        while moves.changed().await.is_ok() {
            let now = log.mirror.snapshot();
            if let Some((known, at)) = &mut exchanged
                && !log.mirror.has_touched_since(&scope, *known)
                && !self.has_unsent.load(SeqCst)
                && (self.is_empty.load(SeqCst) || Instant::now() < *at + LOOK_EVERY)
            {
                *known = now;
                continue;
            } else if !log.was_read() {
                continue;
            }
            let result = self.exchange(store, log).await;
            let _ = self.first_exchange.set(());
            exchanged = result.is_ok().then(|| (now, Instant::now()));
            // A store that keeps losing the list would otherwise be given it without pause.
            if result.unwrap_or(true) {
                sleep(AFTER_FAILURE).await;
            }
        }
    }
}

/// Part of the stored format.
fn id_of(path: &str) -> Uuid {
    let path = redact::path(path);
    let decoded: std::borrow::Cow<'_, [u8]> = percent_decode_str(path).into();
    Uuid::from_u128(XxHash3_128::oneshot(&decoded))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_bytes_of_a_listing_stay() {
        let bytes = b"\0\0\0\0\0\0\x01\x02\x01/me\ncookie user-agent\nshop\nfront";
        let listing = Listing::decode(bytes).unwrap();
        assert_eq!(listing.rank(), (Timestamp(0x102), true));
        assert_eq!((&*listing.path, &*listing.route), ("/me", "shop\nfront"));
        assert_eq!(listing.headers, ["cookie", "user-agent"]);
        assert_eq!(listing.encode(), bytes[..]);
    }

    #[test]
    fn the_stored_id_of_a_path_and_the_mark_of_a_change_stay() {
        assert_eq!(id_of("/%6De;session=1?tab").as_u128(), 0xc7a2c324eb1975ef298ec8b4aa26e786);
        assert_eq!(PERSONAL_PATHS.0, 0xbbca2a4b55ed6f41);
    }
}
