use http::StatusCode;

use super::headers;
use crate::http::rules::invalidation::{changed_targets, hosts};

fn changed(uri: &str, host: Option<&str>, status: u16, response: &str) -> Vec<String> {
    let (uri, request) = (uri.parse().unwrap(), host.map(|host| format!("host: {host}")).unwrap_or_default());
    changed_targets(
        &uri,
        &hosts(&uri, &headers(&request)),
        StatusCode::from_u16(status).unwrap(),
        &headers(response),
    )
}

#[test]
fn a_location_on_the_public_host_counts_behind_a_proxy() {
    for proxy in ["x-forwarded-host: cdn.test, shop.test", "forwarded: for=a;host=\"shop.test:443\""] {
        let host = format!("app:3000\n{proxy}");
        let response = "location: https://shop.test/b\ncontent-location: https://other.test/c";
        assert_eq!(changed("/a", Some(&host), 201, response), ["/a", "/b"], "{proxy}");
    }
}

#[test]
fn only_a_write_that_succeeds_changes_anything() {
    for (status, count) in [(200, 2), (204, 2), (303, 2), (101, 0), (404, 0), (500, 0)] {
        assert_eq!(changed("/a", None, status, "location: /b").len(), count, "{status}");
    }
}

#[test]
fn locations_count_only_on_the_same_host() {
    for (location, expected) in [
        ("/b?x=1#top", Some("/b?x=1")),
        ("2", Some("/shops/2")),
        ("../b", Some("/b")),
        ("https://SHOP.test/b", Some("/b")),
        ("//shop.test:443/b", Some("/b")),
        ("?page=2", Some("/shops/1?page=2")),
        ("http://shop.test:8080/b", None),
        ("//other.test/b", None),
        ("http://shop.test@other.test/b", None),
        ("ftp://shop.test/b", None),
        ("http://[", None),
    ] {
        let expected = Vec::from_iter(["/shops/1?q"].into_iter().chain(expected));
        for name in ["location", "content-location"] {
            let response = format!("{name}: {location}");
            assert_eq!(changed("/shops/1?q", Some("shop.test"), 200, &response), expected, "{location}");
            assert_eq!(changed("https://shop.test/shops/1?q", None, 200, &response), expected, "{location}");
        }
    }
}

#[test]
fn without_a_valid_host_only_relative_locations_count() {
    for host in [None, Some("not a host")] {
        assert_eq!(
            changed("/a", host, 201, "location: http://shop.test/b\ncontent-location: c"),
            ["/a", "/c"]
        );
    }
}
