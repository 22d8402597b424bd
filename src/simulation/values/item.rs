//! What is cached: prices, totals that are made from prices, and receipts that are made from totals.

/// Every kind has the same keys, so a mix-up of two caches' names would show.
pub(super) const KEYS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum Kind {
    Price,
    Total,
    /// A page, and not a value.
    Receipt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) struct Item(pub(in crate::simulation) Kind, pub(in crate::simulation) u8);

impl Kind {
    /// The kind and the keys of what these items are made from.
    pub(super) fn parts(self, keys: &[u8]) -> Option<(Self, Vec<u8>)> {
        match self {
            Self::Price => None,
            Self::Total => {
                Some((Self::Price, keys.iter().flat_map(|key| [*key, (key + 1) % KEYS]).collect()))
            }
            Self::Receipt => Some((Self::Total, keys.to_vec())),
        }
    }
}

impl Item {
    /// No two kinds share a tag, so one reaches another kind only by inheritance.
    pub(in crate::simulation) fn tag(self) -> &'static str {
        match self {
            Self(Kind::Price, key) if key % 2 == 0 => "even",
            Self(Kind::Price, _) => "odd",
            Self(Kind::Total, _) => "totals",
            Self(Kind::Receipt, _) => "receipts",
        }
    }
}

/// What a purge names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::simulation) enum Subject {
    Key(Item),
    Tag(&'static str),
}

impl Subject {
    pub(in crate::simulation) fn names(self, item: Item) -> bool {
        self == Self::Key(item) || self == Self::Tag(item.tag())
    }
}
