//! The stored format, version 1. docs/stored-format.md describes it.
//!
//! Decoding never trusts a length: it slices the bytes that are there, or gives up.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use uuid::Uuid;

use super::entry::{Entry, Life, Note, Provenance, Record, Scope, Unshareable, Variant, Vary};
use crate::model::ids::{Digest, Stamp, Target};
use crate::model::reason::Reason;
use crate::model::time::{Timestamp, micros};

const MAGIC: [u8; 2] = *b"TS";
const VERSION: u8 = 1;

const ENTRY: u8 = b'e';
const INDEX: u8 = b'i';
const LISTING: u8 = b'l';
const UNSHAREABLE: u8 = b'u';
const FAILED: u8 = b'f';
const BROKEN: u8 = b'b';
const TIMED_OUT: u8 = b't';

impl Entry {
    pub(crate) fn encode(&self) -> Bytes {
        seal(ENTRY, |out| put_entry(out, self))
    }
}

impl Record {
    /// Equal indexes get equal ids, so that a further variant does not look like a change.
    pub(crate) fn encode_index(vary: &Vary) -> Bytes {
        let mut names = Vec::new();
        put_vary(&mut names, vary);
        seal(INDEX, |out| {
            out.put_slice(&Digest::of(&names).0);
            out.put_slice(&names);
        })
    }

    /// `None` for damaged bytes and for an unknown version.
    pub(crate) fn decode(bytes: Bytes) -> Option<Self> {
        match unseal(bytes)? {
            (ENTRY, mut reader) => reader.entry().map(Self::Entry),
            (INDEX, mut reader) => reader.digest().and_then(|_id| reader.vary()).map(Self::Index),
            _ => None,
        }
    }
}

impl Note {
    pub(crate) fn encode(&self) -> Bytes {
        match self {
            Self::Unshareable(Unshareable { reason, stray, variant }) => seal(UNSHAREABLE, |out| {
                put_bytes(out, reason.as_str().as_bytes());
                // The first release stops reading here.
                if *stray || variant.is_some() {
                    out.put_u8((*stray).into());
                    put_option(out, variant.as_ref(), put_variant);
                }
            }),
            Self::Unstored(response) => seal(FAILED, |out| put_option(out, Some(&**response), put_entry)),
            Self::FailedForCaller => seal(FAILED, |out| put_option(out, None, put_entry)),
            Self::Broken => seal(BROKEN, |_| ()),
            Self::TimedOut => seal(TIMED_OUT, |_| ()),
        }
    }

    pub(crate) fn decode(bytes: Bytes) -> Option<Self> {
        match unseal(bytes)? {
            (UNSHAREABLE, mut reader) => {
                let label = reader.bytes()?;
                // A later release may know more reasons; what matters is that waiters go alone.
                let reason = Reason::ALL.iter().find(|reason| reason.as_str() == label);
                let reason = reason.copied().unwrap_or(Reason::NoStore);
                let (stray, variant) = if reader.0.is_empty() {
                    (false, None)
                } else {
                    (reader.flag()?, reader.option(Reader::variant)?)
                };
                Some(Self::Unshareable(Unshareable { reason, stray, variant }))
            }
            (FAILED, mut reader) => Some(
                reader.option(Reader::entry)?.map(Arc::new).map_or(Self::FailedForCaller, Self::Unstored),
            ),
            (BROKEN, _) => Some(Self::Broken),
            (TIMED_OUT, _) => Some(Self::TimedOut),
            _ => None,
        }
    }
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

fn seal(kind: u8, put_fields: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut out = Vec::new();
    out.put_slice(&MAGIC);
    out.put_slice(&[VERSION, kind]);
    put_fields(&mut out);
    out.put_u32(crc32fast::hash(&out));
    out.into_boxed_slice().into()
}

fn unseal(mut bytes: Bytes) -> Option<(u8, Reader)> {
    let (content, checksum) = bytes.split_last_chunk()?;
    if crc32fast::hash(content) != u32::from_be_bytes(*checksum) {
        return None;
    }
    bytes.truncate(content.len());
    let mut reader = Reader(bytes);
    let [magic @ .., version, kind] = reader.array::<4>()?;
    (magic == MAGIC && version == VERSION).then_some((kind, reader))
}

fn put_entry(out: &mut Vec<u8>, entry: &Entry) {
    out.reserve(entry.body.len() + 1024);
    out.put_slice(entry.id.as_bytes());
    out.put_slice(&entry.url.0);
    put_option(out, entry.variant.as_ref(), put_variant);
    put_life(out, &entry.life);
    put_scope(out, &entry.scope);
    out.put_slice(&[entry.public.into(), entry.warmed.into()]);
    out.put_u16(entry.status.as_u16());
    put_headers(out, &entry.headers);
    put_option(out, entry.trailers.as_ref(), put_headers);
    put_bytes(out, &entry.body);
    // The first release stops reading here, so it opens what follows it too.
    if !entry.provenance.0.is_empty() {
        put_bytes(out, &entry.provenance.0);
    }
}

fn put_variant(out: &mut Vec<u8>, variant: &Variant) {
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

fn put_headers(out: &mut Vec<u8>, headers: &HeaderMap) {
    put_length(out, headers.len());
    for (name, value) in headers {
        put_bytes(out, name.as_ref());
        put_bytes(out, value.as_bytes());
    }
}

fn put_option<T>(out: &mut Vec<u8>, value: Option<T>, put: impl FnOnce(&mut Vec<u8>, T)) {
    out.put_u8(value.is_some().into());
    if let Some(value) = value {
        put(out, value);
    }
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_length(out, bytes.len());
    out.put_slice(bytes);
}

/// The cap on `max_body` keeps real lengths in range. Any other would fail to decode.
fn put_length(out: &mut Vec<u8>, length: usize) {
    out.put_u32(u32::try_from(length).unwrap_or(u32::MAX));
}

struct Reader(Bytes);

impl Reader {
    fn entry(&mut self) -> Option<Entry> {
        Some(Entry {
            id: Uuid::from_bytes(self.array()?),
            url: self.digest()?,
            variant: self.option(Self::variant)?,
            life: self.life()?,
            scope: self.scope()?,
            public: self.flag()?,
            warmed: self.flag()?,
            status: StatusCode::from_u16(self.0.try_get_u16().ok()?).ok()?,
            headers: self.headers()?,
            trailers: self.option(Self::headers)?,
            body: self.bytes()?,
            provenance: Provenance(if self.0.is_empty() { Bytes::new() } else { self.bytes()? }),
        })
    }

    fn variant(&mut self) -> Option<Variant> {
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

    fn headers(&mut self) -> Option<HeaderMap> {
        let count = self.length()?;
        let mut headers = HeaderMap::with_capacity(count.min(64));
        for _ in 0..count {
            headers.try_append(self.name()?, HeaderValue::from_maybe_shared(self.bytes()?).ok()?).ok()?;
        }
        Some(headers)
    }

    /// It borrows the bytes, since [`Self::bytes`] would count a reference for each header.
    fn name(&mut self) -> Option<HeaderName> {
        let length = self.length()?;
        let name = HeaderName::from_bytes(self.0.get(..length)?).ok();
        self.0.advance(length);
        name
    }

    fn option<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.flag()? { read(self).map(Some) } else { Some(None) }
    }

    fn bytes(&mut self) -> Option<Bytes> {
        self.length().map(|length| self.0.split_to(length))
    }

    /// A count of items, each of which takes at least one of the remaining bytes.
    fn length(&mut self) -> Option<usize> {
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

    fn flag(&mut self) -> Option<bool> {
        self.0.try_get_u8().ok().map(|byte| byte != 0)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let mut array = [0; N];
        self.0.try_copy_to_slice(&mut array).ok().map(|()| array)
    }
}
