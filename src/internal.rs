//! What `stampede-gateway` needs of the library beyond its public API. Any release may change it.

pub use crate::common::*;
use crate::http::rules::rewrite::Rewrites;
pub use crate::stats::series;

/// Whether a layer that strips these cookies removes the one called `name`.
pub fn strips_cookie(patterns: &[String], name: &str) -> bool {
    let rewrites = Rewrites { stripped_cookies: patterns.to_vec(), ..Rewrites::default() };
    !rewrites.keeps_cookie(name.as_bytes(), [&[]; 3])
}
