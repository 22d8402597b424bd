//! Holds an entry to a layer's present settings, so that a change of settings needs no purge.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::HeaderName;
use http::header::{CONTENT_LENGTH, DATE};
use http::request::Parts;

use super::nesting::Nesting;
use super::policy::{Policy, Route};
use super::rules::provenance::{self, Allowance};
use super::rules::verdict::Basis;
use super::rules::{cookies, unmarked};
use super::{old_entries, targets};
use crate::model::entry::{Entry, Life, MANY_TARGETS, Metadata};
use crate::model::expiry::{self, Reuse};
use crate::model::headers::Fields;
use crate::model::response::StoredResponse;
use crate::model::time::Timestamp;
use crate::purge::targets::tag_target;

/// A lifetime may pass its TTL by this much through rounding.
const ROUNDING: Duration = Duration::from_millis(1);

/// Whether the entry was stored under settings that shared more than these do, or that read it otherwise.
pub(super) fn is_refused(entry: &Entry<StoredResponse>, policy: &Policy, request: &Parts) -> bool {
    let Metadata { provenance, public, .. } = &entry.meta;
    let heeds_credentials = !(*public || policy.ignore_credentials);
    if heeds_credentials
        && request.extensions.get::<Nesting>().is_some_and(|it| it.finds_credentials_in(provenance))
    {
        return true;
    }
    if entry.local.vetted_by.load(Relaxed) == policy.id {
        return false;
    }
    let is_keyed = |allowance| {
        let Allowance::Header(name) = allowance else { return false };
        policy.credentials.counts_only_by_name(name)
            && HeaderName::from_bytes(name).is_ok_and(|name| Nesting::is_keyed(&name, policy, request))
    };
    let was_lax = provenance::allowances(provenance).any(|it| {
        (heeds_credentials && it.is_credential(&policy.credentials) && !is_keyed(it))
            || !is_allowed(it, policy, request)
    });
    let is_sound = !was_lax
        && exceptions_hold(&entry.meta, policy, request)
        && was_read_alike(entry, policy)
        && match provenance::basis(provenance) {
            Some(_) => {
                // Both are mostly empty, and `memcmp` is slow on the made-up address of an empty slice.
                let names = targets::partition_names(request, policy);
                let stored = provenance::partition(provenance);
                (stored.is_empty() && names.is_empty()) || stored == names.as_bytes()
            }
            None => old_entries::is_sound(entry, policy, request),
        };
    if is_sound {
        entry.local.vetted_by.store(policy.id, Relaxed);
    }
    !is_sound
}

/// Credentials apart, whether this policy would have let it pass too.
fn is_allowed(allowance: Allowance<'_>, policy: &Policy, request: &Parts) -> bool {
    let rules = &policy.responses;
    let is = |listed: &HeaderName, name: &[u8]| listed.as_str().as_bytes() == name;
    let is_heeded = |name| {
        [&policy.bypass_cookies, &policy.key.cookies].iter().any(|it| cookies::may_be_one_of(it, name))
    };
    match allowance {
        Allowance::Header(_) | Allowance::UserExtension => true,
        Allowance::Cookie(name) => policy.keeps_cookie(name) && !is_heeded(name),
        Allowance::InnerCookie(name) => !is_heeded(name),
        Allowance::Parameter(name) => !policy.key.query.keeps_name(name),
        Allowance::Stripped(name) => rules.stripped.iter().any(|listed| is(listed, name)),
        Allowance::IgnoredVary(name) => rules.ignored_vary.iter().any(|listed| is(listed, name)),
        Allowance::LifetimeHeader(name) => {
            rules.lifetime_headers.iter().any(|header| is(&header.name(), name))
        }
        Allowance::Lifted(name) => Nesting::lifted(policy, request).covers(name),
        Allowance::ForcedStale => policy.force_stale,
        Allowance::Private => policy.store_private,
    }
}

fn exceptions_hold(meta: &Metadata, policy: &Policy, request: &Parts) -> bool {
    let names = meta.variant.iter().flat_map(|variant| variant.vary.iter());
    names.filter_map(unmarked::excepted).all(|name| Nesting::lifted(policy, request).covers(name))
}

/// Whether these settings find nothing in the stored response to strip, to take a lifetime from, or to purge it by.
fn was_read_alike(Entry { meta, content, .. }: &Entry<StoredResponse>, policy: &Policy) -> bool {
    let rules = &policy.responses;
    // The cache adds these two after it has stripped the response.
    let is_left = |name: &HeaderName| content.headers.has(name) && name != DATE && name != CONTENT_LENGTH;
    let was_unread = |name: HeaderName| {
        let is_this = |it| matches!(it, Allowance::LifetimeHeader(read) if read == name.as_str().as_bytes());
        content.headers.has(&name) && !provenance::allowances(&meta.provenance).any(is_this)
    };
    let is_target = |tag: &[u8]| {
        let (all, target) = (&meta.scope.targets, tag_target(tag));
        if all.len() > MANY_TARGETS {
            all.binary_search_by_key(&target.0, |it| it.0).is_ok()
        } else {
            all.contains(&target)
        }
    };
    let are_all_targets = || {
        let headers = rules.tagging_headers(&content.headers);
        [&headers].into_iter().chain(content.trailers.as_deref()).flat_map(|it| rules.tags(it)).all(is_target)
    };
    !rules.stripped.iter().any(is_left)
        && !rules.lifetime_headers.iter().map(|header| header.name()).any(was_unread)
        && (rules.tag_headers.is_empty() || are_all_targets())
}

/// What a TTL that has been shortened since an entry was stored makes of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Term {
    /// The entry's own times tell.
    Running,
    /// It has expired, and may be served while it is refreshed.
    Overdue,
    Over,
}

#[inline]
pub(super) fn term(route: &Route, meta: &Metadata, now: Timestamp) -> Term {
    let by_ttl = term_by_ttl(route, meta, now);
    match route.policy.max_ttl {
        Some(max_ttl) if now >= meta.life.received_at + max_ttl => {
            by_ttl.max(term_past_max_ttl(route, &meta.life, now))
        }
        _ => by_ttl,
    }
}

/// An entry is capped as it is filled or read from the store, but the near cache may have it from another layer.
fn term_past_max_ttl(Route { node, policy, .. }: &Route, life: &Life, now: Timestamp) -> Term {
    let is_served_stale = |life: &Life| {
        expiry::reuse_when_stale(life, &policy.fill.lifetimes, life.fresh_until, now)
            == Reuse::WhileRefreshing
    };
    let is_fresh = now < life.fresh_until;
    match is_served_stale(&policy.capped(*life)) {
        true if is_fresh && node.near.is_on() => Term::Overdue,
        false if is_served_stale(life) => Term::Over,
        _ if is_fresh => Term::Over,
        _ => Term::Running,
    }
}

#[inline]
fn term_by_ttl(Route { node, policy, .. }: &Route, meta: &Metadata, now: Timestamp) -> Term {
    let (life, lifetimes) = (&meta.life, &policy.fill.lifetimes);
    let longest = match provenance::basis(&meta.provenance) {
        Some(Basis::Ttl) => lifetimes.ttl,
        Some(Basis::NegativeTtl) => lifetimes.negative_ttl,
        Some(Basis::RedirectTtl) => policy.redirect_ttl,
        Some(Basis::Guess) => policy.heuristic_ttl,
        Some(Basis::Stated | Basis::Waiters) | None => return Term::Running,
    };
    let due = life.received_at + longest;
    let is_served_stale =
        |since| expiry::reuse_when_stale(life, lifetimes, since, now) == Reuse::WhileRefreshing;
    if longest.is_zero() {
        Term::Over
    } else if now < due || life.fresh_until <= due + ROUNDING {
        Term::Running
    } else if is_served_stale(due) && node.near.is_on() {
        // Only a hit in the near cache can ask for the refresh of an entry whose own times call it fresh.
        Term::Overdue
    } else if now < life.fresh_until || (is_served_stale(life.fresh_until) && !is_served_stale(due)) {
        Term::Over
    } else {
        Term::Running
    }
}
