//! The words of a command, as they go on the wire.

use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

use super::outgoing::Outgoing;
use crate::model::ids::Digest;

/// About 2,000 years. Redis refuses an expiry that overflows its clock.
const MAX_MILLIS: u128 = 1 << 46;

macro_rules! words {
    ($($word:expr),* $(,)?) => { $crate::store::redis::word::Words::default()$(.and(&$word))* };
}
pub(super) use words;

#[derive(Default)]
pub(super) struct Words {
    count: usize,
    encoded: Outgoing,
}

impl Words {
    pub(super) fn and(mut self, word: &(impl Word + ?Sized)) -> Self {
        word.add_to(&mut self);
        self
    }

    fn push(&mut self, word: &[u8]) {
        self.push_with(word.len(), |out| out.copy(word));
    }

    fn push_with(&mut self, length: usize, write: impl FnOnce(&mut Outgoing)) {
        write_count(b'$', length, &mut self.encoded);
        write(&mut self.encoded);
        self.encoded.copy(b"\r\n");
        self.count += 1;
    }
}

/// Writes one command, which has the words of all the parts.
pub(super) fn write_command(parts: &[&Words], out: &mut Outgoing) {
    write_count(b'*', parts.iter().map(|part| part.count).sum(), out);
    for part in parts {
        out.extend(&part.encoded);
    }
}

fn write_count(kind: u8, count: usize, out: &mut Outgoing) {
    out.copy(&[kind]);
    out.copy(itoa::Buffer::new().format(count).as_bytes());
    out.copy(b"\r\n");
}

pub(super) trait Word {
    fn add_to(&self, words: &mut Words);
}

impl<T: Word + ?Sized> Word for &T {
    fn add_to(&self, words: &mut Words) {
        T::add_to(self, words);
    }
}

impl Word for [u8] {
    fn add_to(&self, words: &mut Words) {
        words.push(self);
    }
}

impl Word for Bytes {
    fn add_to(&self, words: &mut Words) {
        words.push_with(self.len(), |out| out.share(self));
    }
}

impl Word for str {
    fn add_to(&self, words: &mut Words) {
        words.push(self.as_bytes());
    }
}

impl Word for String {
    fn add_to(&self, words: &mut Words) {
        words.push(self.as_bytes());
    }
}

impl Word for bool {
    fn add_to(&self, words: &mut Words) {
        words.push(if *self { b"1" } else { b"0" });
    }
}

impl Word for u64 {
    fn add_to(&self, words: &mut Words) {
        itoa::Buffer::new().format(*self).add_to(words);
    }
}

impl Word for usize {
    fn add_to(&self, words: &mut Words) {
        (*self as u64).add_to(words);
    }
}

/// In milliseconds, and at least one, since Redis refuses an expiry of 0.
impl Word for Duration {
    fn add_to(&self, words: &mut Words) {
        (self.as_millis().clamp(1, MAX_MILLIS) as u64).add_to(words);
    }
}

impl Word for Uuid {
    fn add_to(&self, words: &mut Words) {
        self.hyphenated().encode_lower(&mut Uuid::encode_buffer()).add_to(words);
    }
}

impl Word for Digest {
    fn add_to(&self, words: &mut Words) {
        words.push(self.hex().as_bytes());
    }
}

/// The scripts take an empty word for none, and so for "without end".
impl<T: Word> Word for Option<T> {
    fn add_to(&self, words: &mut Words) {
        match self {
            Some(word) => word.add_to(words),
            None => words.push(b""),
        }
    }
}

impl<T: Word> Extend<T> for Words {
    fn extend<I: IntoIterator<Item = T>>(&mut self, more: I) {
        for word in more {
            word.add_to(self);
        }
    }
}

impl<T: Word> FromIterator<T> for Words {
    fn from_iter<I: IntoIterator<Item = T>>(all: I) -> Self {
        let mut words = Self::default();
        words.extend(all);
        words
    }
}
