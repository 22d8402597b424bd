//! What of a request may go into logs and figures.

/// A session's id may follow a semicolon, and a token a question mark.
pub fn path(target: &str) -> &str {
    let end = target.bytes().position(|byte| matches!(byte, b';' | b'?'));
    end.and_then(|end| target.get(..end)).unwrap_or(target)
}
