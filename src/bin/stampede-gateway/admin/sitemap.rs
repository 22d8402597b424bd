//! Reads a sitemap or an index of sitemaps (sitemaps.org), as XML or as text, which may be gzipped.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use roxmltree::{Document, Error, Node, ParsingOptions};
use serde::{Deserialize, Serialize};
use url::{ParseError, Url};

/// The protocol's own limit, before compression.
pub const LARGEST: usize = 50 << 20;

/// Elements and texts, which take about 80 bytes each. It leaves 50 for each of 50,000 URLs.
const MOST_NODES: u32 = 2_500_000;

/// In one file, where the protocol allows 50,000.
const MOST_URLS: usize = 1_000_000;

#[derive(Default, Deserialize, Serialize)]
pub struct Sitemap {
    pub urls: Vec<String>,
    /// Those that an index lists.
    pub sitemaps: Vec<String>,
    /// Why some of its URLs may be missing.
    pub flaws: Vec<String>,
}

/// `base` is the sitemap's own URL. The error says why nothing of it can be read.
pub fn read(bytes: &[u8], name: &str, base: Option<&Url>) -> Result<Sitemap, String> {
    let mut sitemap = Sitemap::default();
    let mut unzipped = Vec::new();
    let mut bytes = bytes;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        if let Err(error) = MultiGzDecoder::new(bytes).take(LARGEST as u64 + 1).read_to_end(&mut unzipped) {
            sitemap.flaws.push(format!("cannot read all of {name}: {error}"));
        }
        bytes = &unzipped;
    }
    if bytes.len() > LARGEST {
        return Err(format!("{name} is over {}", bytesize::ByteSize(LARGEST as u64)));
    }
    // Bytes that are not UTF-8 spoil only the URL that they are in.
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let text =
        text.trim_start_matches(|character: char| character.is_whitespace() || character == '\u{feff}');
    if text.starts_with('<') || text.contains("<urlset") || text.contains("<sitemapindex") {
        sitemap.read_xml(text, name, base)?;
    } else {
        let lines = text.split(['\r', '\n']).map(str::trim);
        let places = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned);
        sitemap.urls = sitemap.resolve(places, name, base);
    }
    Ok(sitemap)
}

impl Sitemap {
    fn read_xml(&mut self, xml: &str, name: &str, base: Option<&Url>) -> Result<(), String> {
        let options = ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
        let document = match Document::parse_with_options(xml, options) {
            Ok(document) => document,
            Err(Error::NodesLimitReached) => {
                return Err(format!("{name} has over {MOST_NODES} elements and texts; split it"));
            }
            Err(error) => {
                self.flaws.push(format!("{name} is not XML: {error}"));
                let places = self.resolve(salvage(xml), name, base);
                *(if xml.contains("<sitemapindex") { &mut self.sitemaps } else { &mut self.urls }) = places;
                return Ok(());
            }
        };
        let root = document.root_element();
        // An image's or a video's `loc` lies deeper, and in another namespace.
        let places = root.children().flat_map(|item| item.children()).filter(|place| {
            place.tag_name().name() == "loc" && place.tag_name().namespace() == root.tag_name().namespace()
        });
        let places = self.resolve(places.map(text_of), name, base);
        match root.tag_name().name() {
            "urlset" => self.urls = places,
            "sitemapindex" => self.sitemaps = places,
            other => {
                return Err(format!(
                    "{name} is no sitemap: it starts with <{other}>, and not with <urlset> or <sitemapindex>"
                ));
            }
        }
        Ok(())
    }

    /// Makes relative URLs absolute. One that is malformed stays as it is, for its reader to report.
    fn resolve(
        &mut self,
        places: impl Iterator<Item = String>,
        name: &str,
        base: Option<&Url>,
    ) -> Vec<String> {
        let mut urls = Vec::new();
        let mut bytes = 0;
        for place in places {
            let is_clean = !place.is_empty()
                && !place.contains(|it: char| it.is_whitespace() || it == char::REPLACEMENT_CHARACTER);
            let is_relative = is_clean && Url::parse(&place) == Err(ParseError::RelativeUrlWithoutBase);
            let joined = base.filter(|_| is_relative).and_then(|base| base.join(&place).ok());
            let url = joined.map_or(place, String::from);
            bytes += url.len();
            if urls.len() == MOST_URLS || bytes > LARGEST {
                self.flaws.push(format!("only the first {} URLs of {name} are read; split it", urls.len()));
                break;
            }
            urls.push(url);
        }
        urls
    }
}

fn text_of(element: Node<'_, '_>) -> String {
    let parts = element.children().filter(Node::is_text).filter_map(|part| part.text());
    parts.collect::<String>().trim().to_owned()
}

/// The whole `loc` elements of a document that is broken, most often by a bare `&` or by being cut short.
fn salvage(xml: &str) -> impl Iterator<Item = String> {
    let outside_comments = xml.split("<!--").enumerate().filter_map(|(index, piece)| match index {
        0 => Some(piece),
        _ => Some(piece.split_once("-->")?.1),
    });
    let starts = outside_comments.flat_map(|piece| piece.split("<loc>").skip(1));
    starts.filter_map(|start| start.split_once("</loc>")).map(|(content, _)| {
        let element = format!("<loc>{content}</loc>");
        let options = ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
        match Document::parse_with_options(&element, options) {
            Ok(document) => text_of(document.root_element()),
            Err(_) => content.trim().replace("&amp;", "&"),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parsed_tree_is_bounded() {
        let xml = format!("<urlset>{}</urlset>", "<a/>.".repeat(MOST_NODES as usize / 2));
        assert!(read(xml.as_bytes(), "map", None).is_err_and(|error| error.contains("split it")));
    }
}
