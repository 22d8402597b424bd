//! The arguments of a command. Most need no allocation.

use std::time::Duration;

use bytes::Bytes;
use fred::types::Value;
use uuid::Uuid;

use crate::model::ids::Digest;

/// About 2,000 years. Redis refuses an expiry that overflows its clock.
const MAX_MILLIS: u128 = 1 << 46;

macro_rules! words {
    ($($word:expr),* $(,)?) => { vec![$($crate::store::redis::word::Word::into_word($word)),*] };
}
pub(super) use words;

pub(super) trait Word {
    fn into_word(self) -> Value;
}

impl Word for Value {
    fn into_word(self) -> Value {
        self
    }
}

impl Word for Bytes {
    fn into_word(self) -> Value {
        Value::Bytes(self)
    }
}

impl Word for &'static str {
    fn into_word(self) -> Value {
        Value::from_static_str(self)
    }
}

impl Word for String {
    fn into_word(self) -> Value {
        Value::Bytes(self.into())
    }
}

impl Word for bool {
    fn into_word(self) -> Value {
        if self { "1" } else { "0" }.into_word()
    }
}

impl Word for u64 {
    fn into_word(self) -> Value {
        i64::try_from(self).map_or_else(|_| self.to_string().into_word(), Value::Integer)
    }
}

impl Word for usize {
    fn into_word(self) -> Value {
        (self as u64).into_word()
    }
}

/// In milliseconds, and at least one, since Redis refuses an expiry of 0.
impl Word for Duration {
    fn into_word(self) -> Value {
        Value::Integer(self.as_millis().clamp(1, MAX_MILLIS) as i64)
    }
}

impl Word for Uuid {
    fn into_word(self) -> Value {
        Bytes::copy_from_slice(self.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes())
            .into_word()
    }
}

impl Word for &Digest {
    fn into_word(self) -> Value {
        Bytes::copy_from_slice(self.hex().as_bytes()).into_word()
    }
}

/// The scripts take an empty word for none, and so for "without end".
impl<T: Word> Word for Option<T> {
    fn into_word(self) -> Value {
        self.map_or_else(|| "".into_word(), T::into_word)
    }
}
