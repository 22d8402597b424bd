//! Turns a fuzzer's bytes into what a parser takes.

use http::{HeaderMap, HeaderName, HeaderValue};

/// One field for each line of the form `name: value`. Lines that HTTP could not carry are left out.
pub fn headers(input: &[u8]) -> HeaderMap {
    let field = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?))
    };
    input.split(|byte| *byte == b'\n').filter_map(field).collect()
}

/// Whether the text has a word, in any letter case.
pub fn mentions(text: &[u8], word: &str) -> bool {
    text.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}
