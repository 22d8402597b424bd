//! Tags that a handler gives its response.

/// Tags on one response. With more it is not stored, since a dropped tag would dodge its purge.
pub(crate) const MAX_TAGS: usize = 8192;

/// A response extension that tags the entry for [`Purge::tag`](crate::Purge::tag), without sending a header.
///
/// Tags are case-sensitive. As in `Surrogate-Key`, spaces and commas separate them.
///
/// ```
/// let mut response = http::Response::new("Corner shop");
/// tower_stampede::Tags::new(["shops", "shop-1"]).add_to(response.extensions_mut());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tags(Vec<String>);

impl Tags {
    /// Collects the tags. A response with over 8,192 is not stored.
    pub fn new(tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(tags.into_iter().map(Into::into).collect())
    }

    /// Adds them to those that a response has. As an axum response part they do the same, whereas inserting
    /// the extension replaces the others.
    pub fn add_to(self, extensions: &mut http::Extensions) {
        extensions.get_or_insert(Self(Vec::new())).0.extend(self.0);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0
            .iter()
            .flat_map(|tags| tags.split(separates_tags))
            .filter(|tag| !tag.is_empty())
            .map(str::as_bytes)
    }
}

fn separates_tags(character: char) -> bool {
    character == ',' || character.is_ascii_whitespace()
}
