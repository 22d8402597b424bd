//! A value's key: its CBOR, with the items of each hash table in a fixed order.
//!
//! All else keeps the order that serde gives it, since the bytes are part of the stored format.

use std::any::type_name;
use std::ops::Range;

use serde::Serialize;
use twox_hash::XxHash3_128;

use super::settings::Settings;
use super::type_names::is_hash_table;
use super::walk::{Collection, Form, Observer, Scalar, walk};
use crate::model::ids::Digest;
use crate::model::key::{Buffer, Field, Key};

/// A longer key is replaced by its digest.
const LONGEST_PLAIN_KEY: usize = 1 << 10;

impl<K, V> Settings<K, V> {
    /// No URL's key starts with these fields, and CBOR tells `1` from `"1"` and `("a", "bc")` from `("ab", "c")`.
    #[inline]
    pub(super) fn key(&self, id: &(impl Serialize + ?Sized)) -> Result<Key, String> {
        let named = || {
            let mut key = Key::default();
            key.put(Field::ValueName, self.name.as_bytes());
            key
        };
        let mut key = named();
        key.write(Field::ValueKey, |out| walk(id, Sorting(out)).map(drop))
            .map_err(|error| format!("the key cannot be serialized: {error}"))?;
        if key.bytes().len() > LONGEST_PLAIN_KEY {
            let digest = Digest::of(key.bytes());
            key = named();
            key.put(Field::ValueKeyDigest, &digest.0);
        }
        if let Some(release) = self.release {
            release.add_to(&mut key);
        }
        key.end_base();
        Ok(key)
    }
}

/// For checks. Equal values have the same one, in whatever order their hash tables lie.
pub(super) fn checksum(value: &impl Serialize) -> u64 {
    let mut bytes = Buffer::new();
    // A value that cannot be serialized is known by as much of it as can.
    let _ = walk(value, Sorting(&mut bytes));
    XxHash3_128::oneshot(&bytes) as u64
}

/// Appends to a key, and sorts each run of unordered items where it lies.
struct Sorting<'a>(&'a mut Buffer);

#[derive(Clone, Copy, Default)]
enum Order {
    #[default]
    AsWritten,
    /// A hash table.
    Arbitrary,
    /// A map that is `Merged` if it begins with a tag.
    Unknown,
    /// A struct with `flatten`, or an enum with `tag`. serde hides the type of a map that it merges into one.
    Merged,
}

#[derive(Default)]
struct Run {
    order: Order,
    /// Each with the offset where it starts. It ends where the next one starts.
    items: Vec<(Rank, usize)>,
}

impl Observer for Sorting<'_> {
    type Open = Run;

    #[inline]
    fn write(&mut self, cbor: &[u8]) {
        self.0.extend_from_slice(cbor);
    }

    #[inline]
    fn open(&mut self, collection: Collection) -> Run {
        let order = match collection.form {
            _ if is_hash_table(collection.type_name) => Order::Arbitrary,
            Form::Whole => Order::AsWritten,
            Form::Entries { has_length: true } => Order::Unknown,
            Form::Entries { has_length: false } => Order::Merged,
        };
        Run { order, items: Vec::new() }
    }

    #[inline]
    fn item<T: Serialize + ?Sized>(&mut self, run: &mut Run, item: &T) {
        let rank = match run.order {
            Order::AsWritten => return,
            Order::Arbitrary => Rank::default(),
            // serde gives a tag or a field's name as a `str`, and the key of a merged map as a reference.
            Order::Unknown => {
                run.order = if type_name::<T>() == "str" { Order::Merged } else { Order::AsWritten };
                return;
            }
            Order::Merged if !type_name::<T>().starts_with('&') => return self.sort(run),
            Order::Merged => walk(item, Rank::default()).unwrap_or_default(),
        };
        run.items.push((rank, self.0.len()));
    }

    #[inline]
    fn close(&mut self, mut run: Run) {
        self.sort(&mut run);
    }
}

impl Sorting<'_> {
    fn sort(&mut self, run: &mut Run) {
        let Some(&(_, first)) = run.items.first() else { return };
        let ends = run.items.iter().skip(1).map(|(_, start)| *start).chain([self.0.len()]);
        let bytes_at = |place: Range<usize>| self.0.get(place).unwrap_or_default();
        let mut items: Vec<_> =
            run.items.iter().zip(ends).map(|((rank, start), end)| (rank, bytes_at(*start..end))).collect();
        items.sort_unstable();
        let sorted: Vec<u8> = items.into_iter().flat_map(|(_, bytes)| bytes).copied().collect();
        self.0.truncate(first);
        self.0.extend_from_slice(&sorted);
        run.items.clear();
    }
}

/// Orders keys as a derived `Ord` does, so that a merged `BTreeMap` is in order already.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank(Vec<(i128, Vec<u8>)>);

impl Observer for Rank {
    type Open = ();

    fn scalar(&mut self, scalar: Scalar<'_>) {
        self.0.push(match scalar {
            Scalar::Number(number) => (number, Vec::new()),
            Scalar::Bytes(bytes) => (0, bytes.to_vec()),
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

    use super::*;

    fn bytes(key: &impl Serialize) -> Vec<u8> {
        let mut out = Buffer::new();
        walk(key, Sorting(&mut out)).unwrap();
        out.to_vec()
    }

    #[derive(Serialize)]
    struct Search<M> {
        text: &'static str,
        #[serde(flatten)]
        filters: M,
        page: u8,
    }

    #[derive(Serialize)]
    #[serde(tag = "kind")]
    enum Tagged<M> {
        Filters(M),
    }

    #[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
    enum Size {
        Small,
        Large,
    }

    fn pairs<M: FromIterator<(String, u32)>>() -> M {
        (0..12).map(|number| (format!("f{number}"), number * 1000)).collect()
    }

    #[test]
    fn a_hash_table_has_the_same_bytes_wherever_it_lies() {
        type Map = HashMap<String, u32>;
        fn is_stable<K: Serialize>(key: impl Fn() -> K) -> bool {
            (0..20).map(|_| bytes(&key())).collect::<HashSet<_>>().len() == 1
        }
        assert!(is_stable(pairs::<Map>));
        assert!(is_stable(pairs::<HashSet<_>>));
        assert!(is_stable(pairs::<HashMap<_, _, foldhash::fast::RandomState>>));
        assert!(is_stable(|| (1, Some(vec![Box::new(pairs::<Map>())]))));
        assert!(is_stable(|| HashMap::from([1, 2, 3].map(|id| (id, pairs::<HashSet<_>>())))));
        assert!(is_stable(|| Search { text: "tea", filters: pairs::<Map>(), page: 1 }));
        assert!(is_stable(|| Tagged::Filters(pairs::<Map>())));
    }

    #[test]
    fn a_sorted_table_keeps_each_value_with_its_key() {
        let table: HashMap<String, u32> = pairs();
        assert_eq!(ciborium::from_reader::<HashMap<String, u32>, _>(&*bytes(&table)).unwrap(), table);
        assert_eq!(bytes(&HashSet::from([300, 2, 1])), [0x83, 1, 2, 0x19, 1, 44]);
    }

    #[test]
    fn a_key_with_an_order_of_its_own_is_plain_cbor() {
        struct Steps;

        impl Serialize for Steps {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let mut map = serializer.serialize_map(Some(2))?;
                map.serialize_entry(&"wash", &1)?;
                map.serialize_entry(&"dry", &2)?;
                map.end()
            }
        }

        fn check(key: impl Serialize) {
            let mut plain = Vec::new();
            ciborium::into_writer(&key, &mut plain).unwrap();
            assert_eq!(bytes(&key), plain);
        }
        type Map = BTreeMap<String, u32>;
        check((7_u64, -1_i128, u128::MAX, "shop", 'é', 1.5, (), None::<u8>, Size::Large));
        check(vec![3, 1, 2]);
        check(pairs::<Map>());
        check(pairs::<BTreeSet<_>>());
        check(serde_json::json!({"zz": [2, 1], "a": null, "b": {"y": 1, "xx": 2}}));
        check(Search { text: "tea", filters: pairs::<Map>(), page: 1 });
        check(Search { text: "tea", filters: BTreeMap::from([(-5, 1), (3, 2), (-300, 3)]), page: 1 });
        check(Search { text: "tea", filters: BTreeMap::from([(Size::Small, 1), (Size::Large, 2)]), page: 1 });
        check(Tagged::Filters(pairs::<Map>()));
        check(Steps);
    }
}
