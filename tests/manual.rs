//! The manual's links lead somewhere, and it explains every reason that `Cache-Status` can give.

use std::fs;
use std::path::{Path, PathBuf};

#[test]
fn every_link_and_anchor_leads_somewhere() {
    let mut checked = 0;
    let mut broken = Vec::new();
    for page in pages() {
        let prose = prose(&page).join("\n");
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            checked += 1;
            if !resolves(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(checked > 50 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_reason_is_explained() {
    let page = include_str!("../docs/what-is-cached.md");
    let source = include_str!("../src/model/reason.rs");
    let labels: Vec<_> = source.split("=> \"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    let missing: Vec<_> = labels.iter().filter(|label| !page.contains(&format!("| `{label}` |"))).collect();
    assert!(labels.len() > 20 && missing.is_empty(), "{missing:?}");
}

fn pages() -> Vec<PathBuf> {
    let files = [".", "docs"].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    files.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref())).collect()
}

/// The lines that lie outside blocks of code.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).flat_map(str::lines).map(str::to_owned).collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
    if fragment.is_empty() || !target.exists() {
        return target.exists();
    }
    prose(&target).iter().any(|line| line.starts_with('#') && anchor(line) == fragment)
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
}
