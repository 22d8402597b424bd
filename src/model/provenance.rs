//! The bytes of an entry's provenance. `rules::provenance` writes and reads them.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::memory::allocated;

/// Visitors with the same browser leave the same provenance. So the first that this process meets twice are kept for good,
/// and entries share them. That takes at most 512 KiB.
static SHARED: [Slot; 1024] = [const { Slot { last_hash: AtomicU64::new(0), text: OnceLock::new() } }; 1024];
const LONGEST_SHARED: usize = 512;

struct Slot {
    /// Of the last text that asked for the slot while it was free.
    last_hash: AtomicU64,
    text: OnceLock<Box<[u8]>>,
}

/// The names of what an entry's request had and its key left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Provenance(Cow<'static, [u8]>);

impl Provenance {
    pub(crate) fn of(text: &[u8]) -> Self {
        Self(shared(text).map_or_else(|| Cow::Owned(text.into()), Cow::Borrowed))
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The bytes of memory that are its own.
    pub(super) fn weight(&self) -> usize {
        if let Cow::Owned(text) = &self.0 { allocated(text.capacity()) } else { 0 }
    }
}

fn shared(text: &[u8]) -> Option<&'static [u8]> {
    (1..=LONGEST_SHARED).contains(&text.len()).then_some(())?;
    let hash = foldhash::fast::FixedState::default().hash_one(text);
    let slot = SHARED.get(hash as usize % SHARED.len())?;
    let is_repeat = || slot.last_hash.swap(hash, Relaxed) == hash;
    let kept = slot.text.get().or_else(|| is_repeat().then(|| slot.text.get_or_init(|| text.into())))?;
    (**kept == *text).then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_keeps_its_own_text_and_counts_it_unless_it_is_shared() {
        let texts: Vec<_> = (0..3000)
            .map(|number| format!("h{}\n", "x".repeat(number % 700) + &number.to_string()))
            .collect();
        let firsts: Vec<_> = texts.iter().map(|text| Provenance::of(text.as_bytes())).collect();
        assert!(firsts.iter().all(|it| it.weight() > 0), "a text that comes once takes no slot");
        let twice = |text: &String| [text, text].map(|text| Provenance::of(text.as_bytes()));
        let all: Vec<_> = texts.iter().map(twice).map(|[_, second]| second).collect();
        for (text, provenance) in texts.iter().zip(&all) {
            assert_eq!(provenance.bytes(), text.as_bytes());
            let is_shared = Provenance::of(text.as_bytes()).bytes().as_ptr() == provenance.bytes().as_ptr();
            assert_eq!(provenance.weight(), if is_shared { 0 } else { allocated(text.len()) });
        }
        assert!((500..=SHARED.len()).contains(&all.iter().filter(|it| it.weight() == 0).count()));
    }
}
