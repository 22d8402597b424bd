//! A fingerprint of the fields in a value, which shows when its type has changed under a stored copy.
//!
//! CBOR alone cannot show that. A new field with `skip_serializing_if` leaves no trace in the bytes, but serde
//! still tells a serializer its name.

use serde::Serialize;

use super::walk::{Observer, walk};

/// Gives a value's CBOR to `write`, piece by piece, and returns its fingerprint. That is the same for any order of fields, and of
/// the items of a map or a set.
pub(super) fn write_and_fingerprint(value: &impl Serialize, write: impl FnMut(&[u8])) -> Result<u32, String> {
    Ok(walk(value, Writing { write, fingerprint: 0 })?.fingerprint)
}

struct Writing<W> {
    write: W,
    /// The sum of the names' checksums.
    fingerprint: u32,
}

impl<W: FnMut(&[u8])> Observer for Writing<W> {
    type Open = ();

    #[inline]
    fn write(&mut self, cbor: &[u8]) {
        (self.write)(cbor);
    }

    fn field(&mut self, name: &str) {
        self.fingerprint = self.fingerprint.wrapping_add(crc32fast::hash(name.as_bytes()));
    }
}
