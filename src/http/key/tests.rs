//! Different requests never share a key, and the options merge only what they name.

use std::collections::HashSet;

use http::{HeaderName, Request};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::http::arrival;
use crate::http::policy::Policy;
use crate::http::rules::credentials::Credential;

fn parts(uri: &str, headers: &[(&str, &str)]) -> Parts {
    let request =
        headers.iter().fold(Request::get(uri), |request, (name, value)| request.header(*name, *value));
    request.body(()).unwrap().into_parts().0
}

fn key_for(request: &Parts, rules: &KeyRules) -> Key {
    let mut key = of_url(request, rules);
    partition(&mut key, request, rules);
    key.end_base();
    key
}

fn key(rules: &KeyRules, uri: &str, headers: &[(&str, &str)]) -> Vec<u8> {
    key_for(&parts(uri, headers), rules).bytes().to_vec()
}

#[test]
fn http1_and_http2_spell_one_key() {
    let rules = KeyRules::default();
    let http1 = key(&rules, "/a?x", &[("host", "shop.test")]);
    assert_eq!(key(&rules, "http://shop.test/a?x", &[]), http1);
    assert_eq!(key(&rules, "http://shop.test/a?x", &[("host", "shop.test")]), http1);
    assert_ne!(key(&rules, "http://shop.test/a?x", &[("host", "other.test")]), http1);
    assert_ne!(key(&rules, "https://shop.test/a?x", &[]), http1);
}

#[test]
fn a_dropped_parameter_leaves_no_trace() {
    let rules = KeyRules { query: QueryFilter::Except(vec!["utm_*".into()]), ..KeyRules::default() };
    assert_eq!(key(&rules, "/a?utm_source=x", &[]), key(&rules, "/a", &[]));
    assert_ne!(key(&rules, "/a?utm_source=x&page=2", &[]), key(&rules, "/a", &[]));
}

/// The digest names the entry in Redis, so a change here would orphan what earlier releases stored.
#[test]
fn the_bytes_of_version_1_stay() {
    let rules = KeyRules { partitions: vec![Partition::new(true, |_| Some("u"))], ..KeyRules::default() };
    let request =
        parts("/a?x=1&y", &[("host", "h"), ("x-forwarded-proto", "https"), ("x-forwarded-host", "f")]);
    let expected: &[u8] =
        b"\x01\0\0\0\x04http\x02\0\0\0\x05https\x03\0\0\0\x01h\x04\0\0\0\x01f\x05\0\0\0\x02/a\
        \x06\0\0\0\x03x=1\x06\0\0\0\x01y\x07\0\0\0\x02\x01u";
    assert_eq!(key_for(&request, &rules).bytes(), expected);
}

#[test]
fn the_key_of_a_rehearsal_has_one_more_field() {
    let mut policy = Policy::default();
    policy.key.is_rehearsal = true;
    let (key, ..) = arrival::identify(&policy, &parts("/a", &[("host", "h")]), Credential::None, |_, _| ());
    let real = self::key(&KeyRules::default(), "/a", &[("host", "h")]);
    assert_eq!(key.base(), [&real[..], b"\x1b\0\0\0\0"].concat());
}

/// Path, query, then host, forwarded scheme, forwarded host, tenant and a header that is varied on.
type Shape = (String, Option<String>, [Option<String>; 5]);

/// A tiny alphabet makes near misses common, such as a letter moving from one field to the next.
fn any_shape() -> impl Strategy<Value = Shape> {
    let field = || prop::option::of("a{0,2}");
    ("/[a/]{0,1}", prop::option::of("[a&]{0,2}"), [field(), field(), field(), field(), field()])
}

fn key_of((path, query, fields): &Shape) -> Vec<u8> {
    let names = ["host", "x-forwarded-proto", "x-forwarded-host", "x-tenant", "x-tier"];
    let headers: Vec<_> =
        names.iter().zip(fields).filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect();
    let request = parts(&query.iter().fold(path.clone(), |path, query| format!("{path}?{query}")), &headers);
    let tenant = Partition::new(false, |request| request.headers.get("x-tenant").cloned());
    let mut key = key_for(&request, &KeyRules { partitions: vec![tenant], ..KeyRules::default() });
    vary_by(&mut key, &[HeaderName::from_static("x-tier")].into(), &request);
    key.bytes().to_vec()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn different_requests_never_share_a_key(shapes in prop::collection::vec(any_shape(), 1000)) {
        let keys: HashSet<_> = shapes.iter().map(key_of).collect();
        prop_assert_eq!(keys.len(), HashSet::<Shape>::from_iter(shapes).len());
    }
}

#[test]
fn the_host_and_scheme_in_forwarded_count_and_the_client_does_not() {
    let with = |rules: &KeyRules, line| key(rules, "/", &[("forwarded", line)]);
    let rules = KeyRules::default();
    assert_eq!(with(&rules, "for=192.0.2.1;by=lb, for=\"[2001:db8::1]:80\""), key(&rules, "/", &[]));
    assert_eq!(with(&rules, "for=a;host=h;proto=https"), with(&rules, "For=b; HOST=\"h\"; Proto=https"));

    let lines =
        ["for=a", "host=a", "host=b", "proto=a", "for=a, host=a", "host=a, for=a", "for=\"a;host=a\""];
    assert_eq!(HashSet::from(lines.map(|line| with(&rules, line))).len(), lines.len());
    assert_ne!(
        with(&rules, "\"a;host=b\""),
        key(&rules, "/", &[]),
        "a quote before the first = hides a host"
    );

    let rules = KeyRules { ignore_host: true, ..rules };
    assert_eq!(with(&rules, "host=a"), key(&rules, "/", &[]));
    assert_ne!(with(&rules, "host=a;proto=https"), key(&rules, "/", &[]));
}

#[test]
fn partition_headers_write_each_value_and_the_end_of_each_header() {
    let names = ["x-a", "x-b", "x-c"].map(HeaderName::from_static).to_vec();
    let rules = KeyRules { partitions: vec![Partition::of_headers(names)], ..KeyRules::default() };
    let key = key(&rules, "/", &[("x-a", "1"), ("x-a", "2"), ("x-c", "3")]);
    assert!(key.ends_with(b"\x07\0\0\0\x0a\x001\n2\n\0\x003\n\0"), "{key:?}");
}

#[test]
fn a_forwarding_header_is_in_the_key_unless_the_url_implies_it() {
    let with = |host, proto, more: &[(&str, &str)]| {
        let usual = [("host", "app:3000"), ("x-forwarded-host", host), ("x-forwarded-proto", proto)];
        key(&KeyRules::default(), "/", &[&usual, more].concat())
    };
    for (host, proto, name, value, is_implied) in [
        ("shop.test", "https", "x-forwarded-port", "443", true),
        ("shop.test", "http", "x-forwarded-port", "80", true),
        ("shop.test:8443", "https", "x-forwarded-port", "8443", true),
        ("[::1]", "https", "x-forwarded-port", "443", true),
        ("shop.test", "https", "x-forwarded-scheme", "https", true),
        ("shop.test", "https", "x-forwarded-ssl", "on", true),
        ("shop.test", "https", "x-forwarded-server", "proxy-7", true),
        ("shop.test", "https", "x-forwarded-for", "192.0.2.1", true),
        ("shop.test", "https", "x-forwarded-port", "80", false),
        ("shop.test:8443", "https", "x-forwarded-port", "443", false),
        ("shop.test", "https", "x-forwarded-scheme", "http", false),
        ("shop.test", "https", "x-forwarded-ssl", "off", false),
        ("shop.test", "https", "x-forwarded-prefix", "/shop", false),
        ("shop.test", "https", "x_forwarded_host", "other.test", false),
        ("shop.test", "https", "x-forwarded-user", "", false),
    ] {
        let is_same = with(host, proto, &[(name, value)]) == with(host, proto, &[]);
        assert_eq!(is_same, is_implied, "{name}: {value} for {proto}://{host}");
    }

    let [user, prefix] = [("x-forwarded-user", "a"), ("x-forwarded-prefix", "a")];
    assert_eq!(with("h", "http", &[user, prefix]), with("h", "http", &[prefix, user]));
    assert_ne!(with("h", "http", &[user]), with("h", "http", &[prefix]));
    let rules = KeyRules::default();
    assert_ne!(key(&rules, "/", &[("x-forwarded-server", "other.test")]), key(&rules, "/", &[]));
}
