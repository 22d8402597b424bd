//! What of a request may go into logs and figures.

/// A session's id may follow a semicolon, and a token a question mark.
pub fn path(target: &str) -> &str {
    target.split([';', '?']).next().unwrap_or_default()
}
