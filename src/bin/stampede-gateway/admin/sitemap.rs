//! Reads a sitemap or an index of sitemaps (sitemaps.org), which may be gzipped.

use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use crate::cli::text;

/// The protocol's own limit, before compression.
pub const LARGEST: usize = 50 << 20;

#[derive(Default, Deserialize, Serialize)]
pub struct Sitemap {
    pub urls: Vec<String>,
    /// Those that an index lists.
    pub sitemaps: Vec<String>,
}

pub fn read(bytes: &[u8], name: &str) -> Result<Sitemap, String> {
    let xml = if bytes.starts_with(&[0x1f, 0x8b]) {
        text::read(MultiGzDecoder::new(bytes), name, LARGEST as u64)
    } else {
        text::read(bytes, name, LARGEST as u64)
    }?;
    let document = roxmltree::Document::parse(xml.trim_start())
        .map_err(|error| format!("{name} is not XML: {error}"))?;
    let root = document.root_element();
    // An image's or a video's `loc` lies deeper, and in another namespace.
    let places = root.children().flat_map(|item| item.children());
    let places = places.filter(|place| {
        place.tag_name().name() == "loc" && place.tag_name().namespace() == root.tag_name().namespace()
    });
    let urls = places
        .map(|place| {
            place
                .children()
                .filter(|part| part.is_text())
                .filter_map(|part| part.text())
                .collect::<String>()
                .trim()
                .to_owned()
        })
        .collect();
    match root.tag_name().name() {
        "urlset" => Ok(Sitemap { urls, ..Sitemap::default() }),
        "sitemapindex" => Ok(Sitemap { sitemaps: urls, ..Sitemap::default() }),
        other => Err(format!(
            "{name} is no sitemap: it starts with <{other}>, and not with <urlset> or <sitemapindex>"
        )),
    }
}
