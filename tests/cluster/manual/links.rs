//! Every relative link in the manual leads to a file, and to a heading if it names one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::page::{Page, repository};

fn markdown_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(markdown_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            files.push(path);
        }
    }
    files
}

/// The targets of a page's links and images, except those on other sites.
fn relative_links(markdown: &str) -> Vec<String> {
    let targets = Parser::new_ext(markdown, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.to_string()),
        Event::Html(html) | Event::InlineHtml(html) => Some(html.split_once("src=\"")?.1.split_once('"')?.0.to_owned()),
        _ => None,
    });
    targets.filter(|target| !target.contains("://")).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(markdown: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    let mut heading = String::new();
    for event in Parser::new(markdown) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = heading.to_lowercase().replace(' ', "-");
                anchor.retain(|letter| letter.is_alphanumeric() || letter == '-' || letter == '_');
                anchors.insert(anchor);
            }
            _ => {}
        }
    }
    anchors
}

fn resolves(page: &Page, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    target.exists() && (anchor.is_empty() || anchors(&Page::read(target).text).contains(anchor))
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut files = markdown_files(&repository().join("docs"));
    files.extend(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(PathBuf::from));
    let mut broken = Vec::new();
    for page in files.into_iter().map(Page::read) {
        let links = relative_links(&page.text).into_iter().filter(|link| !resolves(&page, link));
        broken.extend(links.map(|link| format!("{}: {link}", page.path.display())));
    }
    assert!(broken.is_empty(), "these links are broken:\n{}", broken.join("\n"));
}

#[test]
fn a_missing_file_or_heading_counts_as_broken() {
    let readme = Page::read("README.md");
    assert!(resolves(&readme, "docs/tutorial.md") && resolves(&readme, "#limits"));
    assert!(!resolves(&readme, "docs/no-such-page.md") && !resolves(&readme, "docs/tutorial.md#no-such-heading"));
}

#[test]
fn the_readme_links_to_every_page() {
    let linked = relative_links(&Page::read("README.md").text);
    for file in markdown_files(&repository().join("docs")) {
        let is_linked = linked.iter().any(|link| repository().join(link) == file);
        assert!(is_linked, "the README's index lacks {}", file.display());
    }
}
