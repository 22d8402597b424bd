//! All that is read back from a store: entries, values, indexes, listings, chunks and notes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::engine::note;
use crate::model::chunk::{CHUNK_LEN, Chunk, Chunks};
use crate::model::codec::{self, Content, Record};
use crate::model::entry::{Life, Scope};
use crate::model::expiry;
use crate::model::response::{StoredBody, StoredResponse};
use crate::model::time::Timestamp;
use crate::value::stored::StoredValue;

/// The value of tests/fixtures/records-v1.
#[derive(Serialize, Deserialize)]
struct Shop {
    id: u32,
    name: String,
}

/// The input gets this version and a right checksum, so that the fuzzer reaches the fields.
pub fn check(version: u8, input: &[u8]) {
    let Some(([_, _, _, rest @ ..], _checksum)) = input.split_last_chunk::<4>() else { return };
    let mut record = [b"TS", &[version][..], rest].concat();
    record.extend(crc32fast::hash(&record).to_be_bytes());
    let record = Bytes::from(record);

    let readings = [
        survives_a_round_trip(&record, rewritten::<StoredResponse>),
        survives_a_round_trip(&record, rewritten::<StoredValue<Shop>>),
        survives_a_round_trip(&record, |record| Scope::decode(record).map(|scope| scope.encode())),
        survives_a_round_trip(&record, rewritten_chunk),
    ];
    // An earlier version gains a body's kind or a fingerprint, and the length of a provenance.
    assert!(readings.iter().flatten().all(|written| written.len() <= record.len() + 8), "it grew");
    let note = survives_a_round_trip(&record, |note| {
        note::decode::<StoredResponse>(note, |_| expiry::Class::Found).map(|ending| note::encode(&ending))
    });
    assert!(readings.iter().chain([&note]).flatten().count() <= 1, "it is of two kinds");

    if let Some(Record::<StoredResponse>::Entry(meta, response)) = Record::decode(record) {
        assert!(version > 1 || matches!(response.body, StoredBody::Whole(_)));
        assert!(!matches!(response.body, StoredBody::Sliced { slice: 0, .. }));
        let written = codec::encode_with(&meta, &response);
        assert_eq!(Record::decode(written), Some(Record::Entry(meta, response)));
    }
}

/// What was read must be written in a form that reads as the same.
fn survives_a_round_trip(record: &Bytes, rewrite: fn(Bytes) -> Option<Bytes>) -> Option<Bytes> {
    let written = rewrite(record.clone())?;
    assert_eq!(rewrite(written.clone()).as_ref(), Some(&written));
    assert_eq!(rewrite(written.slice(..written.len() - 1)), None, "a cut record was read");
    Some(written)
}

fn rewritten<C: Content>(record: Bytes) -> Option<Bytes> {
    Some(match Record::<C>::decode(record)? {
        Record::Entry(meta, content) => {
            content.chunks().into_iter().for_each(check_lengths);
            check_times(&meta.life);
            codec::encode_with(&meta, &content)
        }
        // These are the same for any content, so only one reading counts them.
        _ if C::KIND != StoredResponse::KIND => return None,
        Record::Index(vary) => codec::encode_index(&vary),
        Record::Spilled(chunks) => {
            check_lengths(&chunks);
            codec::encode_spilled(uuid::Uuid::nil(), &chunks)
        }
    })
}

fn rewritten_chunk(record: Bytes) -> Option<Bytes> {
    let chunk = Chunk::decode(record)?;
    assert!(!matches!(&chunk, Chunk::Data(data) if data.is_empty() || data.len() > CHUNK_LEN));
    Some(chunk.encode())
}

fn check_lengths(chunks: &Chunks) {
    assert!(chunks.lengths.iter().all(|length| (1..=CHUNK_LEN).contains(&(*length as usize))));
}

fn check_times(life: &Life) {
    let now = Timestamp(1_700_000_000_000_000);
    assert!(expiry::age(life, now) >= life.initial_age.get());
    assert_eq!(expiry::seconds_left(life, now) < 0, life.fresh_until < now);
    assert!(expiry::next_tick(life, now) > now);
}
