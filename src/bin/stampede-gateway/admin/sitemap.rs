//! Reads a sitemap or an index of sitemaps (sitemaps.org), which may be gzipped.

use flate2::read::MultiGzDecoder;
use roxmltree::{Document, Error, ParsingOptions};
use serde::{Deserialize, Serialize};

use crate::text;

/// The protocol's own limit, before compression.
pub const LARGEST: usize = 50 << 20;

/// Elements and texts, which take about 80 bytes each. It leaves 50 for each of 50,000 URLs.
const MOST_NODES: u32 = 2_500_000;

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
    let options = ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml.trim_start(), options).map_err(|error| match error {
        Error::NodesLimitReached => format!("{name} has over {MOST_NODES} elements and texts; split it"),
        _ => format!("{name} is not XML: {error}"),
    })?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parsed_tree_is_bounded() {
        let xml = format!("<urlset>{}</urlset>", "<a/>.".repeat(MOST_NODES as usize / 2));
        assert!(read(xml.as_bytes(), "map").is_err_and(|error| error.contains("split it")));
    }
}
