//! What an operator could change, for each cause of origin calls.

use tower_stampede::{Checks, CostlyPath, Verdict};

use crate::router::Site;

/// Up to this many fills are what it costs to have a page at all.
const USUAL_FILLS: u64 = 2;

/// A failure from longer ago says little of the app now.
const RECENT_SECONDS: u64 = 60;

/// A cure with these words would leak a personal page, so it comes with what checks have found.
const PROVISO: &str = "the page is the same for all";

pub fn of(path: &CostlyPath, site: &Site, checks: &Checks) -> Option<String> {
    let cure = by_reason(path, site)?;
    if !cure.contains(PROVISO) {
        return Some(cure.into());
    }
    let found = checks.unshared.iter().find(|it| it.path == path.path && it.route == path.route);
    Some(match found.map(|it| (it.verdict, it.checks)) {
        None => format!("{cure} No check has compared its callers; shadow mode does."),
        Some((Verdict::Same, 1)) => format!("{cure} One check found it the same for its callers."),
        Some((Verdict::Same, count)) => format!("{cure} {count} checks found it the same for its callers."),
        Some((Verdict::Personal, _)) => {
            "There is none: checks found that its callers get different pages, so it must not be shared."
                .into()
        }
        Some(_) => format!("{cure} Checks could not tell whether it is, since the page keeps changing."),
    })
}

fn by_reason(path: &CostlyPath, site: &Site) -> Option<&'static str> {
    let has_no_ttl =
        || site.route_named(&path.route, &path.path).is_some_and(|route| route.stores_only_marked);
    let blames = |wanted: fn(&str) -> bool| path.culprits.iter().any(|name| wanted(name));
    Some(match path.reason {
        "uri-miss" | "query" | "partition" | "vary-miss" | "stale" | "purged" | "request"
            if path.reason_calls <= USUAL_FILLS =>
        {
            "None is needed for one or two fills."
        }
        "origin-failed" | "timeout" if path.seconds_ago >= RECENT_SECONDS => {
            "The app failed over a minute ago, and has not been asked for it since."
        }
        "credentials" if blames(|name| name.starts_with("cookie:")) => {
            "Name the cookies that the app needs with keep-cookie or identity-cookie. If the page is the same for all, set ignore-credentials on its route."
        }
        "credentials" => {
            "If the page is the same for all, have the app mark it public, or set ignore-credentials on its route."
        }
        "set-cookie" => {
            "Start sessions only where they are needed. If the page is the same for all, set strip-response-header = [\"Set-Cookie\"] on its route."
        }
        "no-lifetime" if has_no_ttl() => {
            "Without --ttl, only responses that state a lifetime are stored. Have the app send max-age or, if the page is the same for all, set --ttl, or ttl on its route."
        }
        "private" | "no-store" | "no-lifetime" => {
            "The app forbids it. If the page is the same for all, have it send max-age, or set lifetime-header or strip-response-header = [\"Cache-Control\", \"Expires\", \"Pragma\"] with a ttl on its route."
        }
        "vary-miss" if blames(|name| name == "cookie") => {
            "Remove the cookies that the app does not need with keep-cookie or strip-cookie."
        }
        "vary-miss" if path.culprits == ["accept-encoding"] => {
            "Set encodings, as in br,gzip. If it is set, each of them costs one fill, so list fewer."
        }
        "vary-miss" => {
            "A page that states no lifetime varies by every unknown request header. If that one is new on each request, or the page does not depend on it, name it in --ignore-vary."
        }
        "vary" => "Have the app name headers in Vary, and not * or the client's address.",
        "query" => {
            "Its queries differ. Set strip-query-param or only-query-param for those that change nothing, and sort-query."
        }
        "partition" => {
            "Each value of that cookie has its own entry. If the page does not depend on it, set partition-cookie = [] on its route."
        }
        "uri-miss" => {
            "It keeps expiring or being evicted. Raise ttl, or negative-ttl for a 404; or give Redis more memory."
        }
        "stale" => "It expires often. Raise ttl, or the app's max-age.",
        "purged" => "It is purged often. If writes to its path do that, set purge-on-write to url.",
        "request" => "Clients ask for a reload. Turn honor-client-no-cache off.",
        "status" => "Have the app send max-age. For a 301 or 308, set redirect-ttl.",
        "too-large" => "Raise max-body, or set slice.",
        "stream" => "Unless it is a live feed, have the app send Content-Length or max-age.",
        "too-many-tags" => "Have the app send at most 8,192 tags, and pair up the quotes in Cache-Groups.",
        "predicate" => {
            "Its route has bypass, a bypass-cookie chose it, or its path could be read as another route's."
        }
        "personal" => "A check found that its callers get different pages. See Checks.",
        "method" => "There is none: only GET and HEAD are cached.",
        "partial" => "Warm it, since a HEAD with credentials fills nothing.",
        "origin-failed" | "timeout" => {
            "The app failed on its latest call. Set stale-if-error to serve the last good page meanwhile."
        }
        "outrun" => {
            "It is purged or changes its Vary faster than it can be filled. Set purge-on-write to soft."
        }
        _ => return None,
    })
}
