//! Finds the request extension in which middleware has left a user, or a session.
//!
//! Only `Debug` tells the types in `Extensions`. It writes each name in one piece, so reading them allocates nothing.

use std::cell::Cell;
use std::fmt::{self, Write};
use std::hash::BuildHasher;

use http::Extensions;

use super::rules::{identity, unseen_cookie};

/// A name that finds its slot taken is judged again, and takes it over.
const REMEMBERED: usize = 64;

thread_local! {
    /// The hash of a type's name, and whether that names a user. A hit cannot afford to judge each name anew.
    static JUDGED: [Cell<(u64, bool)>; REMEMBERED] = const { [const { Cell::new((0, false)) }; REMEMBERED] };
}

#[inline]
pub(super) fn is_in(extensions: &Extensions) -> bool {
    !extensions.is_empty() && find(extensions, |_| ())
}

/// The name of its type.
pub(super) fn name_in(extensions: &Extensions) -> Option<String> {
    let mut name = None;
    find(extensions, |found| name = Some(found.to_owned()));
    name
}

/// Whether a layer further out may add a cookie to the response. Only fills ask, so it may allocate.
pub(super) fn can_set_cookies(extensions: &Extensions) -> bool {
    !extensions.is_empty() && unseen_cookie::writes_cookies(&format!("{extensions:?}"))
}

fn find(extensions: &Extensions, on_found: impl FnMut(&str)) -> bool {
    write!(Search(on_found), "{extensions:?}").is_err()
}

/// It fails at the first name of a user, which ends the listing.
struct Search<F>(F);

impl<F: FnMut(&str)> Write for Search<F> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let is_punctuation = piece.len() <= 2;
        if is_punctuation || !names_user(piece) {
            return Ok(());
        }
        (self.0)(piece);
        Err(fmt::Error)
    }
}

fn names_user(type_name: &str) -> bool {
    let hash = foldhash::quality::FixedState::default().hash_one(type_name);
    JUDGED.with(|judged| {
        let Some(slot) = judged.get(hash as usize % REMEMBERED) else { return true };
        if slot.get().0 != hash {
            slot.set((hash, identity::type_names_user(type_name)));
        }
        slot.get().1
    })
}
