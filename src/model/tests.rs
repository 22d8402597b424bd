//! The stored format: round trips, damaged bytes, and the fixtures that later releases must open.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, StatusCode};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::chunk::{BodyId, Chunk, Chunks};
use super::codec::{encode_entry, encode_index, encode_spilled, share_record};
use super::entry::{Life, Metadata, Scope, Variant, Vary};
use super::ids::{Digest, NodeId, Stamp, Target};
use super::provenance::Provenance;
use super::response::{StoredBody, StoredResponse};
use super::time::{Span, Timestamp};
use crate::store::RECORD_ID_LEN;

fn headers(lines: &[(&'static str, &[u8])]) -> HeaderMap {
    lines.iter().map(|(name, value)| (HeaderName::from_static(name), (*value).try_into().unwrap())).collect()
}

fn vary() -> Vary {
    Arc::new([http::header::ACCEPT_ENCODING, HeaderName::from_static("x-tier")])
}

type Entry = super::entry::Entry<StoredResponse>;
type Record = super::codec::Record<StoredResponse>;

pub(crate) fn plain() -> Entry {
    let meta = Metadata {
        id: Uuid::from_bytes([1; 16]),
        key: Digest([2; 32]),
        variant: None,
        life: Life {
            requested_at: Timestamp(1_700_000_000_000_000),
            received_at: Timestamp(1_700_000_000_250_000),
            fresh_until: Timestamp(1_700_000_060_250_000),
            ..Life::default()
        },
        scope: Scope {
            stamp: Stamp { epoch: 1_600_000_000_000_000, sequence: 7 },
            targets: vec![Target(3), Target(u64::MAX)],
            written: Target(5),
            writes_are_soft: true,
        },
        public: false,
        warmed: true,
        provenance: Provenance::default(),
        filled_by: None,
    };
    let headers = headers(&[("link", b"a"), ("link", b"b"), ("x-name", b"caf\xe9")]);
    let body = StoredBody::Whole(Bytes::from_static(b"\0\xffshop"));
    let response = StoredResponse::new(StatusCode::OK, &headers, body, None);
    Entry::from_store(meta, response)
}

pub(crate) fn variant() -> Entry {
    let (seconds, Entry { meta, content, .. }) = (Duration::from_secs, plain());
    let life = Life {
        initial_age: Span::of(seconds(5)),
        stale_while_revalidate: Some(Span::of(seconds(30))),
        stale_if_error: Some(Span::of(seconds(600))),
        strict: true,
        ..meta.life
    };
    let variant = Some(Box::new(Variant { vary: vary(), digest: Digest([4; 32]) }));
    let trailers = Some(Box::new(headers(&[("grpc-status", b"0")])));
    Entry::from_store(
        Metadata { variant, life, public: true, warmed: false, ..meta },
        StoredResponse { status: StatusCode::NOT_FOUND, trailers, ..content },
    )
}

fn record(entry: Entry) -> Option<Record> {
    Some(Record::Entry(entry.meta, entry.content))
}

/// Never change these files: they are what each version wrote.
macro_rules! fixture {
    ($name:literal) => {
        fixture!(1, $name)
    };
    ($version:literal, $name:literal) => {
        bytes::Bytes::from_static(include_bytes!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/fixtures/records-v",
            $version,
            "/",
            $name,
            ".bin"
        )))
    };
}
pub(crate) use fixture;

#[test]
fn the_records_of_version_1_open() {
    assert_eq!(Record::decode(fixture!("entry")), record(plain()));
    assert_eq!(Record::decode(fixture!("variant")), record(variant()));
    assert_eq!(Record::decode(fixture!("index")), Some(Record::Index(vary())));
    assert_eq!(Scope::decode(fixture!("listing")), Some(plain().meta.scope));
}

fn body_id() -> BodyId {
    BodyId { key: Digest([2; 32]), fetch: Uuid::from_bytes([9; 16]) }
}

fn chunks() -> Chunks {
    Chunks { body: body_id(), lengths: [262_144, 6].into() }
}

/// In chunks, arriving and in slices.
fn large_entries() -> [Entry; 3] {
    let bodies = [
        StoredBody::Chunked(chunks().into()),
        StoredBody::Arriving { id: body_id().into(), length: Some(262_150) },
        StoredBody::Sliced { length: 200_000_000, slice: 1 << 20 },
    ];
    bodies.map(|body| Entry::from_store(plain().meta, StoredResponse { body, ..plain().content }))
}

/// Data, an end and a cut.
fn chunk_kinds() -> [Chunk; 3] {
    [
        Chunk::Data(plain().content.body.bytes().clone()),
        Chunk::End { trailers: variant().content.trailers.map(|it| *it) },
        Chunk::Cut,
    ]
}

#[test]
fn the_records_of_version_2_open() {
    let entries = [fixture!(2, "entry-chunked"), fixture!(2, "entry-arriving"), fixture!(2, "entry-sliced")];
    assert_eq!(entries.map(Record::decode), large_entries().map(record));
    assert_eq!(Record::decode(fixture!(2, "spilled")), Some(Record::Spilled(chunks())));
    let chunk_records = [fixture!(2, "chunk"), fixture!(2, "chunk-end"), fixture!(2, "chunk-cut")];
    assert_eq!(chunk_records.map(Chunk::decode), chunk_kinds().map(Some));
}

#[test]
fn the_records_of_version_3_are_written_and_opened() {
    let mut with_provenance = plain();
    with_provenance.meta.provenance = Provenance::of("cga\nhcookie\n".as_bytes());
    let entries = [
        fixture!(3, "entry"),
        fixture!(3, "variant"),
        fixture!(3, "entry-chunked"),
        fixture!(3, "entry-arriving"),
        fixture!(3, "entry-sliced"),
    ];
    for (entry, bytes) in [with_provenance, variant()].into_iter().chain(large_entries()).zip(entries) {
        assert_eq!(encode_entry(&entry), bytes);
        assert_eq!(Record::decode(bytes), record(entry));
    }
    let chunk_records = [fixture!(3, "chunk"), fixture!(3, "chunk-end"), fixture!(3, "chunk-cut")];
    for (chunk, bytes) in chunk_kinds().into_iter().zip(chunk_records) {
        assert_eq!(chunk.encode(), bytes);
        assert_eq!(Chunk::decode(bytes), Some(chunk));
    }
    assert_eq!(encode_index(&vary()), fixture!(3, "index"));
    assert_eq!(Record::decode(fixture!(3, "index")), Some(Record::Index(vary())));
    assert_eq!(encode_spilled(plain().meta.id, &chunks()), fixture!(3, "spilled"));
    assert_eq!(Record::decode(fixture!(3, "spilled")), Some(Record::Spilled(chunks())));
    assert_eq!(plain().meta.scope.encode(), fixture!(3, "listing"));
    assert_eq!(Scope::decode(fixture!(3, "listing")), Some(plain().meta.scope));
}

#[test]
fn the_filling_node_takes_four_bytes_at_the_end() {
    let mut entry = variant();
    entry.meta.filled_by = Some(NodeId(0x0102_0304.try_into().unwrap()));
    let bytes = resealed(&fixture!(3, "variant"), |bytes| bytes.extend([1, 2, 3, 4]));
    assert_eq!(encode_entry(&entry), bytes);
    assert_eq!(Record::decode(bytes), record(entry));
}

#[test]
fn the_leading_bytes_tell_records_apart() {
    let mut other = plain();
    other.meta.id = Uuid::from_u128(other.meta.id.as_u128() + 1);
    assert_ne!(encode_entry(&plain())[..RECORD_ID_LEN], encode_entry(&other)[..RECORD_ID_LEN]);
    assert_ne!(encode_index(&vary())[..RECORD_ID_LEN], encode_index(&vary()[..1].into())[..RECORD_ID_LEN]);
}

/// Puts a right checksum on edited bytes, so that the parser itself meets the damage.
fn resealed(record: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = record[..record.len() - 4].to_vec();
    edit(&mut bytes);
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    bytes.into()
}

#[test]
fn an_unknown_version_is_a_miss() {
    assert_eq!(Record::decode(resealed(&encode_entry(&plain()), |bytes| bytes[2] = 4)), None);
}

#[test]
fn any_changed_or_missing_byte_is_a_miss() {
    let record = encode_entry(&variant());
    for index in 0..record.len() {
        let mut changed = record.to_vec();
        changed[index] ^= 1;
        assert_eq!(Record::decode(changed.into()), None, "byte {index} changed");
        assert_eq!(Record::decode(record.slice(..index)), None, "cut at {index}");
    }
}

#[test]
fn a_huge_length_anywhere_yields_no_more_than_was_there() {
    let record = encode_entry(&variant());
    for index in 4..record.len() - 8 {
        if let Some(Record::Entry(meta, content)) =
            Record::decode(resealed(&record, |bytes| bytes[index..index + 4].fill(0xff)))
        {
            let entry = Entry::from_store(meta, content);
            assert!(
                encode_entry(&entry).len() <= record.len()
                    && entry.meta.scope.targets.capacity() <= record.len()
            );
        }
    }
}

fn any_headers() -> impl Strategy<Value = HeaderMap> {
    let line = ("[a-c-]{1,3}", vec(prop_oneof![0x20..0x7f_u8, 0x80..=0xff_u8], 0..20));
    vec(line, 0..6).prop_map(|lines| {
        lines.into_iter().map(|(name, value)| (name.try_into().unwrap(), value.try_into().unwrap())).collect()
    })
}

#[test]
fn a_small_body_lies_behind_its_headers_and_a_large_one_is_not_copied() {
    let headers = [(http::header::ETAG, http::HeaderValue::from_static("\"1\""))].into_iter().collect();
    for (length, is_copied) in [(1, true), (4096, true), (4097, false)] {
        let body = Bytes::from(vec![7; length]);
        let stored =
            StoredResponse::new(http::StatusCode::OK, &headers, StoredBody::Whole(body.clone()), None);
        assert_eq!((stored.headers.to_map(), stored.body.bytes()), (headers.clone(), &body));
        assert_eq!(stored.body.bytes().as_ptr() != body.as_ptr(), is_copied);
        let end_of_headers = stored.headers.to_map()["etag"].as_bytes().as_ptr_range().end;
        assert_eq!(stored.body.bytes().as_ptr() == end_of_headers, is_copied);
    }
}

#[test]
fn a_body_is_shared_only_with_a_record_that_has_it() {
    for filled_by in [None, Some(super::ids::NodeId::random())] {
        let mut entry = variant();
        entry.meta.filled_by = filled_by;
        entry.meta.provenance = Provenance::of(b"hhost\n");
        let record = encode_entry(&entry);
        let other = resealed(&record, |bytes| bytes.push(0));
        assert!(!share_record(&entry.meta, &mut entry.content, &other));
        assert!(share_record(&entry.meta, &mut entry.content, &record));
        assert!(record.as_ptr_range().contains(&entry.content.body.bytes().as_ptr()));
        assert_eq!(encode_entry(&entry), record);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_entry_survives_a_round_trip(
        headers in any_headers(),
        trailers in prop::option::of(any_headers()),
        body in vec(any::<u8>(), 0..300),
        status in 100..1000_u16,
        fresh_until: u64,
        targets: Vec<u64>,
    ) {
        let mut entry = Entry::from_store(variant().meta, StoredResponse::new(status.try_into().unwrap(), &headers, StoredBody::Whole(body.into()), trailers.as_ref()));
        entry.meta.life.fresh_until = Timestamp(fresh_until);
        entry.meta.scope.targets = targets.into_iter().map(Target).collect();
        prop_assert_eq!(Record::decode(encode_entry(&entry)), record(entry));
    }

    #[test]
    fn damage_under_a_right_checksum_is_a_miss_or_a_record_that_encodes(
        edits in vec(any::<(prop::sample::Index, u8)>(), 1..8),
    ) {
        let damaged = resealed(&encode_entry(&variant()), |bytes| {
            edits.iter().for_each(|(index, byte)| *index.get_mut(bytes) = *byte);
        });
        if let Some(Record::Entry(meta, content)) = Record::decode(damaged) {
 let entry = Entry::from_store(meta, content);
            prop_assert_eq!(Record::decode(encode_entry(&entry)), record(entry));
        }
    }
}
