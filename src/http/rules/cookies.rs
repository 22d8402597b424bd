//! The cookies of a request (RFC 6265 4.2), as lenient servers read them.

use http::header::{COOKIE, HeaderMap};

use super::{pattern, syntax};

/// Cookies that scripts set for analytics and advertising, and that servers do not read.
#[rustfmt::skip]
const ANALYTICS: [&str; 33] = [
    "_ga", "_gid", "_gat", "__utma", "__utmb", "__utmc", "__utmt", "__utmv", "__utmz", "__gads", "__gpi", "__eoi",
    "_fbp", "_fbc", "_clck", "_clsk", "_uetsid", "_uetvid", "_ttp", "_tt_enable_cookie", "_pin_unauth", "_rdt_uuid",
    "_scid", "__hstc", "__hssc", "__hssrc", "hubspotutk", "_mkto_trk", "__qca", "_dd_s",
    // Cloudflare's own, which it passes on.
    "__cf_bm", "_cfuvid", "cf_clearance",
];

#[rustfmt::skip]
const ANALYTICS_STARTS: [&str; 12] = [
    "_ga_", "_gat_", "_gac_", "_gcl_", "_dc_gtm_", "_hj", "_pk_", "_ym_", "Hm_lvt_", "Hm_lpvt_", "AMP_", "_vwo_",
];

/// Whether a pair is a well-known analytics cookie, in which not even a lenient server could find another.
pub(crate) fn is_analytics(pair: &[u8]) -> bool {
    let name = name(pair);
    let is_known = ANALYTICS.iter().any(|known| known.as_bytes() == name)
        || ANALYTICS_STARTS.iter().any(|start| name.starts_with(start.as_bytes()));
    let may_hide_another = || {
        let mut rest = pair.split(|byte| !byte.is_ascii_graphic() || b",\"".contains(byte)).skip(1);
        rest.any(|piece| piece.contains(&b'='))
    };
    is_known && pair.contains(&b'=') && !may_hide_another()
}

/// Each `name=value`, over all lines.
pub(crate) fn pairs(request: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    request.get_all(COOKIE).into_iter().flat_map(|line| pairs_in(line.as_bytes()))
}

pub(crate) fn pairs_in(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| *byte == b';').map(<[u8]>::trim_ascii).filter(|pair| !pair.is_empty())
}

pub(crate) fn name(pair: &[u8]) -> &[u8] {
    syntax::cut(pair, b'=').0.trim_ascii()
}

/// The name, unless it may be a value: a token with no name has no `=`, or only those of its padding.
pub(crate) fn safe_name(pair: &[u8]) -> Option<&[u8]> {
    let (name, value) = syntax::cut(pair, b'=');
    let has_value = value?.iter().any(|byte| *byte != b'=');
    Some(name.trim_ascii()).filter(|name| has_value && !name.iter().any(|byte| b" \t\"".contains(byte)))
}

/// The further names that a server which also splits at commas finds in a pair.
pub(super) fn inner_names(pair: &[u8]) -> impl Iterator<Item = &[u8]> {
    let own = safe_name(pair);
    pair.split(|byte| *byte == b',').filter_map(safe_name).filter(move |name| Some(*name) != own)
}

/// Whether any server could find one of these cookies in the text.
///
/// Lenient parsers also split at commas and spaces, and trim Unicode spaces from a name. To see a cookie that is
/// not there costs a fill; to miss one gives a page to the wrong visitor.
pub(crate) fn may_hold(patterns: &[String], text: &[u8]) -> bool {
    text.split(|byte| b";, \t\"".contains(byte)).any(|cookie| may_be_one_of(patterns, name(cookie)))
}

pub(crate) fn may_be_one_of(patterns: &[String], name: &[u8]) -> bool {
    !patterns.is_empty() && (!name.is_ascii() || pattern::may_be_listed(patterns, name))
}

/// The pairs that may hold one of these cookies, sorted by name. Repeats of a name keep their order.
pub(crate) fn chosen<'a>(patterns: &[String], request: &'a HeaderMap) -> Vec<&'a [u8]> {
    let mut chosen: Vec<_> = pairs(request).filter(|pair| may_hold(patterns, pair)).collect();
    chosen.sort_by_key(|pair| name(pair));
    chosen
}
