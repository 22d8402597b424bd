//! Finds a request's route, in a time that depends on its path and not on the number of routes.

use std::collections::HashMap;

use crate::config::pattern::{Folded, MOST_EXTENSION_PARTS, Pattern, lowercase};

type Map<T> = HashMap<String, T, foldhash::fast::RandomState>;

#[derive(Debug, PartialEq)]
pub enum Choice {
    General,
    Route(usize),
    /// The app may read the path as another route's. A lax policy must not reach a page outside its prefix.
    Unclear,
}

#[derive(Default)]
pub struct Table {
    any_host: Node,
    by_host: Map<Node>,
    is_used: bool,
}

/// One for each folded segment.
#[derive(Default)]
struct Node {
    children: Map<Node>,
    any_extension: Vec<Rule>,
    by_extension: Map<Vec<Rule>>,
}

struct Rule {
    pattern: Pattern,
    route: usize,
    bypasses: bool,
}

/// A rule that some app would take for the request's, and whether the request matches it as it was sent.
type Candidate<'a> = (&'a Rule, bool);

impl Table {
    pub fn insert(&mut self, pattern: &Pattern, route: usize, bypasses: bool) {
        let root = match &pattern.host {
            Some(host) => self.by_host.entry(host.clone()).or_default(),
            None => &mut self.any_host,
        };
        let node = pattern
            .location
            .folded
            .iter()
            .fold(root, |node, segment| node.children.entry(segment.clone()).or_default());
        let rules = match &pattern.extension {
            Some(extension) => node.by_extension.entry(extension.clone()).or_default(),
            None => &mut node.any_extension,
        };
        rules.push(Rule { pattern: pattern.clone(), route, bypasses });
        self.is_used = true;
    }

    /// `host` may have a port.
    pub fn choose<'a>(&self, host: impl FnOnce() -> &'a str, path: &str) -> Choice {
        if !self.is_used {
            return Choice::General;
        }
        let folded = Folded::of(path);
        if folded.may_climb() {
            return Choice::Unclear;
        }
        let of_host = (!self.by_host.is_empty())
            .then(|| self.by_host.get(&*lowercase(without_port(host()).into())))
            .flatten();
        let mut candidates = smallvec::SmallVec::<[Candidate<'_>; 8]>::new();
        for root in of_host.into_iter().chain([&self.any_host]) {
            root.walk(path, &folded, &mut |candidate| candidates.push(candidate));
        }

        let rank = |(rule, is_as_sent): &&Candidate<'_>| (rule.pattern.rank(), *is_as_sent);
        let Some(best) = candidates.iter().max_by_key(rank) else { return Choice::General };
        // A route that bypasses yields only to one that lies wholly within it.
        let unyielding =
            candidates.iter().filter(|(rule, _)| rule.bypasses && !best.0.pattern.lies_within(&rule.pattern));
        match unyielding.max_by_key(rank).filter(|_| !best.0.bypasses).unwrap_or(best) {
            (rule, true) => Choice::Route(rule.route),
            (_, false) => Choice::Unclear,
        }
    }
}

impl Node {
    fn walk<'a>(&'a self, path: &str, folded: &Folded<'_>, found: &mut impl FnMut(Candidate<'a>)) {
        let mut node = Some(self);
        let mut segments = folded.names();
        while let Some(here) = node {
            let next = segments.next();
            let rules =
                here.any_extension.iter().filter(|rule| next.is_none() || !rule.pattern.location.is_exact());
            for rule in rules {
                found((rule, rule.pattern.location.matches(path)));
            }
            if !here.by_extension.is_empty() {
                here.find_by_extension(path, folded, found);
            }
            node = next.and_then(|segment| here.children.get(segment));
        }
    }

    fn find_by_extension<'a>(
        &'a self,
        path: &str,
        folded: &Folded<'_>,
        found: &mut impl FnMut(Candidate<'a>),
    ) {
        let mut segments = folded.segments().peekable();
        while let Some(segment) = segments.next() {
            // An app may end the path at one of these, as in `/account;.css`.
            let name = segment.split([';', '?', '#', '\0', '\n']).next().unwrap_or_default();
            let is_last = segments.peek().is_none();
            let is_plain = is_last
                && !path.ends_with('/')
                && !path.contains([';', '\\'])
                && name == segment
                && path.rsplit('/').next().is_some_and(|sent| Folded::of(sent).segments().eq([name]));
            let extensions = name
                .rmatch_indices('.')
                .take(MOST_EXTENSION_PARTS)
                .filter_map(|(dot, _)| name.get(dot + 1..));
            for rule in extensions.filter_map(|extension| self.by_extension.get(extension)).flatten() {
                // `/index.php/shop` runs the script too, whereas `/node.js/guide` is a page like any other.
                if is_last || rule.bypasses {
                    found((rule, is_plain && rule.pattern.location.matches(path)));
                }
            }
        }
    }
}

fn without_port(host: &str) -> &str {
    let port = host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    port.map_or(host, |(name, _)| name).trim_end_matches('.')
}

#[cfg(test)]
mod tests {
    use super::Choice::{General, Route, Unclear};
    use super::*;
    use crate::config::pattern::Location;

    /// Each is `host prefix extension`, with `-` for any, `=` before an exact path and `!` last if it bypasses.
    fn table(routes: &[&str]) -> Table {
        let mut table = Table::default();
        for (index, route) in routes.iter().enumerate() {
            let words: Vec<_> = route.split(' ').collect();
            let named = |word: &str| (word != "-").then(|| word.to_owned());
            let location = words
                .get(1)
                .map(|path| path.strip_prefix('=').map_or_else(|| Location::prefix(path), Location::path));
            if let ([host, _, extension, rest @ ..], Some(Ok(location))) = (&*words, location) {
                table.insert(
                    &Pattern { host: named(host), location, extension: named(extension) },
                    index,
                    rest == ["!"],
                );
            }
        }
        table
    }

    fn check(routes: &[&str], cases: &[(&str, &str, Choice)]) {
        let table = table(routes);
        for (host, path, expected) in cases {
            assert_eq!(table.choose(|| host, path), *expected, "{host}{path}");
        }
    }

    #[test]
    fn a_prefix_covers_whole_segments() {
        let cases = [
            ("", "/shops", Route(0)),
            ("", "/shops/1", Route(0)),
            ("", "/shops-old/1", General),
            ("", "/", General),
            ("", "/caf%C3%A9/1", Route(1)),
        ];
        check(&["- /shops/ -", "- /café -"], &cases);
    }

    #[test]
    fn a_host_outranks_a_path_then_an_extension_then_the_longest_prefix() {
        check(
            &[
                "- / -",
                "- /a/b -",
                "- / css",
                "- /a css",
                "- =/a/b/c.css -",
                "shop.test / -",
                "- / tar.gz",
                "- / gz",
            ],
            &[
                ("", "/x", Route(0)),
                ("", "/a/b/x", Route(1)),
                ("", "/x.CSS", Route(2)),
                ("", "/a/b/x%20y.css", Route(3)),
                ("", "/a/b/c.css", Route(4)),
                ("Shop.Test.:8080", "/a/b/c.css", Route(5)),
                ("", "/x.tar.gz", Route(6)),
                ("", "/node.css/guide", Route(0)),
            ],
        );
    }

    #[test]
    fn a_bypass_yields_only_to_a_route_within_it() {
        check(
            &["- /account - !", "- / css", "shop.test / -", "- /account/help -", "- / php !", "- /blog -"],
            &[
                ("", "/account/me.css", Route(0)),
                ("shop.test", "/account/me", Route(0)),
                ("", "/account/help/1", Route(3)),
                ("", "/account/help/x.php", Route(4)),
                ("", "/blog/x.php", Route(4)),
                ("", "/blog/x.php/shop", Unclear),
            ],
        );
    }

    #[test]
    fn a_path_that_an_app_may_read_as_another_routes_is_unclear() {
        let spellings = [
            "/%61ccount/me",
            "/Account/me",
            "//account/me",
            "/./account",
            "/account%2Fme",
            "/account;x/me",
            "/account;jsessionid=1",
            "/;x/account",
            "/checkout;x",
            "/checkout/",
            "/a/../b",
            "/a/%2e%2E/b",
            "/a/..%2Fb",
            "/a/..\\b",
            "/a/..;x/b",
            "/me%2Fx.css",
            "/x.css/",
            "/me;/x.css",
        ];
        let routes = ["- /account -", "- =/checkout -", "- / css"];
        check(&routes, &spellings.map(|path| ("", path, Unclear)));
        check(
            &routes,
            &["/accounts", "/a/account", "/checkout/help", "/compare/a..b", "/me;.css", "/me%3F.css"]
                .map(|path| ("", path, General)),
        );
    }
}
