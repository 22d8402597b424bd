//! A layer outside the cache may set a cookie after the cache has judged the response. The page that goes with such
//! a cookie carries a token for its forms, which is one visitor's alone.

/// Packages whose layer gives the handler a session or a jar to write to, and sets the cookie on the way out.
const COOKIE_WRITERS: [&str; 5] =
    ["tower_sessions", "axum_login", "axum_session", "tower_cookies", "axum_csrf"];

const TOKEN_WORDS: [&str; 6] = ["csrf", "xsrf", "_token", "nonce", "type=\"hidden\"", "type=hidden"];

/// `type_names` are those of a request's extensions.
pub(crate) fn writes_cookies(type_names: &str) -> bool {
    COOKIE_WRITERS.iter().any(|package| type_names.contains(package))
}

pub(crate) fn may_carry_token(body: &[u8]) -> bool {
    let has = |word: &str| body.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()));
    TOKEN_WORDS.into_iter().any(has)
}
