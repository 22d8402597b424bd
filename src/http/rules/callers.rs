//! What tells one caller from another, for checks, and what is new on each of a caller's requests.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::LazyLock;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::roles;

/// It is not a header. It stands among their names for the address that a request came from.
static CLIENT_ADDRESS: HeaderName = HeaderName::from_static("client-address");

/// Headers past this many, and those with longer names, tell callers apart but are never named.
const MOST_NAMED: usize = 32;
const LONGEST_NAME: usize = 64;

/// It has a random seed, so a hash is of no use outside this process.
static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);

/// One hash for the caller, and one for each header.
pub(crate) fn identify(
    headers: &HeaderMap,
    query: Option<&str>,
    address: Option<IpAddr>,
) -> (u64, Vec<(HeaderName, u64)>) {
    let lasting = headers.iter().filter(|(name, _)| !roles::is_of_one_request(name.as_ref()));
    let address = address.map(|address| (&CLIENT_ADDRESS, HASHER.hash_one(address)));
    let each = address.into_iter().chain(lasting.map(|(name, value)| (name, HASHER.hash_one((name, value)))));
    let mut caller = HASHER.hash_one(query);
    let mut named = Vec::new();
    for (name, hash) in each {
        caller = caller.wrapping_add(hash);
        if named.len() < MOST_NAMED && name.as_str().len() <= LONGEST_NAME {
            named.push((name.clone(), hash));
        }
    }
    (caller, named)
}

/// Gives a request that is sent again ids of its own, of the same form. A page that shows its request's id would
/// otherwise look steady for each caller, and so personal.
pub(crate) fn renew_ids(headers: &mut HeaderMap, repeat: u8) {
    for (_, value) in headers.iter_mut().filter(|(name, _)| roles::is_of_tracing(name.as_ref())) {
        let mut id = value.as_bytes().to_vec();
        let words = id.split_mut(|byte| !byte.is_ascii_alphanumeric());
        if let Some(last) = words.max_by_key(|word| word.len()).and_then(|word| word.last_mut()) {
            let digit = char::from(*last).to_digit(10).unwrap_or_default() as u8;
            *last = b'0' + (digit + repeat % 10) % 10;
        }
        if let Ok(id) = HeaderValue::try_from(id) {
            *value = id;
        }
    }
}
