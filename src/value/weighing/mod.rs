//! Estimates a value's memory while it is deserialized.
//!
//! A serializer sees the items of a collection only behind references. A deserializer is told the type of each
//! thing that it makes, and so its size.

use std::any::type_name;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};

use super::layout::{Layout, allocation};
use super::type_names::{is_buffer, is_buffered_name, is_pointer, parameter};
use super::walk::{Collection, Form, Observer, walk};

const POINTER: usize = size_of::<usize>();

/// A field that serde keeps for a flattened one may become an entry of a map, with a name of its own.
const FLATTENED_FIELD: usize = 96;

/// The least that a `serde_json` object takes: one node of a B-tree.
const JSON_OBJECT: usize = 640;

pub(super) struct Weighed<V> {
    pub(super) value: V,
    /// The bytes that it owns beyond its own size.
    pub(super) heap: usize,
}

impl<'de, V: Serialize + Deserialize<'de>> Deserialize<'de> for Weighed<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let tally = Tally::default();
        let value = Scale(&tally).on(PhantomData::<V>).deserialize(deserializer)?;
        let hidden = match tally.buffered_maps.get() {
            0 => 0,
            buffered => walk(&value, JsonObjects(0)).map_or(0, |objects| objects.0.min(buffered)),
        };
        Ok(Self { value, heap: tally.bytes.get() + hidden * JSON_OBJECT })
    }
}

#[derive(Default)]
struct Tally {
    bytes: Cell<usize>,
    /// Those that serde kept for `flatten`, `tag` or `untagged`, and gave their types out of sight.
    buffered_maps: Cell<usize>,
}

/// Counts them, since a buffered map takes far more as a JSON object than as a struct.
struct JsonObjects(usize);

impl Observer for JsonObjects {
    type Open = ();

    fn open(&mut self, Collection { type_name, form }: Collection) {
        self.0 += usize::from(matches!(form, Form::Entries { .. }) && type_name.contains("serde_json::"));
    }
}

#[derive(Clone, Copy)]
struct Scale<'a>(&'a Tally);

impl<'a> Scale<'a> {
    fn add(self, bytes: usize) {
        self.0.bytes.set(self.0.bytes.get() + bytes);
    }

    fn on<T>(self, inner: T) -> Weighing<'a, T> {
        Weighing { inner, scale: self }
    }

    /// For what goes into a `T`, which has this name once an `Option` is taken off.
    fn slot<T, D>(self, name: &str, inner: D) -> Slot<'a, D> {
        let room = (size_of::<T>() == POINTER).then(|| if is_pointer(name) { 0 } else { POINTER });
        Slot { inner, scale: self, room }
    }

    fn visitor<V>(self, inner: V, storage: Storage) -> Visiting<'a, V> {
        Visiting { inner, scale: self, storage }
    }
}

/// A seed, an enum or a variant.
struct Weighing<'a, T> {
    inner: T,
    scale: Scale<'a>,
}

impl<'de, T: DeserializeSeed<'de>> DeserializeSeed<'de> for Weighing<'_, T> {
    type Value = T::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T::Value, D::Error> {
        self.inner.deserialize(self.scale.slot::<T::Value, _>(type_name::<T::Value>(), deserializer))
    }
}

/// The deserializer for one field or item.
struct Slot<'a, D> {
    inner: D,
    scale: Scale<'a>,
    /// If the slot may be a pointer, the size above which its content must be boxed.
    room: Option<usize>,
}

/// Where the text or the items of a value lie.
#[derive(Clone, Copy, PartialEq)]
enum Storage {
    Inline,
    Heap,
}

macro_rules! requests {
    ($storage:ident: $($method:ident($($name:ident: $type:ty),*)),+ $(,)?) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            if self.room.is_some_and(|room| size_of::<V::Value>() > room) {
                self.scale.add(allocation(size_of::<V::Value>()));
            }
            self.inner.$method($($name,)* self.scale.visitor(visitor, Storage::$storage))
        }
    )+};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Slot<'_, D> {
    type Error = D::Error;

    requests! {
        Heap: deserialize_any(), deserialize_str(), deserialize_string(), deserialize_bytes(), deserialize_byte_buf(),
        deserialize_seq(), deserialize_map(),
    }

    requests! {
        Inline: deserialize_bool(), deserialize_char(), deserialize_f32(), deserialize_f64(),
        deserialize_i8(), deserialize_i16(), deserialize_i32(), deserialize_i64(), deserialize_i128(),
        deserialize_u8(), deserialize_u16(), deserialize_u32(), deserialize_u64(), deserialize_u128(),
        deserialize_option(), deserialize_unit(), deserialize_identifier(), deserialize_ignored_any(),
        deserialize_unit_struct(name: &'static str), deserialize_newtype_struct(name: &'static str),
        deserialize_tuple(len: usize), deserialize_tuple_struct(name: &'static str, len: usize),
        deserialize_struct(name: &'static str, fields: &'static [&'static str]),
        deserialize_enum(name: &'static str, variants: &'static [&'static str]),
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

struct Visiting<'a, V> {
    inner: V,
    scale: Scale<'a>,
    storage: Storage,
}

macro_rules! scalars {
    ($($method:ident($($name:ident: $type:ty)?)),+ $(,)?) => {$(
        fn $method<E: Error>(self, $($name: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($name)?)
        }
    )+};
}

macro_rules! texts {
    ($($method:ident($type:ty)),+ $(,)?) => {$(
        fn $method<E: Error>(self, text: $type) -> Result<V::Value, E> {
            // What is smaller than a `String`, as a date or a UUID is, has parsed its text.
            if self.storage == Storage::Heap && size_of::<V::Value>() >= size_of::<String>() {
                self.scale.add(allocation(text.len()));
            }
            self.inner.$method(text)
        }
    )+};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Visiting<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    scalars! {
        visit_bool(value: bool), visit_char(value: char), visit_f32(value: f32), visit_f64(value: f64),
        visit_i8(value: i8), visit_i16(value: i16), visit_i32(value: i32), visit_i64(value: i64),
        visit_u8(value: u8), visit_u16(value: u16), visit_u32(value: u32), visit_u64(value: u64),
        visit_i128(value: i128), visit_u128(value: u128), visit_none(), visit_unit(),
    }

    texts! {
        visit_str(&str), visit_borrowed_str(&'de str), visit_string(String),
        visit_bytes(&[u8]), visit_borrowed_bytes(&'de [u8]), visit_byte_buf(Vec<u8>),
    }

    fn visit_some<D: Deserializer<'de>>(self, content: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.scale.slot::<V::Value, _>(parameter(type_name::<V::Value>()), content))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, content: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.scale.slot::<V::Value, _>("", content))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.scale.on(access))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        let mut items = Items::new(access, self.scale);
        let value = self.inner.visit_seq(&mut items)?;
        if self.storage == Storage::Heap {
            self.scale.add(items.bytes(Layout::of_sequence(type_name::<V::Value>())));
        }
        Ok(value)
    }

    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        let mut items = Items::new(access, self.scale);
        let value = self.inner.visit_map(&mut items)?;
        let buffered = &self.scale.0.buffered_maps;
        buffered.set(buffered.get() + usize::from(is_buffer(type_name::<V::Value>())));
        if self.storage == Storage::Heap {
            self.scale.add(items.map_bytes(type_name::<V::Value>(), size_of::<V::Value>()));
        }
        Ok(value)
    }
}

/// Counts the items of a sequence, or the entries of a map.
struct Items<'a, A> {
    inner: A,
    scale: Scale<'a>,
    len: usize,
    key_type: &'static str,
    key_size: usize,
    value_size: usize,
    was_reserved: Cell<bool>,
}

impl<'a, A> Items<'a, A> {
    fn new(inner: A, scale: Scale<'a>) -> Self {
        Self {
            inner,
            scale,
            len: 0,
            key_type: "",
            key_size: 0,
            value_size: 0,
            was_reserved: Cell::new(false),
        }
    }

    fn bytes(&self, layout: Layout) -> usize {
        layout.bytes(self.len, self.key_size + self.value_size, self.was_reserved.get())
    }

    /// A struct with `flatten` and an enum with `tag` are read as maps, though they hold their fields themselves.
    fn map_bytes(&self, type_name: &str, size: usize) -> usize {
        if is_buffered_name(self.key_type) {
            0
        } else if self.key_type.contains("::__Field") {
            self.len * FLATTENED_FIELD
        } else {
            self.bytes(Layout::of_map(type_name, size))
        }
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Items<'_, A> {
    type Error = A::Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, A::Error> {
        let element = self.inner.next_element_seed(self.scale.on(seed))?;
        self.len += usize::from(element.is_some());
        self.value_size = size_of::<T::Value>();
        Ok(element)
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint().inspect(|_| self.was_reserved.set(true))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Items<'_, A> {
    type Error = A::Error;

    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, A::Error> {
        self.key_type = type_name::<T::Value>();
        self.key_size = size_of::<T::Value>();
        if is_buffered_name(self.key_type) {
            return self.inner.next_key_seed(seed);
        }
        self.inner.next_key_seed(self.scale.on(seed))
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, A::Error> {
        self.len += 1;
        self.value_size = size_of::<T::Value>();
        self.inner.next_value_seed(self.scale.on(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint().inspect(|_| self.was_reserved.set(true))
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Weighing<'a, A> {
    type Error = A::Error;
    type Variant = Weighing<'a, A::Variant>;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self::Variant), A::Error> {
        let (name, variant) = self.inner.variant_seed(seed)?;
        Ok((name, self.scale.on(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Weighing<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, A::Error> {
        self.inner.newtype_variant_seed(self.scale.on(seed))
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, A::Error> {
        self.inner.tuple_variant(len, self.scale.visitor(visitor, Storage::Inline))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        self.inner.struct_variant(fields, self.scale.visitor(visitor, Storage::Inline))
    }
}

#[cfg(test)]
mod tests;
