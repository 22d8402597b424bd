//! The cache key: labelled, length-prefixed fields, so that different requests never share one.
//!
//! The near cache uses these bytes as they are. Only the way to the store hashes them.

use smallvec::SmallVec;

use super::ids::Digest;

/// The values are part of the stored format: a change would orphan every entry.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "some belong to a feature")]
pub(crate) enum Field {
    Scheme = 1,
    ForwardedProto = 2,
    Host = 3,
    ForwardedHost = 4,
    Path = 5,
    Query = 6,
    Partition = 7,
    Depth = 8,
    VaryName = 9,
    VaryValue = 10,
    RoutedPath = 11,
    ContentType = 12,
    GrpcEncoding = 13,
    GrpcAcceptEncoding = 14,
    BodyDigest = 15,
    Forwarded = 16,
    Method = 17,
    ContentEncoding = 18,
    Chunk = 19,
    Slice = 20,
    Cookies = 21,
    ForwardedName = 22,
    ForwardedValue = 23,
    OtherHeaders = 24,
    FirstType = 25,
    FirstLanguage = 26,
    Shadow = 27,
    ValueName = 32,
    ValueKey = 33,
    ValueKeyDigest = 34,
}

pub(crate) type Buffer = SmallVec<[u8; 192]>;

/// It has no `Debug`, since a partition or a query may hold a token.
#[derive(Clone, Default)]
pub(crate) struct Key {
    bytes: Buffer,
    /// Where the fields of the URL or the value end, and those of a variant begin.
    base_len: usize,
}

impl Key {
    pub(crate) fn put(&mut self, field: Field, value: &[u8]) {
        let [a, b, c, d] = u32::try_from(value.len()).unwrap_or(u32::MAX).to_be_bytes();
        self.bytes.extend([field as u8, a, b, c, d]);
        self.bytes.extend_from_slice(value);
    }

    pub(crate) fn write<T>(&mut self, field: Field, write_value: impl FnOnce(&mut Buffer) -> T) -> T {
        self.bytes.extend_from_slice(&[field as u8, 0, 0, 0, 0]);
        let start = self.bytes.len();
        let written = write_value(&mut self.bytes);
        let length = u32::try_from(self.bytes.len() - start).unwrap_or(u32::MAX);
        if let Some(prefix) = self.bytes.get_mut(start - 4..start) {
            prefix.copy_from_slice(&length.to_be_bytes());
        }
        written
    }

    /// Any field after this is a variant's.
    pub(crate) fn end_base(&mut self) {
        self.base_len = self.bytes.len();
    }

    pub(crate) fn drop_variant(&mut self) {
        self.bytes.truncate(self.base_len);
    }

    /// A copy of the base that starts with `first`, in place of the leading fields that `replaces` picks.
    pub(crate) fn with_start(&self, first: (Field, &[u8]), replaces: impl Fn(u8) -> bool) -> Self {
        let mut key = Self::default();
        key.put(first.0, first.1);
        let replaced = fields(self.base()).take_while(|(label, _)| replaces(*label));
        let skipped: usize = replaced.map(|(_, value)| 5 + value.len()).sum();
        key.bytes.extend_from_slice(self.base().get(skipped..).unwrap_or_default());
        key.end_base();
        key
    }

    pub(crate) fn has_query(&self) -> bool {
        fields(self.base()).any(|(label, _)| label == Field::Query as u8)
    }

    /// The pairs of its partition cookies, with `;` between them, for each layer that has found any.
    pub(crate) fn cookies(&self) -> impl Iterator<Item = &[u8]> {
        let fields =
            fields(self.base()).filter(|(label, pairs)| *label == Field::Cookies as u8 && !pairs.is_empty());
        fields.map(|(_, pairs)| pairs)
    }

    pub(crate) fn vary_names(&self) -> impl Iterator<Item = &[u8]> {
        let fields = fields(self.bytes.get(self.base_len..).unwrap_or_default());
        fields.filter(|(label, _)| *label == Field::VaryName as u8).map(|(_, name)| name)
    }

    pub(crate) fn has_in_variant(&self, field: Field) -> bool {
        fields(self.bytes.get(self.base_len..).unwrap_or_default()).any(|(label, _)| label == field as u8)
    }

    pub(crate) fn is_of_slice(&self) -> bool {
        self.bytes.first() == Some(&(Field::Slice as u8))
    }

    pub(crate) fn varies_by(&self, name: &[u8]) -> bool {
        self.vary_names().any(|own| own == name)
    }

    pub(crate) fn is_varied(&self) -> bool {
        self.bytes.len() > self.base_len
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn base(&self) -> &[u8] {
        self.bytes.get(..self.base_len).unwrap_or(&self.bytes)
    }

    pub(crate) fn variant_digest(&self) -> Option<Digest> {
        self.is_varied().then(|| Digest::of(&self.bytes))
    }
}

fn fields(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[label, length @ ..], rest) = bytes.split_first_chunk::<5>()?;
        let value;
        (value, bytes) = rest.split_at_checked(u32::from_be_bytes(length) as usize)?;
        Some((label, value))
    })
}
