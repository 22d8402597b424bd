//! The stored format, version 1. docs/stored-format.md describes it.
//!
//! Decoding never trusts a length: it slices the bytes that are there, or gives up.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::HeaderName;
use uuid::Uuid;

use super::entry::{Entry, Life, Metadata, Provenance, Scope, Variant, Vary};
use super::ids::{Digest, Stamp, Target};
use super::time::{Timestamp, micros};

const MAGIC: [u8; 2] = *b"TS";
const VERSION: u8 = 1;

const INDEX: u8 = b'i';
const LISTING: u8 = b'l';

/// What an entry holds beside its metadata.
pub(crate) trait Content: Sized + Send + Sync + 'static {
    /// The kind of its record.
    const KIND: u8;

    fn encode(&self, out: &mut Vec<u8>);

    fn decode(reader: &mut Reader) -> Option<Self>;

    /// About how many bytes of memory it takes.
    fn weight(&self) -> usize;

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
}

impl<C: Content> Record<C> {
    /// `None` for damaged bytes, for an unknown version and for another kind of content.
    pub(crate) fn decode(bytes: Bytes) -> Option<Self> {
        match unseal(bytes)? {
            (INDEX, mut reader) => reader.digest().and_then(|_id| reader.vary()).map(Self::Index),
            (kind, mut reader) if kind == C::KIND => {
                reader.entry().map(|(meta, content)| Self::Entry(meta, content))
            }
            _ => None,
        }
    }
}

pub(crate) fn encode_entry<C: Content>(entry: &Entry<C>) -> Bytes {
    seal(C::KIND, |out| put_entry(out, entry))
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
    let mut reader = Reader(bytes);
    let [magic @ .., version, kind] = reader.array::<4>()?;
    (magic == MAGIC && version == VERSION).then_some((kind, reader))
}

pub(crate) fn put_entry<C: Content>(out: &mut Vec<u8>, Entry { meta, content, .. }: &Entry<C>) {
    out.put_slice(meta.id.as_bytes());
    out.put_slice(&meta.key.0);
    put_option(out, meta.variant.as_ref(), put_variant);
    put_life(out, &meta.life);
    put_scope(out, &meta.scope);
    out.put_slice(&[meta.public.into(), meta.warmed.into()]);
    content.encode(out);
    // The first release stops reading here, so it opens what follows it too.
    if !meta.provenance.0.is_empty() {
        put_bytes(out, &meta.provenance.0);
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
    out.put_u64(micros(life.initial_age));
    for window in [life.stale_while_revalidate, life.stale_if_error] {
        put_option(out, window, |out, window| out.put_u64(micros(window)));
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

pub(crate) struct Reader(Bytes);

impl Reader {
    pub(crate) fn entry<C: Content>(&mut self) -> Option<(Metadata, C)> {
        let mut meta = Metadata {
            id: Uuid::from_bytes(self.array()?),
            key: self.digest()?,
            variant: self.option(Self::variant)?,
            life: self.life()?,
            scope: self.scope()?,
            public: self.flag()?,
            warmed: self.flag()?,
            provenance: Provenance::default(),
        };
        let content = C::decode(self)?;
        if !self.is_empty() {
            meta.provenance = Provenance(self.bytes()?);
        }
        Some((meta, content))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn variant(&mut self) -> Option<Variant> {
        Some(Variant { vary: self.vary()?, digest: self.digest()? })
    }

    fn life(&mut self) -> Option<Life> {
        Some(Life {
            requested_at: Timestamp(self.number()?),
            received_at: Timestamp(self.number()?),
            fresh_until: Timestamp(self.number()?),
            initial_age: self.duration()?,
            stale_while_revalidate: self.option(Self::duration)?,
            stale_if_error: self.option(Self::duration)?,
            strict: self.flag()?,
        })
    }

    fn scope(&mut self) -> Option<Scope> {
        let stamp = Stamp { epoch: self.number()?, sequence: self.number()? };
        let targets = (0..self.length()?).map(|_| self.number().map(Target)).collect::<Option<_>>()?;
        Some(Scope { stamp, targets, written: Target(self.number()?), writes_are_soft: self.flag()? })
    }

    fn vary(&mut self) -> Option<Vary> {
        (0..self.length()?).map(|_| self.name()).collect()
    }

    /// It borrows the bytes, since [`Self::bytes`] would count a reference for each header.
    pub(crate) fn name(&mut self) -> Option<HeaderName> {
        let length = self.length()?;
        let name = HeaderName::from_bytes(self.0.get(..length)?).ok();
        self.0.advance(length);
        name
    }

    pub(crate) fn option<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.flag()? { read(self).map(Some) } else { Some(None) }
    }

    pub(crate) fn bytes(&mut self) -> Option<Bytes> {
        self.length().map(|length| self.0.split_to(length))
    }

    /// A count of items, each of which takes at least one of the remaining bytes.
    pub(crate) fn length(&mut self) -> Option<usize> {
        usize::try_from(self.0.try_get_u32().ok()?).ok().filter(|length| *length <= self.0.len())
    }

    fn digest(&mut self) -> Option<Digest> {
        self.array().map(Digest)
    }

    fn duration(&mut self) -> Option<Duration> {
        self.number().map(Duration::from_micros)
    }

    fn number(&mut self) -> Option<u64> {
        self.0.try_get_u64().ok()
    }

    pub(crate) fn flag(&mut self) -> Option<bool> {
        self.0.try_get_u8().ok().map(|byte| byte != 0)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let mut array = [0; N];
        self.0.try_copy_to_slice(&mut array).ok().map(|()| array)
    }
}
