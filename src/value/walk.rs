//! Writes a value as CBOR, and tells an observer what the bytes do not show: names, types, and where items begin.

use std::any::type_name;
use std::cell::RefCell;
use std::fmt::Display;
use std::io;

use serde::Serialize;
use serde::ser::{self, SerializeMap, SerializeSeq, Serializer};

/// A part of a value that has no parts itself.
pub(super) enum Scalar<'a> {
    /// An integer, a character, a `bool`, or the index of a variant.
    Number(i128),
    Bytes(&'a [u8]),
}

/// A sequence or a map.
#[derive(Clone, Copy)]
pub(super) struct Collection {
    /// Of the collection itself, or else of the nearest thing that holds it.
    pub(super) type_name: &'static str,
    pub(super) form: Form,
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    /// A sequence, or a map that came in one piece.
    Whole,
    /// A map that is written entry by entry, so that serde may merge others into it.
    Entries { has_length: bool },
}

pub(super) trait Observer {
    /// What it remembers of a collection until that ends.
    type Open: Default;

    fn write(&mut self, _cbor: &[u8]) {}

    /// A struct's field, though it may be skipped.
    fn field(&mut self, _name: &str) {}

    fn scalar(&mut self, _: Scalar<'_>) {}

    fn open(&mut self, _: Collection) -> Self::Open {
        Self::Open::default()
    }

    /// An element of a sequence, or a key of a map, is about to be written.
    fn item<T: Serialize + ?Sized>(&mut self, _: &mut Self::Open, _item: &T) {}

    /// The last item has been written.
    fn close(&mut self, _: Self::Open) {}
}

#[inline]
pub(super) fn walk<O: Observer>(value: &(impl Serialize + ?Sized), observer: O) -> Result<O, String> {
    let observer = RefCell::new(observer);
    ciborium::into_writer(&Observed(value, &observer), Output(&observer))
        .map_err(|error| error.to_string())?;
    Ok(observer.into_inner())
}

struct Output<'a, O>(&'a RefCell<O>);

impl<O: Observer> io::Write for Output<'_, O> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Observed<'a, T: ?Sized, O>(&'a T, &'a RefCell<O>);

impl<T: Serialize + ?Sized, O: Observer> Serialize for Observed<'_, T, O> {
    #[inline]
    fn serialize<S: Serializer>(&self, inner: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Walker { inner, observer: self.1, type_name: type_name::<T>() })
    }
}

struct Walker<'a, S, O> {
    inner: S,
    observer: &'a RefCell<O>,
    type_name: &'static str,
}

/// The inside of a collection, a tuple or a struct.
struct Parts<'a, S, O: Observer> {
    inner: S,
    observer: &'a RefCell<O>,
    open: O::Open,
}

macro_rules! scalars {
    ($($method:ident($($name:ident: $type:ty),*) $(=> $scalar:expr)?;)+) => {$(
        #[inline]
        fn $method(self, $($name: $type),*) -> Result<S::Ok, S::Error> {
            $(self.observer.borrow_mut().scalar($scalar);)?
            self.inner.$method($($name),*)
        }
    )+};
}

macro_rules! wrappers {
    ($($method:ident($($name:ident: $type:ty),*);)+) => {$(
        fn $method<T: Serialize + ?Sized>(self, $($name: $type,)* value: &T) -> Result<S::Ok, S::Error> {
            self.inner.$method($($name,)* &Observed(value, self.observer))
        }
    )+};
}

macro_rules! records {
    ($($method:ident($($name:ident: $type:ty),*) -> $kind:ident;)+) => {$(
        type $kind = Parts<'a, S::$kind, O>;

        fn $method(self, $($name: $type),*) -> Result<Self::$kind, S::Error> {
            Ok(Parts { inner: self.inner.$method($($name),*)?, observer: self.observer, open: O::Open::default() })
        }
    )+};
}

impl<'a, S: Serializer, O: Observer> Serializer for Walker<'a, S, O> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Parts<'a, S::SerializeSeq, O>;
    type SerializeMap = Parts<'a, S::SerializeMap, O>;

    scalars! {
        serialize_bool(value: bool) => Scalar::Number(value.into());
        serialize_char(value: char) => Scalar::Number(u32::from(value).into());
        serialize_i8(value: i8) => Scalar::Number(value.into());
        serialize_i16(value: i16) => Scalar::Number(value.into());
        serialize_i32(value: i32) => Scalar::Number(value.into());
        serialize_i64(value: i64) => Scalar::Number(value.into());
        serialize_i128(value: i128) => Scalar::Number(value);
        serialize_u8(value: u8) => Scalar::Number(value.into());
        serialize_u16(value: u16) => Scalar::Number(value.into());
        serialize_u32(value: u32) => Scalar::Number(value.into());
        serialize_u64(value: u64) => Scalar::Number(value.into());
        serialize_u128(value: u128) => Scalar::Bytes(&value.to_be_bytes());
        serialize_str(value: &str) => Scalar::Bytes(value.as_bytes());
        serialize_bytes(value: &[u8]) => Scalar::Bytes(value);
        serialize_unit_variant(name: &'static str, index: u32, variant: &'static str) => Scalar::Number(index.into());
        serialize_f32(value: f32);
        serialize_f64(value: f64);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: &'static str);
    }

    wrappers! {
        serialize_some();
        serialize_newtype_struct(name: &'static str);
        serialize_newtype_variant(name: &'static str, index: u32, variant: &'static str);
    }

    records! {
        serialize_tuple(len: usize) -> SerializeTuple;
        serialize_tuple_struct(name: &'static str, len: usize) -> SerializeTupleStruct;
        serialize_struct(name: &'static str, len: usize) -> SerializeStruct;
        serialize_tuple_variant(name: &'static str, index: u32, variant: &'static str, len: usize) -> SerializeTupleVariant;
        serialize_struct_variant(name: &'static str, index: u32, variant: &'static str, len: usize) -> SerializeStructVariant;
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Self::SerializeSeq, S::Error> {
        let collection = Collection { type_name: self.type_name, form: Form::Whole };
        Ok(Parts::open(self.inner.serialize_seq(len)?, self.observer, collection))
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        let collection =
            Collection { type_name: self.type_name, form: Form::Entries { has_length: len.is_some() } };
        Ok(Parts::open(self.inner.serialize_map(len)?, self.observer, collection))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        let mut items = items.into_iter();
        let mut seq = Self { type_name: type_name::<I>(), ..self }.serialize_seq(exact_len(&items))?;
        items.try_for_each(|item| seq.serialize_element(&item))?;
        seq.end()
    }

    fn collect_map<K, V, I>(self, entries: I) -> Result<S::Ok, S::Error>
    where
        K: Serialize,
        V: Serialize,
        I: IntoIterator<Item = (K, V)>,
    {
        let mut entries = entries.into_iter();
        let collection = Collection { type_name: type_name::<I>(), form: Form::Whole };
        let mut map = Parts::open(self.inner.serialize_map(exact_len(&entries))?, self.observer, collection);
        entries.try_for_each(|(key, value)| map.serialize_entry(&key, &value))?;
        map.end()
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.serialize_str(&value.to_string())
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

fn exact_len(items: &impl Iterator) -> Option<usize> {
    let (least, most) = items.size_hint();
    most.filter(|most| *most == least)
}

impl<'a, S, O: Observer> Parts<'a, S, O> {
    fn open(inner: S, observer: &'a RefCell<O>, collection: Collection) -> Self {
        Self { inner, observer, open: observer.borrow_mut().open(collection) }
    }
}

macro_rules! parts {
    ($($kind:ident { $($methods:tt)+ })+) => {$(
        impl<S: ser::$kind, O: Observer> ser::$kind for Parts<'_, S, O> {
            type Ok = S::Ok;
            type Error = S::Error;

            $($methods)+

            fn end(self) -> Result<S::Ok, S::Error> {
                self.observer.borrow_mut().close(self.open);
                self.inner.end()
            }
        }
    )+};
}

macro_rules! item {
    ($method:ident) => {
        fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), S::Error> {
            self.observer.borrow_mut().item(&mut self.open, item);
            self.inner.$method(&Observed(item, self.observer))
        }
    };
}

macro_rules! unnamed {
    ($method:ident) => {
        fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), S::Error> {
            self.inner.$method(&Observed(value, self.observer))
        }
    };
}

macro_rules! named {
    () => {
        fn serialize_field<T: Serialize + ?Sized>(
            &mut self,
            name: &'static str,
            value: &T,
        ) -> Result<(), S::Error> {
            self.observer.borrow_mut().field(name);
            self.inner.serialize_field(name, &Observed(value, self.observer))
        }

        fn skip_field(&mut self, name: &'static str) -> Result<(), S::Error> {
            self.observer.borrow_mut().field(name);
            self.inner.skip_field(name)
        }
    };
}

parts! {
    SerializeSeq { item!(serialize_element); }
    SerializeMap { item!(serialize_key); unnamed!(serialize_value); }
    SerializeTuple { unnamed!(serialize_element); }
    SerializeTupleStruct { unnamed!(serialize_field); }
    SerializeTupleVariant { unnamed!(serialize_field); }
    SerializeStruct { named!(); }
    SerializeStructVariant { named!(); }
}
