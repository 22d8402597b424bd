//! Which query parameters are part of the key.

use super::{pattern, syntax};

/// A choice of parameters by name. A trailing `*` matches a prefix.
#[derive(Clone, Debug, Default)]
pub(crate) enum QueryFilter {
    #[default]
    All,
    Except(Vec<String>),
    Only(Vec<String>),
}

impl QueryFilter {
    /// Whether one `name=value` piece of a query stays in the key.
    ///
    /// In doubt it stays: that can cost a fill, while dropping it can serve the wrong page.
    pub(crate) fn keeps(&self, pair: &str) -> bool {
        matches!(self, Self::All) || names(pair).any(|name| self.keeps_name(name))
    }

    pub(crate) fn keeps_name(&self, name: &[u8]) -> bool {
        match self {
            Self::All => true,
            Self::Except(dropped) => !pattern::is_listed(dropped, name),
            Self::Only(kept) => pattern::may_be_listed(kept, name),
        }
    }

    /// The names of the parameters that it leaves out of the key.
    pub(crate) fn ignored<'a>(&'a self, query: Option<&'a str>) -> impl Iterator<Item = &'a [u8]> {
        let pairs = query.into_iter().flat_map(|query| query.split('&'));
        pairs.filter(|pair| !self.keeps(pair)).flat_map(names)
    }
}

/// Some servers also split at `;`, so `utm_source=x;id=2` can select another page.
fn names(pair: &str) -> impl Iterator<Item = &[u8]> {
    pair.split(';').map(|part| syntax::cut(part.as_bytes(), b'=').0)
}
