//! The paths, hosts and extensions that name a route.

use super::pattern::{self, Folded, Location};

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    for read in [pattern::host, pattern::extension] {
        if let Ok(name) = read(text) {
            assert!(!name.is_empty(), "it can match nothing");
            assert_eq!(name, name.to_lowercase());
        }
    }

    if let (Ok(path), Ok(prefix)) = (Location::path(text), Location::prefix(text)) {
        assert_eq!(path.folded, prefix.folded);
        if text.bytes().all(|byte| byte.is_ascii_graphic()) {
            let below = format!("{text}/a");
            let beside = format!("{}a", text.trim_end_matches('/'));
            assert!(path.matches(text) && !path.matches(&below));
            assert!(prefix.matches(text) && prefix.matches(&below) && !prefix.matches(&beside));
        }
    }

    let folded = Folded::of(text);
    assert!(folded.may_climb() || folded.segments().all(|segment| segment != ".."));
}
