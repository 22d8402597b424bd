//! The names in `Cache-Groups` and `Cache-Group-Invalidation` (RFC 9875), as tags.
//!
//! Both are lists of strings (RFC 9651). A strict parser would drop a whole field for one slip, and a dropped name
//! would dodge its purge. So this one also takes names without quotes, UTF-8, and spaces in place of commas.

use http::header::{HeaderMap, HeaderName};

pub(crate) static CACHE_GROUPS: HeaderName = HeaderName::from_static("cache-groups");
static INVALIDATION: HeaderName = HeaderName::from_static("cache-group-invalidation");

/// Parentheses enclose an inner list, whose members count like any others.
const SEPARATORS: &[u8] = b", \t()";

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Groups {
    pub tags: Vec<Vec<u8>>,
    /// Its quotes do not pair up, so `tags` has only guesses at what one of its lines meant.
    pub is_malformed: bool,
}

/// The groups that a response belongs to.
pub(crate) fn joined(response: &HeaderMap) -> Groups {
    read(response, &CACHE_GROUPS)
}

/// The groups that a write has changed.
pub(crate) fn invalidated(response: &HeaderMap) -> Groups {
    read(response, &INVALIDATION)
}

/// A tag has no space or comma, so a group's are percent-encoded.
pub(crate) fn as_tag(name: &[u8]) -> Vec<u8> {
    let mut tag = Vec::with_capacity(name.len());
    for byte in name.trim_ascii() {
        match byte {
            b' ' => tag.extend(b"%20"),
            b',' => tag.extend(b"%2C"),
            _ => tag.push(*byte),
        }
    }
    tag
}

fn read(response: &HeaderMap, field: &HeaderName) -> Groups {
    let mut groups = Groups::default();
    for line in response.get_all(field) {
        let names = parse(line.as_bytes());
        groups.is_malformed |= names.is_none();
        let names = names.unwrap_or_else(|| guess(line.as_bytes()));
        groups.tags.extend(names.iter().map(|name| as_tag(name)).filter(|tag| !tag.is_empty()));
    }
    groups
}

fn parse(mut rest: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut names = Vec::new();
    while let Some((first, after)) = rest.split_first() {
        if SEPARATORS.contains(first) {
            rest = after;
        } else if *first == b';' {
            rest = after_parameter(after.trim_ascii_start())?;
        } else {
            let (name, after) = if *first == b'"' { string(after)? } else { bare_name(rest)? };
            names.push(name);
            rest = after;
        }
    }
    Some(names)
}

/// `text` follows the opening quote. Returns the string, and what follows it.
fn string(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut name = Vec::new();
    let mut bytes = text.iter();
    loop {
        match bytes.next()? {
            b'"' => break,
            b'\\' => name.push(*bytes.next()?),
            byte => name.push(*byte),
        }
    }
    let rest = bytes.as_slice();
    rest.first().is_none_or(ends_word).then_some((name, rest))
}

fn bare_name(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let (word, rest) = word(text);
    let name = word.strip_prefix(b"'").and_then(|word| word.strip_suffix(b"'")).unwrap_or(word);
    let has_stray_quote = name.contains(&b'"') || name.starts_with(b"'");
    (!has_stray_quote).then(|| (name.to_vec(), rest))
}

/// No parameter has a meaning (RFC 9875 2). A string in the place of one is the next name.
fn after_parameter(text: &[u8]) -> Option<&[u8]> {
    let (parameter, rest) = word(text);
    match parameter.iter().position(|byte| *byte == b'"') {
        None => Some(rest),
        Some(0) => Some(text),
        Some(quote) => string(text.get(quote + 1..)?).map(|(_, rest)| rest),
    }
}

fn word(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(ends_word).unwrap_or(text.len()))
}

fn ends_word(byte: &u8) -> bool {
    *byte == b';' || SEPARATORS.contains(byte)
}

/// Each piece between quotes and commas, and each word of a piece that has several.
fn guess(line: &[u8]) -> Vec<Vec<u8>> {
    let pieces = line.split(|byte| b"\"',;".contains(byte)).map(<[u8]>::trim_ascii);
    let mut names = Vec::new();
    for piece in pieces {
        names.push(piece.to_vec());
        names.extend(piece.split(ends_word).filter(|word| *word != piece).map(<[u8]>::to_vec));
    }
    names
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    fn groups(lines: &str) -> (String, bool) {
        let line = |line: &str| (CACHE_GROUPS.clone(), HeaderValue::from_bytes(line.as_bytes()).unwrap());
        let groups = joined(&lines.lines().map(line).collect());
        (String::from_utf8(groups.tags.join(&b'|')).unwrap(), groups.is_malformed)
    }

    #[test]
    fn names_are_read_however_they_are_typed() {
        for lines in [
            r#""a", "B:1""#,
            "\"a\"\n\"B:1\"",
            "a,B:1",
            "a B:1",
            "'a', 'B:1'",
            r#" "a" "B:1",, "", "#,
            r#""a"; "B:1""#,
            r#"("a" "B:1");x"#,
            r#""a";revalidate; note="x, y", B:1;n=1"#,
        ] {
            assert_eq!(groups(lines), ("a|B:1".into(), false), "{lines}");
        }
    }

    #[test]
    fn a_string_is_one_name_whatever_it_holds() {
        let tags = r#"new%20york|a%2Cb|q"\|(x);y|café|12"#;
        assert_eq!(groups(r#""new york", "a,b", "q\"\\", "(x);y", "café", 12"#), (tags.into(), false));
    }

    #[test]
    fn quotes_that_do_not_pair_up_leave_guesses() {
        for (lines, tags) in [
            (r#""a, "b""#, "a|b"),
            (r#"a", b"#, "a|b"),
            ("\"a\"\n\"new york", "a|new%20york|new|york"),
            ("'new york'", "new%20york|new|york"),
            (r#""a";x="b"#, "a|x=|b"),
        ] {
            assert_eq!(groups(lines), (tags.into(), true), "{lines}");
        }
    }
}
