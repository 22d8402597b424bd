//! The bytes of an entry's provenance. `rules::provenance` writes and reads them.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::OnceLock;

use super::memory::allocated;

/// Visitors with the same browser leave the same provenance. So the first that this process meets are kept for good, and
/// entries share them. That takes at most 512 KiB.
static SHARED: [OnceLock<Box<[u8]>>; 1024] = [const { OnceLock::new() }; 1024];
const LONGEST_SHARED: usize = 512;

/// The names of what an entry's request had and its key left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Provenance(Cow<'static, [u8]>);

impl Provenance {
    pub(crate) fn of(text: &[u8]) -> Self {
        let index = || foldhash::fast::FixedState::default().hash_one(text) as usize % SHARED.len();
        let slot = (1..=LONGEST_SHARED).contains(&text.len()).then(|| SHARED.get(index())).flatten();
        match slot.map(|slot| &**slot.get_or_init(|| text.into())) {
            Some(shared) if shared == text => Self(Cow::Borrowed(shared)),
            _ => Self(Cow::Owned(text.into())),
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_keeps_its_own_text_and_counts_it_unless_it_is_shared() {
        let texts: Vec<_> = (0..3000)
            .map(|number| format!("h{}\n", "x".repeat(number % 700) + &number.to_string()))
            .collect();
        let all: Vec<_> = texts.iter().map(|text| Provenance::of(text.as_bytes())).collect();
        for (text, provenance) in texts.iter().zip(&all) {
            assert_eq!(provenance.bytes(), text.as_bytes());
            let is_shared = Provenance::of(text.as_bytes()).bytes().as_ptr() == provenance.bytes().as_ptr();
            assert_eq!(provenance.weight(), if is_shared { 0 } else { allocated(text.len()) });
        }
        assert!((500..=SHARED.len()).contains(&all.iter().filter(|it| it.weight() == 0).count()));
    }
}
