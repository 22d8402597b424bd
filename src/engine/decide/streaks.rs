//! Pages and routes whose answers have been unshareable so often that the store is not worth asking.
//!
//! A hit-for-pass mark still reads the store, in case another node has stored the page. A streak skips that, but only
//! for as many callers at once as its length has earned. So if the page has become shareable, most of a herd still goes
//! the usual way, and the first answer ends the streak.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use quick_cache::sync::Cache;

use crate::model::key::Key;
use crate::model::reason::Reason;
use crate::model::time::Timestamp;

/// Past this the coldest is forgotten, and its callers read the store again.
const MOST_PAGES: usize = 32_768;

/// So many answers in a row let one more caller at once go without a read.
const ANSWERS_FOR_CALLER: u32 = 4;

/// A route on which nothing was ever shareable lets one caller of any page go without a read after so many answers.
const ANSWERS_FOR_ROUTE: u32 = 256;

/// A page that was private a while ago may be the next flash sale.
const LAPSES_AFTER: Duration = Duration::from_secs(30);

/// Unshareable answers in a row.
#[derive(Default)]
pub(crate) struct Streak {
    answers: AtomicU32,
    until: AtomicU64,
    /// The place of the latest one's reason in [`Reason::ALL`].
    reason: AtomicU8,
    under_way: AtomicU32,
}

impl Streak {
    fn length(&self, now: Timestamp) -> u32 {
        if now.0 < self.until.load(Relaxed) { self.answers.load(Relaxed) } else { 0 }
    }

    /// A lost count does no harm, and costs less than an atomic addition.
    fn extend(&self, reason: Reason, now: Timestamp) {
        self.answers.store(self.length(now).saturating_add(1), Relaxed);
        self.until.store((now + LAPSES_AFTER).0, Relaxed);
        self.reason.store(reason as u8, Relaxed);
    }

    fn end(&self) {
        self.answers.store(0, Relaxed);
    }

    fn reason(&self) -> Option<Reason> {
        Reason::ALL.get(usize::from(self.reason.load(Relaxed))).copied()
    }
}

/// The streak of one layer as a whole.
#[derive(Default)]
pub(crate) struct RouteStreak {
    streak: Streak,
    has_shared: AtomicBool,
}

impl RouteStreak {
    /// It writes only a change, so that threads do not take turns at it.
    pub(crate) fn note_shared(&self) {
        if !self.has_shared.load(Relaxed) {
            self.has_shared.store(true, Relaxed);
        }
    }

    fn unless_shared(&self) -> Option<&Streak> {
        (!self.has_shared.load(Relaxed)).then_some(&self.streak)
    }
}

/// What an answer from the origin says of the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sign {
    Shareable,
    Unshareable(Reason),
    /// It may speak of one caller or one variant.
    Unclear,
    /// The store may have a stale entry to cover for the next failure.
    Failure,
}

/// Names a page as one layer's callers with or without credentials see it. A collision only costs a call.
#[derive(Clone, Copy)]
pub(crate) struct PageId(u64);

pub(crate) struct Streaks {
    hasher: foldhash::fast::RandomState,
    pages: Cache<u64, Arc<Streak>, quick_cache::UnitWeighter, foldhash::fast::RandomState>,
    /// Until then, no request has to look.
    has_any: AtomicBool,
}

/// The right to go to the origin without a read.
pub(crate) struct Shortcut {
    page: Arc<Streak>,
    /// Why the last answer was unshareable.
    pub(crate) reason: Reason,
}

impl Streaks {
    pub(crate) fn new() -> Self {
        let pages = Cache::with(
            MOST_PAGES,
            MOST_PAGES as u64,
            Default::default(),
            Default::default(),
            Default::default(),
        );
        Self { hasher: Default::default(), pages, has_any: false.into() }
    }

    pub(crate) fn id_of(&self, policy: u64, key: &Key, credentials: bool) -> PageId {
        PageId(self.hasher.hash_one((policy, key.bytes(), credentials)))
    }

    pub(crate) fn shortcut(
        &self,
        route: &RouteStreak,
        page: impl FnOnce() -> PageId,
        now: Timestamp,
    ) -> Option<Shortcut> {
        self.has_any.load(Relaxed).then_some(())?;
        let route = route.unless_shared().filter(|route| route.length(now) >= ANSWERS_FOR_ROUTE);
        let page = if route.is_some() { self.open(page()) } else { self.pages.get(&page().0)? };
        let earned = page.length(now) / ANSWERS_FOR_CALLER;
        let reason = if earned > 0 { page.reason() } else { route?.reason() }?;
        let is_within = page.under_way.fetch_add(1, Relaxed) < earned.max(1);
        let shortcut = Shortcut { page, reason };
        is_within.then_some(shortcut)
    }

    /// For an answer that came the usual way.
    pub(crate) fn learn(
        &self,
        route: &RouteStreak,
        page: impl FnOnce() -> PageId,
        sign: Sign,
        now: impl FnOnce() -> Timestamp,
    ) {
        let page = match sign {
            Sign::Unshareable(_) => Some(self.open(page())),
            _ => self.has_any.load(Relaxed).then(|| self.pages.get(&page().0)).flatten(),
        };
        learn(route, page.as_deref(), sign, now);
    }

    fn open(&self, page: PageId) -> Arc<Streak> {
        let new = || {
            self.has_any.store(true, Relaxed);
            Ok::<_, std::convert::Infallible>(Arc::default())
        };
        let Ok(streak) = self.pages.get_or_insert_with(&page.0, new);
        streak
    }
}

impl Shortcut {
    pub(crate) fn end(self, route: &RouteStreak, sign: Sign, now: Timestamp) {
        learn(route, Some(&self.page), sign, || now);
    }
}

impl Drop for Shortcut {
    fn drop(&mut self) {
        self.page.under_way.fetch_sub(1, Relaxed);
    }
}

fn learn(route: &RouteStreak, page: Option<&Streak>, sign: Sign, now: impl FnOnce() -> Timestamp) {
    let unshared = route.unless_shared();
    if let Sign::Unshareable(reason) = sign {
        let now = now();
        return page.into_iter().chain(unshared).for_each(|streak| streak.extend(reason, now));
    }
    if let Some(page) = page {
        page.end();
    }
    match (sign, unshared) {
        (Sign::Shareable, _) => route.note_shared(),
        (Sign::Failure, Some(streak)) => streak.end(),
        _ => {}
    }
}
