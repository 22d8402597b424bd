//! How a fill that stored nothing ended, as bytes for waiters on other nodes.

use std::sync::Arc;

use bytes::{BufMut, Bytes};

use super::decide::ending::{Blame, Certainty, Ending, Failure, Unshareable};
use crate::model::codec::{self, Content, Reader, put_bytes, put_entry, put_option, put_variant};
use crate::model::entry::Entry;
use crate::model::expiry::Class;
use crate::model::reason::Reason;

// The kinds of note.
const UNSHAREABLE: u8 = b'u';
const UNSTORED: u8 = b'f';
const FAILED: u8 = b'b';
const TIMED_OUT: u8 = b't';

pub(crate) fn encode<C: Content>(ending: &Ending<C>) -> Bytes {
    match ending {
        Ending::Unshareable(Unshareable { reason, certainty, variant }) => codec::seal(UNSHAREABLE, |out| {
            put_bytes(out, reason.as_str().as_bytes());
            out.put_u8(*certainty as u8);
            put_option(out, variant.as_ref(), put_variant);
        }),
        Ending::Unstored(entry) | Ending::Failed(Failure { response: Some(entry), .. }) => {
            codec::seal(UNSTORED, |out| put_option(out, Some((&entry.meta, &entry.content)), put_entry))
        }
        Ending::Failed(Failure { blame: Blame::Caller, .. }) => codec::seal(UNSTORED, |out| out.put_u8(0)),
        Ending::Failed(Failure { reason: Reason::Timeout, .. }) => codec::seal(TIMED_OUT, |_| ()),
        _ => codec::seal(FAILED, |_| ()),
    }
}

/// A failure that is one node's leaves no note, so any other is its caller's or the fleet's.
pub(crate) fn decode<C: Content>(note: Bytes, class: fn(&C) -> Class) -> Option<Ending<C>> {
    let failure = |reason, blame| Failure { blame, ..Failure::new(reason) };
    Some(match codec::unseal(note)? {
        (UNSHAREABLE, reader) => Ending::Unshareable(unshareable(reader)?),
        (UNSTORED, mut reader) => match reader.option(Reader::entry::<C>)? {
            Some((meta, content)) if class(&content) == Class::Failure => Ending::Failed(Failure {
                status: content.failing_status(),
                response: Some(Arc::new(Entry::filled(meta, content, 0))),
                ..failure(Reason::OriginFailed, Blame::Fleet)
            }),
            Some((meta, content)) => Ending::Unstored(Arc::new(Entry::filled(meta, content, 0))),
            None => Ending::Failed(failure(Reason::OriginFailed, Blame::Caller)),
        },
        (FAILED, _) => Ending::Failed(failure(Reason::OriginFailed, Blame::Fleet)),
        (TIMED_OUT, _) => Ending::Failed(failure(Reason::Timeout, Blame::Fleet)),
        _ => return None,
    })
}

fn unshareable(mut reader: Reader) -> Option<Unshareable> {
    let label = reader.bytes()?;
    let reason = *Reason::ALL.iter().find(|reason| reason.as_str() == label)?;
    // Before version 3, the rest may be left out.
    if reader.is_empty() {
        return Some(Unshareable { reason, certainty: Certainty::Stated, variant: None });
    }
    let [number] = reader.array()?;
    let all = [Certainty::Stated, Certainty::OfCaller, Certainty::Occasional, Certainty::Certain];
    let certainty = all.into_iter().find(|certainty| *certainty as u8 == number)?;
    Some(Unshareable { reason, certainty, variant: reader.option(Reader::variant)? })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::response::StoredResponse;
    use crate::model::tests::{fixture, plain, variant};

    fn sets_cookie() -> Unshareable {
        Unshareable { reason: Reason::SetCookie, certainty: Certainty::Stated, variant: None }
    }

    fn opened(note: Bytes) -> Ending<StoredResponse> {
        decode(note, |_| Class::Found).unwrap()
    }

    #[test]
    fn the_notes_of_version_1_open() {
        for (ending, note) in [
            (Ending::Unshareable(sets_cookie()), fixture!("note-unshareable")),
            (Ending::Unstored(Arc::new(plain())), fixture!("note-failed")),
            (Ending::failed(Reason::OriginFailed), fixture!("note-broken")),
            (Ending::failed(Reason::Timeout), fixture!("note-timed-out")),
        ] {
            assert_eq!(encode(&opened(note)), encode(&ending));
        }
    }

    #[test]
    fn an_unshareable_answer_survives_its_note() {
        let answer = Unshareable {
            certainty: Certainty::Occasional,
            variant: variant().meta.variant.map(|it| *it),
            ..sets_cookie()
        };
        let note = encode(&Ending::<StoredResponse>::Unshareable(answer.clone()));
        assert!(matches!(opened(note), Ending::Unshareable(read) if read == answer));
    }
}
