//! A stored response's headers, packed in one run of bytes.
//!
//! A `HeaderMap` takes over 100 bytes and an allocation for each header, and a hit would have to fetch every one of
//! those from memory. This form is only for memory, and is no part of the stored format.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::{fmt, iter};

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use super::codec::{Reader, put_bytes, put_length};

/// In place of a name's number, it says that the name is spelled out. In place of a length, that one of 4 bytes follows.
const ESCAPE: u8 = u8::MAX;

/// The first names that this process has stored, by number. Each is cloned without an allocation or a shared count.
static NAMES: [OnceLock<HeaderName>; ESCAPE as usize] = [const { OnceLock::new() }; ESCAPE as usize];
const LONGEST_NUMBERED_NAME: usize = 64;
const NUMBERS_TRIED: usize = 8;

/// A hit adds `Age` and `Cache-Status`.
const ADDED_HEADERS: usize = 2;

/// Headers in either form, for a rule that reads only a few.
pub(crate) trait Fields {
    fn lines(&self, name: &HeaderName) -> impl Iterator<Item = &[u8]>;

    fn has(&self, name: &HeaderName) -> bool {
        self.lines(name).next().is_some()
    }
}

impl Fields for HeaderMap {
    fn lines(&self, name: &HeaderName) -> impl Iterator<Item = &[u8]> {
        self.get_all(name).into_iter().map(HeaderValue::as_bytes)
    }
}

/// For each header, its name's number and then its value.
#[derive(Clone, PartialEq)]
pub(crate) struct PackedHeaders(Bytes);

type Packing = SmallVec<[u8; 1024]>;

enum Name<'a> {
    Numbered(&'static HeaderName),
    Spelled(&'a [u8]),
}

impl PackedHeaders {
    /// It shares no memory with the map.
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let mut packing = Packing::new();
        for (name, value) in headers {
            pack_name(&mut packing, name);
            pack_text(&mut packing, value.as_bytes());
        }
        Self(Bytes::copy_from_slice(&packing))
    }

    /// Moves to a new allocation, which has a copy of `body` right behind it. Returns that copy.
    pub(super) fn adjoin(&mut self, body: &[u8]) -> Bytes {
        let mut both = Bytes::from([&self.0, body].concat());
        self.0 = both.split_to(self.0.len());
        both
    }

    pub(super) fn decode(reader: &mut Reader) -> Option<Self> {
        let mut packing = Packing::new();
        for _ in 0..reader.length()? {
            match reader.borrowing(|name| find_number(name).ok_or_else(|| HeaderName::from_bytes(name)))? {
                Ok(number) => packing.push(number),
                Err(parsed) => pack_name(&mut packing, &parsed.ok()?),
            }
            reader.borrowing(|value| is_valid_value(value).then(|| pack_text(&mut packing, value)))??;
        }
        Some(Self(Bytes::copy_from_slice(&packing)))
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_length(out, self.iter().count());
        for (name, value) in self.iter() {
            put_bytes(out, name.bytes());
            put_bytes(out, value);
        }
    }

    pub(super) fn packed_len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn encoded_len(&self) -> usize {
        self.iter().map(|(name, value)| 2 * size_of::<u32>() + name.bytes().len() + value.len()).sum()
    }

    /// Its values are slices of these bytes.
    pub(crate) fn to_map(&self) -> HeaderMap {
        let mut map = HeaderMap::with_capacity(self.iter().take(64).count() + ADDED_HEADERS);
        for (name, value) in self.iter() {
            self.append_to(&mut map, name, value);
        }
        map
    }

    /// A map of only these headers. It takes no allocation if there are none.
    pub(crate) fn select(&self, is_wanted: impl Fn(&[u8]) -> bool) -> HeaderMap {
        let mut map = HeaderMap::new();
        for (name, value) in self.iter().filter(|(name, _)| is_wanted(name.bytes())) {
            self.append_to(&mut map, name, value);
        }
        map
    }

    /// Both parts were checked as they were packed, and they come from a map that had room for them.
    #[inline]
    fn append_to(&self, map: &mut HeaderMap, name: Name<'_>, value: &[u8]) {
        let name = match name {
            Name::Numbered(name) => Some(name.clone()),
            Name::Spelled(name) => HeaderName::from_bytes(name).ok(),
        };
        if let (Some(name), Ok(value)) = (name, HeaderValue::from_maybe_shared(self.0.slice_ref(value))) {
            let _ = map.try_append(name, value);
        }
    }

    fn iter(&self) -> impl Iterator<Item = (Name<'_>, &[u8])> {
        let mut rest = &self.0[..];
        iter::from_fn(move || {
            let name = match rest.try_get_u8().ok()? {
                ESCAPE => Name::Spelled(unpack_text(&mut rest)?),
                number => Name::Numbered(NAMES.get(usize::from(number))?.get()?),
            };
            Some((name, unpack_text(&mut rest)?))
        })
    }
}

impl Fields for PackedHeaders {
    fn lines(&self, wanted: &HeaderName) -> impl Iterator<Item = &[u8]> {
        let is_wanted = move |name: &Name<'_>| match name {
            Name::Numbered(name) => *name == wanted,
            Name::Spelled(name) => *name == wanted.as_str().as_bytes(),
        };
        self.iter().filter(move |(name, _)| is_wanted(name)).map(|(_, value)| value)
    }
}

impl fmt::Debug for PackedHeaders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_map().fmt(f)
    }
}

impl Name<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Numbered(name) => name.as_ref(),
            Self::Spelled(name) => name,
        }
    }
}

fn pack_name(out: &mut Packing, name: &HeaderName) {
    let number = assign_number(name);
    out.push(number.unwrap_or(ESCAPE));
    if number.is_none() {
        pack_text(out, name.as_ref());
    }
}

fn pack_text(out: &mut Packing, text: &[u8]) {
    let short_length = u8::try_from(text.len()).unwrap_or(ESCAPE);
    out.push(short_length);
    if short_length == ESCAPE {
        out.extend_from_slice(&u32::try_from(text.len()).unwrap_or(u32::MAX).to_be_bytes());
    }
    out.extend_from_slice(text);
}

#[inline]
fn unpack_text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match rest.try_get_u8().ok()? {
        ESCAPE => rest.try_get_u32().ok()? as usize,
        short_length => short_length.into(),
    };
    rest.split_off(..length)
}

/// As `HeaderValue` has it (RFC 9110 5.5).
fn is_valid_value(value: &[u8]) -> bool {
    !value.iter().fold(false, |found, byte| found | (byte.is_ascii_control() && *byte != b'\t'))
}

/// The numbers that a name may have, each with the name that has it.
fn candidates(name: &[u8]) -> impl Iterator<Item = (u8, &'static OnceLock<HeaderName>)> {
    let first = foldhash::fast::FixedState::default().hash_one(name) as usize % NAMES.len();
    (first..first + NUMBERS_TRIED).filter_map(|index| Some((u8::try_from(index).ok()?, NAMES.get(index)?)))
}

fn find_number(name: &[u8]) -> Option<u8> {
    let is_same = |known: &HeaderName| known.as_str().as_bytes() == name;
    candidates(name).find(|(_, known)| known.get().is_some_and(is_same)).map(|(number, _)| number)
}

/// `None` if other names have taken all its numbers, which they keep for good.
fn assign_number(name: &HeaderName) -> Option<u8> {
    let text = name.as_str();
    // `from_static` panics on some characters that a name may have.
    let is_plain = || text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
    let lasting = || HeaderName::from_static(text.to_owned().leak());
    find_number(name.as_ref()).or_else(|| {
        let mut candidates =
            (text.len() <= LONGEST_NUMBERED_NAME && is_plain()).then(|| candidates(name.as_ref()))?;
        candidates.find(|(_, known)| known.get_or_init(lasting) == name).map(|(number, _)| number)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_names_than_numbers_and_values_of_any_length_are_kept() {
        let mut headers = HeaderMap::new();
        for length in 0..600 {
            let name = HeaderName::try_from(format!("x-{}", length / 2)).unwrap();
            headers.append(name, "v".repeat(length).try_into().unwrap());
        }
        headers.append(HeaderName::try_from("odd!~name").unwrap(), HeaderValue::from_static("1"));
        let packed = PackedHeaders::of(&headers);
        assert_eq!(packed.to_map(), headers);
        for name in headers.keys() {
            assert!(packed.lines(name).eq(headers.lines(name)), "{name}");
        }
        assert_eq!(packed.select(|name| name == b"x-7").len(), 2);
    }

    #[test]
    fn a_value_is_valid_exactly_if_a_map_takes_it() {
        for byte in 0..=u8::MAX {
            assert_eq!(
                is_valid_value(&[b'a', byte]),
                HeaderValue::from_bytes(&[b'a', byte]).is_ok(),
                "{byte}"
            );
        }
    }
}
