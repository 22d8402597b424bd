//! How users name a cookie or a query parameter in a setting: exactly, or by a prefix that ends in `*`.

/// Signs of a regular expression. Brackets, dots and `$` alone are not: `ids[]`, `.Auth.*` and `$top` are real.
const REGEX_SIGNS: [&str; 15] =
    ["\\", "|", "(", "?", "{", ".+", "]+", "]*", "_.*", "-.*", "[^", "[a-z", "[a-f", "[0-9", "^"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    Empty,
    /// Such as `a, b` or `*_id`.
    NotOneName,
    RegularExpression,
}

/// A mistyped name would match nothing, and what it stands for would be shared.
pub fn check(pattern: &str) -> Result<(), Mistake> {
    let is_foreign = |character: char| character.is_whitespace() || ";,=&\"*".contains(character);
    if pattern.is_empty() {
        Err(Mistake::Empty)
    } else if pattern.strip_suffix('*').unwrap_or(pattern).contains(is_foreign) {
        Err(Mistake::NotOneName)
    } else if is_regular_expression(pattern) {
        Err(Mistake::RegularExpression)
    } else {
        Ok(())
    }
}

fn is_regular_expression(pattern: &str) -> bool {
    let lowercase = pattern.to_ascii_lowercase();
    pattern == ".*"
        || pattern.ends_with(['$', '+'])
        || REGEX_SIGNS.iter().any(|sign| lowercase.contains(sign))
}

/// The name of a content coding, such as `gzip`, in lower case.
pub fn coding(name: &str) -> Option<String> {
    let is_token = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_token.then(|| name.to_ascii_lowercase())
}
