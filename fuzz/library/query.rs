//! Queries as they are rewritten and filtered, and the patterns that name parameters and cookies.

use http::Uri;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::common::name_pattern;
use crate::http::rules::cookies;
use crate::http::rules::query::QueryFilter;
use crate::http::rules::rewrite::Rewrites;
use crate::http::rules::signature;

pub fn check(input: &[u8]) {
    if let Ok(uri) = Uri::try_from(input) {
        rewriting_loses_only_the_named(&uri);
    }
    if let Ok(pattern) = str::from_utf8(input) {
        an_accepted_pattern_matches_its_name(pattern);
    }
}

fn rewriting_loses_only_the_named(uri: &Uri) {
    let rewrites =
        Rewrites { stripped_params: vec!["utm_*".to_owned()], sorts_query: true, ..Rewrites::default() };
    let mut rewritten = uri.clone();
    rewrites.apply_to_uri(&mut rewritten);
    assert_eq!((rewritten.authority(), rewritten.path()), (uri.authority(), uri.path()));

    let mut expected = sorted_pairs(uri);
    expected.retain(|pair| !percent_decode_str(pair).take(4).eq(*b"utm_"));
    if expected.iter().copied().any(signature::is_pair) {
        expected = sorted_pairs(uri);
    }
    assert_eq!(sorted_pairs(&rewritten), expected);

    let mut again = rewritten.clone();
    rewrites.apply_to_uri(&mut again);
    assert_eq!(again, rewritten);

    let only_id = QueryFilter::Only(vec!["id".to_owned()]);
    for pair in sorted_pairs(uri) {
        let has_id = pair.split(';').any(|part| {
            url::form_urlencoded::parse(part.as_bytes())
                .any(|(name, _)| name == "id" || name.starts_with("id["))
        });
        assert!(only_id.keeps(pair) || !has_id, "{pair} is not in the key");
    }
}

fn sorted_pairs(uri: &Uri) -> Vec<&str> {
    let mut pairs: Vec<_> =
        uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()).collect();
    pairs.sort_unstable();
    pairs
}

fn an_accepted_pattern_matches_its_name(pattern: &str) {
    if name_pattern::check(pattern).is_err() {
        return;
    }
    let name = pattern.trim_end_matches('*');
    let patterns = vec![pattern.to_owned()];
    assert!(cookies::may_hold(&patterns, format!("a=1; {name}=2").as_bytes()));
    let pair = format!("{}=1", utf8_percent_encode(name, NON_ALPHANUMERIC));
    assert!(QueryFilter::Only(patterns.clone()).keeps(&pair));
    assert!(!QueryFilter::Except(patterns).keeps(&pair));
}
