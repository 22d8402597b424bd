//! The stored format. docs/stored-format.md describes it.
//!
//! Decoding never trusts a length: it slices the bytes that are there, or gives up.

use std::num::NonZeroU32;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue};
use uuid::Uuid;

use super::chunk::{BodyId, Chunks};
use super::entry::{Entry, Life, Metadata, Scope, Variant, Vary};
use super::ids::{Digest, NodeId, Stamp, Target};
use super::provenance::Provenance;
use super::time::{Span, Timestamp, micros};

const MAGIC: [u8; 2] = *b"TS";

/// The version that is written. Every earlier one is read too.
const VERSION: u8 = 3;

const INDEX: u8 = b'i';
const LISTING: u8 = b'l';
const SPILLED: u8 = b's';

/// What an entry holds beside its metadata.
pub(crate) trait Content: Sized + Send + Sync + 'static {
    /// The kind of its record.
    const KIND: u8;

    fn encode(&self, out: &mut Vec<u8>);

    fn decode(reader: &mut Reader) -> Option<Self>;

    /// About how many bytes of memory it takes.
    fn weight(&self) -> usize;

    /// About how many bytes it takes in its record.
    fn encoded_len(&self) -> usize {
        self.weight()
    }

    /// Lets go of the record that it was decoded from.
    fn detach(&mut self) {}

    /// Uses the record's bytes in place of its own, where they are the same. Its encoded form ends at `end`. Returns
    /// whether it has.
    fn share(&mut self, _record: &Bytes, _end: usize) -> bool {
        false
    }

    /// The part of it that lies outside its record.
    fn chunks(&self) -> Option<&Chunks> {
        None
    }

    /// The body that its fill is still writing.
    fn arriving(&self) -> Option<&BodyId> {
        None
    }

    /// Whether that body's length is unknown.
    fn lacks_length(&self) -> bool {
        false
    }

    /// The HTTP status of a response that is no success.
    fn failing_status(&self) -> Option<u16> {
        None
    }

    /// Whether the origin can confirm it without sending it again.
    fn can_be_revalidated(&self) -> bool {
        false
    }

    /// Otherwise it stays on the node that fetched it.
    fn fits_store(&self) -> bool {
        true
    }
}

/// What a place in the store holds.
#[derive(Debug, PartialEq)]
pub(crate) enum Record<C> {
    Entry(Metadata, C),
    /// The URL has variants, chosen by these headers.
    Index(Vary),
    /// An entry's record, which was too large to lie here.
    Spilled(Chunks),
}

impl<C: Content> Record<C> {
    /// `None` for damaged bytes, for an unknown version and for another kind of content.
    pub(crate) fn decode(bytes: Bytes) -> Option<Self> {
        match unseal(bytes)? {
            (INDEX, mut reader) => reader.digest().and_then(|_id| reader.vary()).map(Self::Index),
            (SPILLED, mut reader) => {
                reader.array::<16>().and_then(|_id| Chunks::decode(&mut reader)).map(Self::Spilled)
            }
            (kind, mut reader) if kind == C::KIND => {
                reader.entry().map(|(meta, content)| Self::Entry(meta, content))
            }
            _ => None,
        }
    }
}

impl<C: Content> Entry<C> {
    /// All that it has in a store beside its record.
    pub(crate) fn chunks(&self) -> Option<&Chunks> {
        self.content.chunks().or(self.local.spilled())
    }
}

pub(crate) fn encode_entry<C: Content>(entry: &Entry<C>) -> Bytes {
    encode_with(&entry.meta, &entry.content)
}

pub(crate) fn encode_with<C: Content>(meta: &Metadata, content: &C) -> Bytes {
    seal(C::KIND, |out| put_entry(out, (meta, content)))
}

/// Makes the content point into the entry's own record, so that its bytes are in memory once. Returns whether it has.
pub(crate) fn share_record<C: Content>(meta: &Metadata, content: &mut C, record: &Bytes) -> bool {
    // The provenance's length, the node if there is one, and the checksum.
    let numbers = 2 + usize::from(meta.filled_by.is_some());
    let after_content = meta.provenance.bytes().len() + numbers * size_of::<u32>();
    content.share(record, record.len().saturating_sub(after_content))
}

/// It has the entry's id, so that a store orders it as it would the entry.
pub(crate) fn encode_spilled(id: Uuid, chunks: &Chunks) -> Bytes {
    seal(SPILLED, |out| {
        out.put_slice(id.as_bytes());
        chunks.encode(out);
    })
}

/// Whether the record is that of the entry with this id, going by its first bytes alone.
pub(crate) fn is_record_of(record: &[u8], id: Uuid) -> bool {
    record.get(4..20) == Some(id.as_bytes())
}

/// Equal indexes get equal ids, so that a further variant does not look like a change.
pub(crate) fn encode_index(vary: &Vary) -> Bytes {
    let mut names = Vec::new();
    put_vary(&mut names, vary);
    seal(INDEX, |out| {
        out.put_slice(&Digest::of(&names).0);
        out.put_slice(&names);
    })
}

impl Scope {
    /// As a line in the list of warmed URLs.
    pub(crate) fn encode(&self) -> Bytes {
        seal(LISTING, |out| put_scope(out, self))
    }

    pub(crate) fn decode(bytes: Bytes) -> Option<Self> {
        unseal(bytes).filter(|(kind, _)| *kind == LISTING)?.1.scope()
    }
}

pub(crate) fn seal(kind: u8, put_fields: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut out = Vec::with_capacity(256);
    out.put_slice(&MAGIC);
    out.put_slice(&[VERSION, kind]);
    put_fields(&mut out);
    out.put_u32(crc32fast::hash(&out));
    out.into_boxed_slice().into()
}

pub(crate) fn unseal(mut bytes: Bytes) -> Option<(u8, Reader)> {
    let (content, checksum) = bytes.split_last_chunk()?;
    if crc32fast::hash(content) != u32::from_be_bytes(*checksum) {
        return None;
    }
    bytes.truncate(content.len());
    let [magic @ .., version, kind] = *bytes.first_chunk::<4>()?;
    (magic == MAGIC && (1..=VERSION).contains(&version))
        .then(|| (kind, Reader { version, unread: bytes.split_off(4) }))
}

pub(crate) fn put_entry<C: Content>(out: &mut Vec<u8>, (meta, content): (&Metadata, &C)) {
    out.put_slice(meta.id.as_bytes());
    out.put_slice(&meta.key.0);
    put_option(out, meta.variant.as_deref(), put_variant);
    put_life(out, &meta.life);
    put_scope(out, &meta.scope);
    out.put_slice(&[meta.public.into(), meta.warmed.into()]);
    content.encode(out);
    put_bytes(out, meta.provenance.bytes());
    if let Some(NodeId(node)) = meta.filled_by {
        out.put_u32(node.get());
    }
}

pub(crate) fn put_variant(out: &mut Vec<u8>, variant: &Variant) {
    put_vary(out, &variant.vary);
    out.put_slice(&variant.digest.0);
}

fn put_life(out: &mut Vec<u8>, life: &Life) {
    for moment in [life.requested_at, life.received_at, life.fresh_until] {
        out.put_u64(moment.0);
    }
    out.put_u64(micros(life.initial_age.get()));
    for window in [life.stale_while_revalidate, life.stale_if_error] {
        put_option(out, window, |out, window| out.put_u64(micros(window.get())));
    }
    out.put_u8(life.strict.into());
}

fn put_scope(out: &mut Vec<u8>, scope: &Scope) {
    out.put_u64(scope.stamp.epoch);
    out.put_u64(scope.stamp.sequence);
    put_length(out, scope.targets.len());
    scope.targets.iter().for_each(|target| out.put_u64(target.0));
    out.put_u64(scope.written.0);
    out.put_u8(scope.writes_are_soft.into());
}

fn put_vary(out: &mut Vec<u8>, vary: &Vary) {
    put_length(out, vary.len());
    vary.iter().for_each(|name| put_bytes(out, name.as_ref()));
}

pub(crate) fn put_headers(out: &mut Vec<u8>, headers: &HeaderMap) {
    put_length(out, headers.len());
    for (name, value) in headers {
        put_bytes(out, name.as_ref());
        put_bytes(out, value.as_bytes());
    }
}

pub(crate) fn put_option<T>(out: &mut Vec<u8>, value: Option<T>, put: impl FnOnce(&mut Vec<u8>, T)) {
    out.put_u8(value.is_some().into());
    if let Some(value) = value {
        put(out, value);
    }
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_length(out, bytes.len());
    out.put_slice(bytes);
}

/// The cap on `max_body` keeps real lengths in range. Any other would fail to decode.
pub(crate) fn put_length(out: &mut Vec<u8>, length: usize) {
    out.put_u32(u32::try_from(length).unwrap_or(u32::MAX));
}

pub(crate) struct Reader {
    pub(crate) version: u8,
    unread: Bytes,
}

impl Reader {
    pub(crate) fn entry<C: Content>(&mut self) -> Option<(Metadata, C)> {
        let mut meta = Metadata {
            id: Uuid::from_bytes(self.array()?),
            key: self.digest()?,
            variant: self.option(Self::variant)?.map(Box::new),
            life: self.life()?,
            scope: self.scope()?,
            public: self.flag()?,
            warmed: self.flag()?,
            provenance: Provenance::default(),
            filled_by: None,
        };
        let content = C::decode(self)?;
        // Before version 3, it may be left out.
        if !self.is_empty() {
            meta.provenance = self.borrowing(Provenance::of)?;
        }
        meta.filled_by = self.unread.try_get_u32().ok().and_then(NonZeroU32::new).map(NodeId);
        Some((meta, content))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    pub(crate) fn variant(&mut self) -> Option<Variant> {
        Some(Variant { vary: self.vary()?, digest: self.digest()? })
    }

    fn life(&mut self) -> Option<Life> {
        Some(Life {
            requested_at: Timestamp(self.number()?),
            received_at: Timestamp(self.number()?),
            fresh_until: Timestamp(self.number()?),
            initial_age: self.span()?,
            stale_while_revalidate: self.option(Self::span)?,
            stale_if_error: self.option(Self::span)?,
            strict: self.flag()?,
        })
    }

    fn scope(&mut self) -> Option<Scope> {
        let stamp = Stamp { epoch: self.number()?, sequence: self.number()? };
        let length = self.length()?.checked_mul(size_of::<Target>())?;
        let (targets, _) = self.unread.get(..length)?.as_chunks();
        let targets = targets.iter().map(|target| Target(u64::from_be_bytes(*target))).collect();
        self.unread.advance(length);
        Some(Scope { stamp, targets, written: Target(self.number()?), writes_are_soft: self.flag()? })
    }

    fn vary(&mut self) -> Option<Vary> {
        (0..self.length()?).map(|_| self.name()).collect()
    }

    pub(crate) fn headers(&mut self) -> Option<HeaderMap> {
        let count = self.length()?;
        let mut headers = HeaderMap::with_capacity(count.min(64));
        for _ in 0..count {
            headers.try_append(self.name()?, HeaderValue::from_maybe_shared(self.bytes()?).ok()?).ok()?;
        }
        Some(headers)
    }

    pub(crate) fn rest(self) -> Bytes {
        self.unread
    }

    fn name(&mut self) -> Option<HeaderName> {
        self.borrowing(HeaderName::from_bytes)?.ok()
    }

    /// As [`Self::bytes`], without counting a reference to the record.
    pub(crate) fn borrowing<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let length = self.length()?;
        let value = read(self.unread.get(..length)?);
        self.unread.advance(length);
        Some(value)
    }

    pub(crate) fn option<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.flag()? { read(self).map(Some) } else { Some(None) }
    }

    pub(crate) fn bytes(&mut self) -> Option<Bytes> {
        self.length().map(|length| self.unread.split_to(length))
    }

    /// A count of items, each of which takes at least one of the remaining bytes.
    pub(crate) fn length(&mut self) -> Option<usize> {
        usize::try_from(self.unread.try_get_u32().ok()?).ok().filter(|length| *length <= self.unread.len())
    }

    fn digest(&mut self) -> Option<Digest> {
        self.array().map(Digest)
    }

    fn span(&mut self) -> Option<Span> {
        self.number().map(Duration::from_micros).map(Span::of)
    }

    pub(crate) fn number(&mut self) -> Option<u64> {
        self.unread.try_get_u64().ok()
    }

    pub(crate) fn flag(&mut self) -> Option<bool> {
        self.unread.try_get_u8().ok().map(|byte| byte != 0)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let mut array = [0; N];
        self.unread.try_copy_to_slice(&mut array).ok().map(|()| array)
    }
}
