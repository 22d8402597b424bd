//! A fingerprint of the fields in a value, which shows when its type has changed under a stored copy.
//!
//! CBOR alone cannot show that. A new field with `skip_serializing_if` leaves no trace in the bytes, but serde
//! still tells a serializer its name.

use std::fmt::{Display, Error};

use serde::Serialize;
use serde::ser::{self, Serializer};

/// The same for any order of fields, and of the items of a map or a set.
pub(super) fn fingerprint(value: &impl Serialize) -> u32 {
    let mut names = FieldNames(0);
    // A value that cannot be serialized is never stored, so its fingerprint does not matter.
    let _ = value.serialize(&mut names);
    names.0
}

/// The sum of the names' checksums.
struct FieldNames(u32);

impl FieldNames {
    fn add(&mut self, name: &str) -> Result<(), Error> {
        self.0 = self.0.wrapping_add(crc32fast::hash(name.as_bytes()));
        Ok(())
    }
}

/// Methods that return `$result` whatever their arguments are.
macro_rules! ignore {
    ($output:ty, $result:expr; $($method:ident($($argument:ty),*)),+ $(,)?) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$output, Error> {
            Ok($result(self))
        }
    )+};
}

/// Methods that go on into the value that is their last argument.
macro_rules! descend {
    ($($method:ident($($argument:ty),*)),+) => {$(
        fn $method<T: Serialize + ?Sized>(self, $(_: $argument,)* value: &T) -> Result<(), Error> {
            value.serialize(self)
        }
    )+};
}

impl Serializer for &mut FieldNames {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    ignore! {
        (), |_| ();
        serialize_bool(bool), serialize_char(char), serialize_f32(f32), serialize_f64(f64),
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64), serialize_i128(i128),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64), serialize_u128(u128),
        serialize_str(&str), serialize_bytes(&[u8]), serialize_none(), serialize_unit(),
        serialize_unit_struct(&'static str), serialize_unit_variant(&'static str, u32, &'static str),
    }

    ignore! {
        Self, std::convert::identity;
        serialize_seq(Option<usize>), serialize_tuple(usize), serialize_map(Option<usize>),
        serialize_tuple_struct(&'static str, usize), serialize_struct(&'static str, usize),
        serialize_tuple_variant(&'static str, u32, &'static str, usize),
        serialize_struct_variant(&'static str, u32, &'static str, usize),
    }

    descend! {
        serialize_some(),
        serialize_newtype_struct(&'static str),
        serialize_newtype_variant(&'static str, u32, &'static str)
    }

    fn collect_str<T: Display + ?Sized>(self, _: &T) -> Result<(), Error> {
        Ok(())
    }

    /// As for CBOR, so that a type takes the same form here.
    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! unnamed_items {
    ($($kind:ident: $($method:ident),+;)+) => {$(
        impl ser::$kind for &mut FieldNames {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
                item.serialize(&mut **self)
            })+

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )+};
}

unnamed_items! {
    SerializeSeq: serialize_element;
    SerializeTuple: serialize_element;
    SerializeTupleStruct: serialize_field;
    SerializeTupleVariant: serialize_field;
    SerializeMap: serialize_key, serialize_value;
}

macro_rules! named_fields {
    ($($kind:ident),+) => {$(
        impl ser::$kind for &mut FieldNames {
            type Ok = ();
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Error> {
                self.add(name)?;
                value.serialize(&mut **self)
            }

            fn skip_field(&mut self, name: &'static str) -> Result<(), Error> {
                self.add(name)
            }

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )+};
}

named_fields!(SerializeStruct, SerializeStructVariant);
