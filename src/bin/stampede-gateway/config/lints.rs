//! Settings that are valid, but have no effect or probably not the one that was meant.

use http::HeaderName;
use http::header::{CACHE_CONTROL, CONTENT_ENCODING};
use tower_stampede::internal::strips_cookie;

use super::policy::{Policy, StrategyName};

/// The key to blame, and why.
pub type Lint = (&'static str, &'static str);

pub const UNUSED_WINDOW: Lint = ("stale", "no effect without the strategy stale-while-revalidate");
pub const NOTHING_TO_FORCE: Lint =
    ("force-stale", "no effect without stale-if-error or a strategy that serves stale entries");
pub const NO_ERROR_WINDOW: Lint = (
    "soft-timeout",
    "no effect without stale-if-error, unless the upstream sends that directive; set stale-if-error, to 0 if that is meant",
);
pub const NOTHING_TO_SHADOW: Lint = ("shadow", "no effect with bypass, which keeps requests from the cache");
pub const NOTHING_TO_VERIFY: Lint = ("verify", "no effect with bypass, which leaves no hits to check");

/// Those that no route's other settings could make good.
pub fn of(policy: &Policy) -> impl Iterator<Item = Lint> + use<> {
    let is_stripped = |name: &String| strips_cookie(&policy.strip_cookie, name);
    let mut heeded =
        policy.bypass_cookie.iter().chain(&policy.identity_cookie).chain(&policy.partition_cookie);
    let drops_coding = |names: &[HeaderName]| names.contains(&CONTENT_ENCODING);
    let unreadable = "without Content-Encoding, clients cannot read a compressed body";
    [
        (
            heeded.any(is_stripped),
            ("strip-cookie", "it removes a bypass, identity or partition cookie, which then has no effect"),
        ),
        (
            policy.max_ttl.0.is_some_and(|longest| policy.ttl > Some(longest)),
            ("ttl", "it is over max-ttl, which holds in its place"),
        ),
        (drops_coding(&policy.hide_header), ("hide-header", unreadable)),
        (drops_coding(&policy.strip_response_header), ("strip-response-header", unreadable)),
    ]
    .into_iter()
    .filter_map(|(applies, lint)| applies.then_some(lint))
}

/// Settings that were probably meant for pages that state no lifetime, of which none is stored. `ttl = 0` says that
/// they were not.
pub fn without_ttl(policy: &Policy) -> impl Iterator<Item = Lint> + use<> {
    let marked_only =
        "without a ttl it applies only to responses that state a lifetime; set ttl, to 0 if that is meant";
    let strips_lifetimes =
        policy.strip_response_header.contains(&CACHE_CONTROL) && policy.lifetime_header.is_empty();
    let has_other_ttl =
        policy.negative_ttl.is_some() || !policy.redirect_ttl.is_zero() || policy.max_ttl.0.is_some();
    let lacks_ttl = policy.lacks_ttl();
    [
        (policy.strategy.is_some_and(|name| name != StrategyName::SingleFlight), ("strategy", marked_only)),
        (policy.stale_if_error.is_some(), ("stale-if-error", marked_only)),
        (policy.early_refresh.is_some(), ("early-refresh", marked_only)),
        (policy.ignore_credentials, ("ignore-credentials", marked_only)),
        (policy.jitter > 0.0 && !has_other_ttl, ("jitter", "no effect without a ttl")),
        (
            strips_lifetimes,
            ("strip-response-header", "without Cache-Control a response states no lifetime, so set a ttl"),
        ),
    ]
    .into_iter()
    .filter_map(move |(applies, lint)| (lacks_ttl && applies).then_some(lint))
}

pub fn uses_window(policy: &Policy) -> bool {
    policy.strategy == Some(StrategyName::StaleWhileRevalidate)
}

/// A soft timeout answers only with an entry that may stand in for an error.
pub fn lacks_error_window(policy: &Policy) -> bool {
    !policy.soft_timeout.is_zero() && policy.stale_if_error.is_none()
}

/// For a size with no unit that is too small to be meant as bytes.
pub fn bare_size(key: &str, text: &str) -> Option<String> {
    let least = match key {
        "near-cache" | "memory-store" | "body-memory" => 1 << 16,
        "max-body" => 1 << 10,
        _ => return None,
    };
    let bytes = text.trim().parse::<u64>().ok().filter(|bytes| (1..least).contains(bytes))?;
    Some(format!("{bytes} is taken as bytes; did you mean {bytes}MiB?"))
}
