//! The content of a value's entry: decoded in memory, and CBOR (RFC 8949) in a store.

use std::sync::Arc;

use bytes::BufMut;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::codec::{Content, Reader, put_bytes, put_option};
use crate::model::expiry::Class;

/// A guess at how much larger a value is in memory than serialized.
const GROWTH: usize = 2;

pub(crate) struct StoredValue<V> {
    /// `None` is a missing item.
    pub(super) value: Option<Arc<V>>,
    /// It was made from a stale value, so whatever is made from it is stale too.
    pub(super) is_from_stale: bool,
    /// Serialized, or else why it cannot be stored.
    pub(super) size: Result<usize, String>,
    weight: usize,
}

impl<V: Serialize> StoredValue<V> {
    pub(super) fn new(value: Option<Arc<V>>, is_from_stale: bool, max_size: usize) -> Self {
        let size = value.as_deref().map_or(Ok(0), |value| serialize(value).map(|bytes| bytes.len()));
        let weight = size_of::<V>() + GROWTH * size.as_ref().unwrap_or(&max_size);
        let size = size.and_then(|size| match size {
            size if size <= max_size => Ok(size),
            size => Err(format!("the value takes {size} bytes, and max_size is {max_size}")),
        });
        Self { value, is_from_stale, size, weight }
    }

    pub(super) fn class(&self) -> Class {
        if self.value.is_some() { Class::Found } else { Class::Missing }
    }
}

fn serialize(value: &impl Serialize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes)
        .map_err(|error| format!("the value cannot be serialized: {error}"))?;
    Ok(bytes)
}

impl<V: Serialize + DeserializeOwned + Send + Sync + 'static> Content for StoredValue<V> {
    const KIND: u8 = b'v';

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(self.is_from_stale.into());
        put_option(out, self.value.as_deref(), |out, value| {
            put_bytes(out, &serialize(value).unwrap_or_default())
        });
    }

    /// CBOR names its fields and types, so most changes to `V` fail here. serde passes over a field that has
    /// gone and makes up an `Option` that is new, but either changes the size.
    fn decode(reader: &mut Reader) -> Option<Self> {
        let (is_from_stale, bytes) = (reader.flag()?, reader.option(Reader::bytes)?);
        let value = bytes.as_deref().map(ciborium::from_reader).transpose().ok()?;
        let stored = Self::new(value.map(Arc::new), is_from_stale, usize::MAX / (2 * GROWTH));
        (stored.size == Ok(bytes.map_or(0, |bytes| bytes.len()))).then_some(stored)
    }

    fn weight(&self) -> usize {
        self.weight
    }

    fn fits_store(&self) -> bool {
        self.size.is_ok()
    }
}

#[cfg(test)]
mod tests {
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

    /// The fixture's value, as `V`.
    fn opened<V: Serialize + DeserializeOwned + Send + Sync + 'static>() -> Option<Arc<V>> {
        let Record::<StoredValue<V>>::Entry(_, stored) = Record::decode(fixture!("value"))? else {
            return None;
        };
        stored.value
    }

    #[test]
    fn a_value_of_version_1_is_written_and_opened() {
        let shop = Arc::new(Shop { id: 7, name: "Café".into() });
        let entry = Entry::from_store(plain().meta, StoredValue::new(Some(Arc::clone(&shop)), false, 99));
        assert_eq!(encode_entry(&entry), fixture!("value"));
        assert_eq!(opened(), Some(shop));
    }

    #[test]
    fn a_changed_type_is_a_miss() {
        macro_rules! opens_as {
            ($($field:ident: $type:ty),+) => {{
                #[derive(Serialize, Deserialize)]
                struct Shop { $($field: $type),+ }
                opened::<Shop>().is_some()
            }};
        }
        assert!(opens_as!(name: String, id: u64));
        assert!(!opens_as!(id: String, name: String));
        assert!(!opens_as!(id: u32, town: String));
        assert!(!opens_as!(id: u32));
        assert!(!opens_as!(id: u32, name: String, town: Option<String>));
        assert!(opened::<(u32, String)>().is_none() && opened::<String>().is_none());
    }
}
