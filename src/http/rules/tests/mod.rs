//! Tables of headers and what the rules make of them, and seeded properties.

mod fields;
mod identity;
mod invalidation;
mod properties;
mod request;
mod resume;
mod selection;
mod terms;
mod validation;
mod vary;

use http::header::{HeaderMap, HeaderName, HeaderValue};

/// Headers from lines of `name: value`.
fn headers(lines: &str) -> HeaderMap {
    let field = |line: &str| {
        let (name, value) = line.split_once(':').unwrap();
        let value = value.strip_prefix(' ').unwrap_or(value);
        (HeaderName::try_from(name).unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())
    };
    lines.lines().map(field).collect()
}

fn strings(names: &[&str]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}
