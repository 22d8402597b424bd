//! `Cache-Control`, `CDN-Cache-Control`, `Surrogate-Control`, `X-Accel-Expires`, `Vary`, `Age` and dates.

use std::time::{Duration, SystemTime};

use http::header::{CACHE_CONTROL, Entry};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::input::{self, mentions};
use crate::LifetimeHeader::{SurrogateControl, XAccelExpires};
use crate::Reason;
use crate::http::rules::credentials::Credentials;
use crate::http::rules::request;
use crate::http::rules::response::ResponseRules;
use crate::http::rules::terms::{self, Audience, Terms};

const LONGEST: Duration = Duration::from_secs(1 << 31);

pub fn check(input: &[u8]) {
    let headers = input::headers(input);
    let with_surrogates =
        ResponseRules { lifetime_headers: vec![SurrogateControl, XAccelExpires], ..ResponseRules::default() };
    for rules in [&ResponseRules::default(), &with_surrogates] {
        let terms = read(&headers, rules);
        assert_eq!(read(&in_upper_case(&headers), rules), terms, "letter case matters");
        let Ok(terms) = terms else { continue };
        let times = [terms.lifetime, Some(terms.age), terms.stale_while_revalidate, terms.stale_if_error];
        assert!(times.into_iter().flatten().all(|time| time <= LONGEST), "{terms:?}");
        assert!(!terms.public || mentions(input, "public") || mentions(input, "s-maxage"));
        assert!(terms.vary.is_sorted_by(|one, next| one.as_str() < next.as_str()));
    }
    nothing_hides_a_later_directive(headers);
}

fn read(headers: &HeaderMap, rules: &ResponseRules) -> Result<Terms, Reason> {
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    terms::read_as(Audience::Everyone, rules, StatusCode::OK, headers, now, now)
}

/// `CDN-Cache-Control` is left alone, since it is valid only in lower case.
fn in_upper_case(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    for (name, value) in &mut headers {
        if matches!(name.as_str(), "cache-control" | "surrogate-control" | "pragma" | "vary" | "expires") {
            *value = HeaderValue::from_bytes(&value.as_bytes().to_ascii_uppercase()).unwrap();
        }
    }
    headers
}

fn nothing_hides_a_later_directive(mut headers: HeaderMap) {
    // A valid one replaces `Cache-Control`.
    headers.remove("cdn-cache-control");
    let Entry::Occupied(mut lines) = headers.entry(CACHE_CONTROL) else { return };
    let line = lines.get_mut();
    *line = HeaderValue::from_bytes(&[line.as_bytes(), b", private, no-cache"].concat()).unwrap();

    assert!(matches!(read(&headers, &ResponseRules::default()), Err(Reason::Private | Reason::Stream)));
    assert!(request::traits(&headers, &Credentials::default()).reload);
}
