//! NTLM and Negotiate sign in a connection, not a request (RFC 4559 §6). Whoever is lent that
//! connection next is taken for its user, so it is tied to the client that signed it in.

use std::sync::Arc;

use http::Version;

use super::pool::Pool;

/// One client connection's own way to the upstream, from its first sign-in until it closes.
#[derive(Default)]
pub struct Tie(Option<Arc<Pool>>);

impl Tie {
    /// The pool that a request must use in place of the shared one.
    pub fn pool_for(&mut self, version: Version, signs_in: bool, shared: &Pool) -> Option<Arc<Pool>> {
        if !signs_in {
            return self.0.clone();
        }
        // The next stream may be another user's, so on HTTP/2 a tie lasts for one request.
        if version == Version::HTTP_2 {
            return Some(shared.tied());
        }
        Some(self.0.get_or_insert_with(|| shared.tied()).clone())
    }
}
