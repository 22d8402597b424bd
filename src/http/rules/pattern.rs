//! The names of cookies and query parameters as users list them: exact, or a prefix that ends in `*`.

use percent_encoding::percent_decode;

/// Whether a name, once percent-decoded, is one of `patterns`.
pub(super) fn is_listed(patterns: &[String], name: &[u8]) -> bool {
    patterns.iter().any(|pattern| fits(pattern, percent_decode(name), |byte| byte))
}

/// Whether some common framework could read a name as one of `patterns`.
///
/// ASP.NET ignores case. PHP reads dots and spaces as `_`. PHP, Rails and Express read `a[b]` as part of `a`.
pub(super) fn may_be_listed(patterns: &[String], name: &[u8]) -> bool {
    let fold = |byte: u8| if b". +".contains(&byte) { b'_' } else { byte.to_ascii_lowercase() };
    patterns.iter().any(|pattern| {
        // `SESS.*` may be a prefix with a dot, or a regular expression. The shorter prefix covers both.
        let stem = pattern.strip_suffix(".*");
        stem.is_some_and(|stem| {
            name.get(..stem.len()).is_some_and(|start| start.eq_ignore_ascii_case(stem.as_bytes()))
        }) || fits(pattern, name.iter().copied(), fold)
            || fits(pattern, percent_decode(name), fold)
            || fits(pattern, percent_decode(name).take_while(|byte| *byte != b'['), fold)
    })
}

fn fits(pattern: &str, name: impl Iterator<Item = u8>, fold: impl Fn(u8) -> u8 + Copy) -> bool {
    let pattern = pattern.trim_ascii();
    match pattern.strip_suffix('*') {
        Some(prefix) => name.take(prefix.len()).map(fold).eq(prefix.bytes().map(fold)),
        None => name.map(fold).eq(pattern.bytes().map(fold)),
    }
}
