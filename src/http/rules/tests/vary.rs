use http::HeaderName;

use super::headers;
use crate::http::rules::vary::write_value;

/// The bytes for a request with these lines of one field.
pub(super) fn value(name: &'static str, lines: &[&str]) -> Vec<u8> {
    let request = headers(&lines.iter().map(|line| format!("{name}: {line}\n")).collect::<String>());
    let mut out = Vec::new();
    write_value(&HeaderName::from_static(name), &request, &mut out);
    out
}

#[test]
fn spellings_of_one_value_agree() {
    for (name, one, other) in [
        ("x-any", "1,2", &[" 1 ,\t2 "][..]),
        ("x-any", "1, 2", &["1", "2"]),
        ("cookie", "a=1; b=2", &["a=1", "b=2"]),
        ("accept-encoding", "gzip, deflate, br", &["br,GZIP", "deflate;q=1.0,, gzip"]),
        ("accept-language", "en-GB,de;q=0.5", &["DE ; Q=0.500, en-gb;q=1"]),
    ] {
        assert_eq!(value(name, &[one]), value(name, other), "{name}: {one}");
    }
}

#[test]
fn different_values_differ() {
    for (name, one, other) in [
        ("x-any", "a", "A"),
        ("x-any", "1,2", "2,1"),
        ("x-any", "1,,2", "1,2"),
        ("x-any", "a b", "ab"),
        ("x-any", "\"a, b\"", "\"a,b\""),
        ("cookie", "user=a, b", "user=a,b"),
        ("authorization", "a, b", "a,b"),
        ("accept-encoding", "gzip", "gzip;q=0"),
        ("accept-encoding", "gzip", "gzip, br"),
        ("accept-encoding", "gzip", "gzip;q=2"),
        ("accept-encoding", "gzip;q=0", "gzip;q=0.0001"),
        ("accept-language", "en, de;q=0.5", "de, en;q=0.5"),
        ("accept-language", "en;q=0.5", "en;q=0.05"),
        ("accept-language", "en, de", "de, en"),
    ] {
        assert_ne!(value(name, &[one]), value(name, &[other]), "{name}: {one}");
    }
}

#[test]
fn an_absent_field_is_not_an_empty_one() {
    for name in ["x-any", "cookie", "origin", "accept-encoding"] {
        assert_ne!(value(name, &[]), value(name, &[""]), "{name}");
    }
}
