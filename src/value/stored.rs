//! The content of a value's entry: decoded in memory, and CBOR (RFC 8949) in a store.

use std::sync::Arc;

use bytes::BufMut;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fields;
use super::layout::allocation;
use super::weighing::Weighed;
use crate::model::codec::{Content, Reader, put_bytes, put_option};
use crate::model::expiry::Class;

/// A guess at how much larger a value is in memory than serialized, for one that cannot be read back and weighed.
const GROWTH: usize = 8;

/// It keeps sums of weights from overflowing.
const HEAVIEST: usize = usize::MAX >> 2;

pub(crate) struct StoredValue<V> {
    /// `None` is a missing item.
    pub(super) value: Option<Arc<V>>,
    /// Serialized, or else why it cannot be stored.
    pub(super) size: Result<usize, Unstorable>,
    weight: usize,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Unstorable {
    #[error("the value takes {size} bytes, and max_size is {max_size}")]
    TooLarge { size: usize, max_size: usize },
    #[error("the value cannot be serialized: {0}")]
    Unwritable(String),
    #[error("the value cannot be read back once it is serialized: {0}")]
    Unreadable(String),
}

impl<V: Serialize + DeserializeOwned> StoredValue<V> {
    /// It holds the value as other nodes will decode it, so that a field that serde skips is the same on all.
    pub(super) fn new(value: Option<Arc<V>>, max_size: usize) -> Self {
        let Some(value) = value else { return Self::missing() };
        match round_trip(&*value) {
            Ok((copy, size)) if size <= max_size => Self::found(copy, size),
            Ok((copy, size)) => Self::found(copy, size).but(Unstorable::TooLarge { size, max_size }),
            Err(cause) => {
                let size = serialize(&*value).map_or(max_size, |bytes| bytes.len());
                Self { value: Some(value), size: Err(cause), weight: weight_of::<V>(GROWTH * size) }
            }
        }
    }
}

impl<V> StoredValue<V> {
    fn missing() -> Self {
        Self { value: None, size: Ok(0), weight: 0 }
    }

    fn found(Weighed { value, heap }: Weighed<V>, size: usize) -> Self {
        Self { value: Some(Arc::new(value)), size: Ok(size), weight: weight_of::<V>(heap) }
    }

    pub(super) fn weigh_by(&mut self, weigher: impl Fn(&V) -> usize) {
        self.weight = self.value.as_deref().map_or(0, weigher).min(HEAVIEST);
    }

    fn but(self, cause: Unstorable) -> Self {
        Self { size: Err(cause), ..self }
    }

    pub(super) fn class(&self) -> Class {
        if self.value.is_some() { Class::Found } else { Class::Missing }
    }
}

/// The value lies in an `Arc`, behind two counts.
fn weight_of<V>(heap: usize) -> usize {
    allocation(size_of::<([usize; 2], V)>()) + heap
}

/// The copy, and its size when serialized.
fn round_trip<V: Serialize + DeserializeOwned>(value: &V) -> Result<(Weighed<V>, usize), Unstorable> {
    let bytes = serialize(value)?;
    Ok((deserialize(&bytes)?.0, bytes.len()))
}

fn serialize(value: &impl Serialize) -> Result<Vec<u8>, Unstorable> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(|error| Unstorable::Unwritable(error.to_string()))?;
    Ok(bytes)
}

/// CBOR names its fields and types, so most changes to `V` fail to decode. serde passes over a field that has gone
/// and makes up an `Option` that is new, but either changes the size. The copy comes with its fingerprint.
fn deserialize<V: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<(Weighed<V>, u32), Unstorable> {
    // A type that borrows its text, as a URL does, needs all of it in this buffer.
    let copy: Weighed<V> = ciborium::de::from_reader_with_buffer(bytes, &mut vec![0; bytes.len()])
        .map_err(|error| Unstorable::Unreadable(error.to_string()))?;
    let mut size = 0;
    let fingerprint = fields::write_and_fingerprint(&copy.value, |cbor| size += cbor.len())
        .map_err(Unstorable::Unwritable)?;
    if size == bytes.len() {
        Ok((copy, fingerprint))
    } else {
        Err(Unstorable::Unreadable("it comes back with other fields or contents".into()))
    }
}

impl<V: Serialize + DeserializeOwned + Send + Sync + 'static> Content for StoredValue<V> {
    const KIND: u8 = b'v';

    fn encode(&self, out: &mut Vec<u8>) {
        put_option(out, self.value.as_deref(), |out, value| {
            let mut bytes = Vec::with_capacity(self.size.as_ref().copied().unwrap_or_default());
            let written = fields::write_and_fingerprint(value, |cbor| bytes.extend_from_slice(cbor));
            // No reader takes empty bytes for a value.
            put_bytes(out, if written.is_ok() { &bytes } else { &[] });
            out.put_u32(written.unwrap_or_default());
        });
    }

    fn decode(reader: &mut Reader) -> Option<Self> {
        // Before version 3, a byte repeats what the entry's life says, and there is no fingerprint.
        let has_fingerprint = reader.version >= 3;
        if !has_fingerprint {
            reader.flag()?;
        }
        let Some(bytes) = reader.option(Reader::bytes)? else { return Some(Self::missing()) };
        let (copy, fingerprint) = deserialize(&bytes).ok()?;
        let is_same_type = !has_fingerprint || u32::from_be_bytes(reader.array()?) == fingerprint;
        is_same_type.then(|| Self::found(copy, bytes.len()))
    }

    fn weight(&self) -> usize {
        self.weight
    }

    fn encoded_len(&self) -> usize {
        self.size.as_ref().copied().unwrap_or(usize::MAX)
    }

    fn fits_store(&self) -> bool {
        self.size.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use serde::Deserialize;

    use super::*;
    use crate::model::codec::{Record, encode_entry};
    use crate::model::entry::Entry;
    use crate::model::tests::{fixture, plain};

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Shop {
        id: u32,
        name: String,
    }

    fn opened<V: Serialize + DeserializeOwned + Send + Sync + 'static>(record: Bytes) -> Option<Arc<V>> {
        let Record::<StoredValue<V>>::Entry(_, stored) = Record::decode(record)? else {
            return None;
        };
        stored.value
    }

    #[test]
    fn a_value_of_each_version_opens_and_the_latest_is_written() {
        let shop = Arc::new(Shop { id: 7, name: "Café".into() });
        let entry = Entry::from_store(plain().meta, StoredValue::new(Some(Arc::clone(&shop)), 99));
        assert_eq!(encode_entry(&entry), fixture!(3, "value"));
        for record in [fixture!(1, "value"), fixture!(3, "value")] {
            assert_eq!(opened(record).as_ref(), Some(&shop));
        }
    }

    #[test]
    fn a_changed_type_is_a_miss() {
        macro_rules! opens_as {
            ($($(#[$attribute:meta])? $field:ident: $type:ty),+) => {{
                #[derive(Serialize, Deserialize)]
                struct Shop { $($(#[$attribute])? $field: $type),+ }
                opened::<Shop>(fixture!(3, "value")).is_some()
            }};
        }
        assert!(opens_as!(name: String, id: u64));
        assert!(!opens_as!(id: String, name: String));
        assert!(!opens_as!(id: u32, town: String));
        assert!(!opens_as!(id: u32));
        assert!(!opens_as!(id: u32, name: String, town: Option<String>));
        assert!(
            !opens_as!(id: u32, name: String, #[serde(skip_serializing_if = "Option::is_none")] town: Option<String>)
        );
        assert!(opened::<(u32, String)>(fixture!(3, "value")).is_none());
        assert!(opened::<String>(fixture!(3, "value")).is_none());
    }

    #[test]
    fn a_type_that_borrows_a_long_text_is_read_back() {
        struct Borrowing(usize);

        impl Serialize for Borrowing {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&"a".repeat(self.0))
            }
        }

        impl<'de> Deserialize<'de> for Borrowing {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Self(0))
            }
        }

        impl serde::de::Visitor<'_> for Borrowing {
            type Value = Self;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a text")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self, E> {
                Ok(Self(text.len()))
            }
        }

        assert_eq!(StoredValue::new(Some(Arc::new(Borrowing(5_000))), 9_000).size, Ok(5_003));
    }
}
