//! A fingerprint of the fields in a value, which shows when its type has changed under a stored copy.
//!
//! CBOR alone cannot show that. A new field with `skip_serializing_if` leaves no trace in the bytes, but serde
//! still tells a serializer its name.

use serde::Serialize;

use super::walk::{Observer, walk};

/// The same for any order of fields, and of the items of a map or a set.
pub(super) fn fingerprint(value: &impl Serialize) -> u32 {
    // A value that cannot be serialized is never stored, so its fingerprint does not matter.
    walk(value, FieldNames(0)).map_or(0, |names| names.0)
}

/// The sum of the names' checksums.
struct FieldNames(u32);

impl Observer for FieldNames {
    type Open = ();

    fn field(&mut self, name: &str) {
        self.0 = self.0.wrapping_add(crc32fast::hash(name.as_bytes()));
    }
}
