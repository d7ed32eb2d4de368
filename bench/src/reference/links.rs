//! Finds the links between the project's Markdown pages that lead nowhere.

use super::source::files;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Checks the pages at the top of `root` and under `docs/`. Links to other sites are not followed.
pub(super) fn broken(root: &Path) -> Vec<String> {
    let top = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let top = top.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let mut broken = Vec::new();
    for page in top.chain(files(&root.join("docs"), "md")) {
        for link in links(&fs::read_to_string(&page).unwrap()) {
            let (path, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has_anchor =
                || fs::read_to_string(&target).is_ok_and(|it| anchors(&it).contains(anchor));
            if !(link.contains("://") || target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.strip_prefix(root).unwrap().display()));
            }
        }
    }
    broken
}

fn links(page: &str) -> impl Iterator<Item = String> {
    Parser::new_ext(page, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some(dest_url.into_string())
        }
        _ => None,
    })
}

/// The anchor that GitHub gives a heading.
pub(super) fn anchor(heading: &str) -> String {
    let is_kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
    heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()
}

fn anchors(page: &str) -> BTreeSet<String> {
    let (mut anchors, mut text) = (BTreeSet::new(), String::new());
    for event in Parser::new_ext(page, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Text(part) | Event::Code(part) => text += &part,
            Event::End(TagEnd::Heading(_)) => {
                let first = anchor(&text);
                let repeats = (1..).map(|count| format!("{first}-{count}"));
                let free =
                    [first.clone()].into_iter().chain(repeats).find(|it| !anchors.contains(it));
                anchors.extend(free);
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn a_missing_page_image_or_anchor_is_found() {
    let root = tempfile::tempdir().unwrap();
    let readme = "[a](docs/a.md#the---max-hold-flag) [b](docs/a.md#again-1) [c](docs/a.md#code)
        ![d](plot.svg) [e](https://example.com/#x) `[f](no.md)`";
    let page =
        "# The `--max-hold` flag\n## Again\n## Again\n```\n# code\n```\n[g](b.md) [h](#again)";
    fs::create_dir(root.path().join("docs")).unwrap();
    fs::write(root.path().join("README.md"), readme).unwrap();
    fs::write(root.path().join("docs/a.md"), page).unwrap();
    let expected = ["README.md: docs/a.md#code", "README.md: plot.svg", "docs/a.md: b.md"];
    assert_eq!(broken(root.path()), expected);
}
