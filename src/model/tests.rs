//! The stored format: round trips, damaged bytes, and the fixtures that later releases must open.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, StatusCode};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::entry::*;
use super::ids::{Digest, Stamp, Target};
use super::reason::Reason;
use super::time::Timestamp;
use crate::store::RECORD_ID_LEN;

fn headers(lines: &[(&'static str, &[u8])]) -> HeaderMap {
    lines.iter().map(|(name, value)| (HeaderName::from_static(name), (*value).try_into().unwrap())).collect()
}

fn vary() -> Vary {
    Arc::new([http::header::ACCEPT_ENCODING, HeaderName::from_static("x-tier")])
}

fn plain() -> Entry {
    Entry {
        id: Uuid::from_bytes([1; 16]),
        url: Digest([2; 32]),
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
        status: StatusCode::OK,
        headers: headers(&[("link", b"a"), ("link", b"b"), ("x-name", b"caf\xe9")]),
        trailers: None,
        body: Bytes::from_static(b"\0\xffshop"),
        provenance: Provenance::default(),
    }
}

fn variant() -> Entry {
    let seconds = Duration::from_secs;
    Entry {
        variant: Some(Variant { vary: vary(), digest: Digest([4; 32]) }),
        life: Life {
            initial_age: seconds(5),
            stale_while_revalidate: Some(seconds(30)),
            stale_if_error: Some(seconds(600)),
            strict: true,
            ..plain().life
        },
        public: true,
        warmed: false,
        status: StatusCode::NOT_FOUND,
        trailers: Some(headers(&[("grpc-status", b"0")])),
        ..plain()
    }
}

fn sets_cookie() -> Unshareable {
    Unshareable { reason: Reason::SetCookie, stray: false, variant: None }
}

/// Never change these files: they are what version 1 wrote.
macro_rules! fixture {
    ($name:literal) => {
        Bytes::from_static(include_bytes!(concat!("../../tests/fixtures/records-v1/", $name, ".bin")))
    };
}

#[test]
fn the_records_of_version_1_open() {
    assert_eq!(Record::decode(fixture!("entry")), Some(Record::Entry(plain())));
    assert_eq!(Record::decode(fixture!("variant")), Some(Record::Entry(variant())));
    assert_eq!(Record::decode(fixture!("index")), Some(Record::Index(vary())));
    assert_eq!(Scope::decode(fixture!("listing")), Some(plain().scope));
    assert_eq!(Note::decode(fixture!("note-unshareable")), Some(Note::Unshareable(sets_cookie())));
    assert_eq!(Note::decode(fixture!("note-failed")), Some(Note::Unstored(Arc::new(plain()))));
    assert_eq!(Note::decode(fixture!("note-broken")), Some(Note::Broken));
    assert_eq!(Note::decode(fixture!("note-timed-out")), Some(Note::TimedOut));
}

#[test]
fn this_release_writes_version_1() {
    assert_eq!(plain().encode(), fixture!("entry"));
    assert_eq!(variant().encode(), fixture!("variant"));
    assert_eq!(Record::encode_index(&vary()), fixture!("index"));
    assert_eq!(plain().scope.encode(), fixture!("listing"));
    assert_eq!(Note::Unshareable(sets_cookie()).encode(), fixture!("note-unshareable"));
    assert_eq!(Note::Unstored(Arc::new(plain())).encode(), fixture!("note-failed"));
    assert_eq!(Note::Broken.encode(), fixture!("note-broken"));
    assert_eq!(Note::TimedOut.encode(), fixture!("note-timed-out"));
}

#[test]
fn additions_follow_all_that_the_first_release_reads() {
    let content = |record: Bytes| record[..record.len() - 4].to_vec();
    let entry = Entry { provenance: Provenance("cga\nhcookie\n".into()), ..plain() };
    assert_eq!(
        content(entry.encode()),
        [&content(fixture!("entry"))[..], b"\0\0\0\x0ccga\nhcookie\n"].concat()
    );
    assert_eq!(Record::decode(entry.encode()), Some(Record::Entry(entry)));

    let note = Note::Unshareable(Unshareable { stray: true, variant: variant().variant, ..sets_cookie() });
    assert!(note.encode().starts_with(&content(fixture!("note-unshareable"))));
    assert_eq!(Note::decode(note.encode()), Some(note));
}

#[test]
fn the_leading_bytes_tell_records_apart() {
    let other = Entry { id: Uuid::from_u128(plain().id.as_u128() + 1), ..plain() };
    assert_ne!(plain().encode()[..RECORD_ID_LEN], other.encode()[..RECORD_ID_LEN]);
    assert_ne!(
        Record::encode_index(&vary())[..RECORD_ID_LEN],
        Record::encode_index(&vary()[..1].into())[..RECORD_ID_LEN]
    );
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
    assert_eq!(Record::decode(resealed(&plain().encode(), |bytes| bytes[2] = 2)), None);
}

#[test]
fn any_changed_or_missing_byte_is_a_miss() {
    let record = variant().encode();
    for index in 0..record.len() {
        let mut changed = record.to_vec();
        changed[index] ^= 1;
        assert_eq!(Record::decode(changed.into()), None, "byte {index} changed");
        assert_eq!(Record::decode(record.slice(..index)), None, "cut at {index}");
    }
}

#[test]
fn a_huge_length_anywhere_yields_no_more_than_was_there() {
    let record = variant().encode();
    for index in 4..record.len() - 8 {
        if let Some(Record::Entry(entry)) =
            Record::decode(resealed(&record, |bytes| bytes[index..index + 4].fill(0xff)))
        {
            assert!(entry.encode().len() <= record.len() && entry.scope.targets.capacity() <= record.len());
        }
    }
}

fn any_headers() -> impl Strategy<Value = HeaderMap> {
    let line = ("[a-c-]{1,3}", vec(prop_oneof![0x20..0x7f_u8, 0x80..=0xff_u8], 0..20));
    vec(line, 0..6).prop_map(|lines| {
        lines.into_iter().map(|(name, value)| (name.try_into().unwrap(), value.try_into().unwrap())).collect()
    })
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
        let mut entry = Entry { headers, trailers, body: body.into(), status: status.try_into().unwrap(), ..variant() };
        entry.life.fresh_until = Timestamp(fresh_until);
        entry.scope.targets = targets.into_iter().map(Target).collect();
        prop_assert_eq!(Record::decode(entry.encode()), Some(Record::Entry(entry)));
    }

    #[test]
    fn damage_under_a_right_checksum_is_a_miss_or_a_record_that_encodes(
        edits in vec(any::<(prop::sample::Index, u8)>(), 1..8),
    ) {
        let damaged = resealed(&variant().encode(), |bytes| {
            edits.iter().for_each(|(index, byte)| *index.get_mut(bytes) = *byte);
        });
        if let Some(Record::Entry(entry)) = Record::decode(damaged) {
            prop_assert_eq!(Record::decode(entry.encode()), Some(Record::Entry(entry)));
        }
    }
}
