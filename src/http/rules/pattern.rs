//! The names of cookies and query parameters as users list them: exact, or a prefix that ends in `*`.

use percent_encoding::percent_decode;

/// Signs of a regular expression. Brackets, dots and `$` alone are not: `ids[]`, `.Auth.*` and `$top` are real.
const REGEX_SIGNS: [&str; 15] =
    ["\\", "|", "(", "?", "{", ".+", "]+", "]*", "_.*", "-.*", "[^", "[a-z", "[a-f", "[0-9", "^"];

/// A mistyped name, such as `"a, b"` or `"*_id"`, would match nothing, and what it stands for would be shared.
pub(crate) fn is_well_formed(pattern: &str) -> bool {
    let is_foreign = |character: char| character.is_whitespace() || ";,=&\"*".contains(character);
    !pattern.is_empty()
        && !pattern.strip_suffix('*').unwrap_or(pattern).contains(is_foreign)
        && !is_regular_expression(pattern)
}

fn is_regular_expression(pattern: &str) -> bool {
    let lowercase = pattern.to_ascii_lowercase();
    pattern == ".*"
        || pattern.ends_with(['$', '+'])
        || REGEX_SIGNS.iter().any(|sign| lowercase.contains(sign))
}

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
