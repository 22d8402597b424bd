//! The settings that change a request before the cache and the inner service see it.

use http::HeaderValue;

use super::{CacheLayer, strings, well_formed_or_all};
use crate::common::defaults::MAX_CODINGS;
use crate::common::name_pattern;

/// # Changing requests
///
/// The settings for cookies hold for every request that passes the layer, writes too. The others leave alone a request
/// that bypasses the cache, and one that is signed. A name that ends in `*` is a prefix, and several calls combine.
impl CacheLayer {
    /// Removes all other cookies, so that they neither count as credentials nor split a page that varies
    /// by `Cookie`. Identity, bypass and partition cookies stay too.
    ///
    /// ```
    /// # use tower_stampede::{Cache, CacheLayer};
    /// let layer = CacheLayer::new(&Cache::in_memory()).keep_cookies(["sessionid", "csrftoken"]);
    /// ```
    pub fn keep_cookies(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|policy| {
            policy.rewrites.kept_cookies.get_or_insert_default().extend(well_formed_or_all(names))
        })
    }

    /// Removes these cookies, even if another setting names them.
    pub fn strip_cookies(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|policy| policy.rewrites.stripped_cookies.extend(well_formed(names)))
    }

    /// Removes these query parameters. Unlike with [`ignore_query_params`](Self::ignore_query_params), the inner service
    /// does not get them, so none can end up in a shared page. A redirect within the site gets each visitor's own back.
    pub fn strip_query_params(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|policy| policy.rewrites.stripped_params.extend(well_formed(names)))
    }

    /// Sorts the query by name. The values of a repeated name keep their order. It is off by default.
    pub fn sort_query(self, sort: bool) -> Self {
        self.with(|policy| policy.rewrites.sorts_query = sort)
    }

    /// Reduces `Accept-Encoding` to those of these codings that the client accepts, in this order, and removes it if there
    /// is none. It takes up to six. A [`warm`](crate::warm())-up loads each combination of them, and the plain page.
    pub fn encodings(self, codings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let coding = |name: String| {
            let coding = name_pattern::coding(&name).and_then(|coding| HeaderValue::try_from(coding).ok());
            coding.or_else(|| {
                tracing::warn!(name, "this is not one content coding, such as gzip, so it is left out");
                None
            })
        };
        self.with(|policy| {
            for name in strings(codings).into_iter().filter_map(coding) {
                if !policy.rewrites.encodings.add(name) {
                    tracing::warn!("there are over {MAX_CODINGS} encodings, so a further one is left out");
                }
            }
        })
    }
}

fn well_formed(names: impl IntoIterator<Item = impl Into<String>>) -> impl Iterator<Item = String> {
    strings(names).into_iter().filter(|name| {
        let mistake = name_pattern::check(name).err();
        mistake
            .inspect(|_| {
                tracing::warn!(
                    name,
                    "this is not the name of one cookie or query parameter, so it strips nothing"
                )
            })
            .is_none()
    })
}
