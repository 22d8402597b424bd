//! The cookies of a request (RFC 6265 4.2), as lenient servers read them.

use http::header::{COOKIE, HeaderMap};

use super::{pattern, syntax};

/// Cookies that apps do not read: those of scripts for analytics and advertising, and those of proxies.
#[rustfmt::skip]
const ANALYTICS: &[&str] = &[
    "_ga", "_gid", "_gat", "__utma", "__utmb", "__utmc", "__utmt", "__utmv", "__utmz", "__gads", "__gpi", "__eoi",
    "_fbp", "_fbc", "_clck", "_clsk", "_uetsid", "_uetvid", "_ttp", "_tt_enable_cookie", "_pin_unauth", "_rdt_uuid",
    "_scid", "__hstc", "__hssc", "__hssrc", "hubspotutk", "_mkto_trk", "__qca", "_dd_s",
    "FPID", "FPLC", "FPAU", "_scid_r", "ttcsid", "tk_ai", "tk_qs", "s_cc", "s_sq", "ai_user", "ai_session",
    "__stripe_mid", "__stripe_sid", "sbjs_session",
    // CDNs and load balancers set these for themselves, and pass them on.
    "__cf_bm", "_cfuvid", "cf_clearance", "__cflb", "_abck", "ak_bmsc", "bm_sv", "bm_sz",
    "AWSALB", "AWSALBCORS", "AWSALBTG", "AWSALBTGCORS", "AWSELB", "AWSELBCORS", "GCLB",
    "ARRAffinity", "ARRAffinitySameSite", "ApplicationGatewayAffinity", "ApplicationGatewayAffinityCORS",
];

#[rustfmt::skip]
const ANALYTICS_STARTS: &[&str] = &[
    "_ga_", "_gat_", "_gac_", "_gcl_", "_dc_gtm_", "_hj", "_pk_", "_ym_", "Hm_lvt_", "Hm_lpvt_", "AMP_", "_vwo_",
    "_sp_id.", "_sp_ses.", "AMCV_", "AMCVS_", "ttcsid_", "sbjs_", "incap_ses_", "visid_incap_",
];

/// Rails and Phoenix name an app's session `_NAME_session` and `_NAME_key`, and a name may start like one of those.
const OF_APPS: &[&str] = &["_session", "_key", "_token", "_remember_me"];

/// Whether a pair is a well-known analytics cookie, in which not even a lenient server could find another.
pub(crate) fn is_analytics(pair: &[u8]) -> bool {
    let name = name(pair);
    let is_of_family = || {
        ANALYTICS_STARTS.iter().any(|start| name.starts_with(start.as_bytes()))
            && !OF_APPS.iter().any(|end| name.ends_with(end.as_bytes()))
    };
    let is_known = ANALYTICS.iter().any(|known| known.as_bytes() == name) || is_of_family();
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
