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
        // Some servers also split at `;`, so `utm_source=x;id=2` can select another page.
        let mut names = pair.split(';').map(|part| syntax::cut(part.as_bytes(), b'=').0);
        match self {
            Self::All => true,
            Self::Except(dropped) => names.any(|name| !pattern::is_listed(dropped, name)),
            Self::Only(kept) => names.any(|name| pattern::may_be_listed(kept, name)),
        }
    }
}
