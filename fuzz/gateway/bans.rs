//! The purge patterns that applications send to Varnish.

use http::{HeaderMap, HeaderName, HeaderValue, Method};

use super::ban_parser::{self, Ban};
use crate::input::{self, mentions};

/// The first line is the target, or a list of tags. The rest are headers.
pub fn check(input: &[u8]) {
    let first_line = input.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let Ok(first_line) = str::from_utf8(first_line) else { return };
    let headers = input::headers(input);
    let tag_headers = [HeaderName::from_static("x-shop-tags")];
    for method in ["PURGE", "BAN"] {
        let read =
            ban_parser::read(&method.parse().unwrap(), &format!("/{first_line}"), &headers, &tag_headers);
        let Ok(read) = read else { continue };
        assert!(!read.is_empty(), "a success that purges nothing");
        for ban in read {
            match ban {
                Ban::Url => assert_eq!(method, "PURGE"),
                Ban::All => assert!(mentions(input, ".*") || (method == "BAN" && first_line.is_empty())),
                Ban::Host => assert!(mentions(input, "*")),
                Ban::Prefix(prefix) => assert!(prefix.starts_with('/') && prefix.ends_with('/')),
                Ban::Tag { name, soft } => {
                    assert!(!name.is_empty() && (!soft || mentions(input, "softpurge")))
                }
            }
        }
    }
    quoted_tags_are_read_back(&first_line.split(' ').filter(|tag| !tag.is_empty()).collect::<Vec<_>>());
}

fn quoted_tags_are_read_back(tags: &[&str]) {
    if tags.is_empty() {
        return;
    }
    let quoted: Vec<_> = tags.iter().map(|tag| preg_quote(tag)).collect();
    let expected: Vec<_> = tags.iter().map(|tag| Ban::Tag { name: (*tag).into(), soft: false }).collect();
    for (name, pattern) in [
        ("x-magento-tags-pattern", format!("((^|,){}(,|$))", quoted.join("(,|$))|((^|,)"))),
        ("x-cache-tags", format!("(^|,)({})(,|$)", quoted.join("|"))),
        ("apiplatform-ban-regex", format!(r"({})($|\,)", quoted.join("|"))),
    ] {
        let Ok(pattern) = HeaderValue::from_bytes(pattern.as_bytes()) else { return };
        let headers = HeaderMap::from_iter([(HeaderName::from_static(name), pattern)]);
        assert_eq!(
            ban_parser::read(&Method::from_bytes(b"BAN").unwrap(), "/", &headers, &[]).as_ref(),
            Ok(&expected)
        );
    }
}

/// As in PHP.
fn preg_quote(text: &str) -> String {
    let escape = |character| r".\+*?[^]$(){}=!<>|:-#".contains(character).then_some('\\');
    text.chars().flat_map(|character| escape(character).into_iter().chain([character])).collect()
}
