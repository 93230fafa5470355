//! Reads a Markdown file of this repository, and checks or rewrites the part of it that is generated.

use std::fs;
use std::path::{Path, PathBuf};

/// When this variable is set, a stale page is rewritten instead of failing its test.
const UPDATE_VARIABLE: &str = "BERTH_UPDATE_DOCS";
const BEGIN_GENERATED: &str = "<!-- BEGIN GENERATED: `make docs` rewrites this part from the code. -->\n";
const END_GENERATED: &str = "<!-- END GENERATED -->\n";

pub struct Page {
    pub path: PathBuf,
    pub text: String,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

impl Page {
    /// A relative path starts at the root of the repository.
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = repository().join(path);
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        Self { path, text }
    }

    /// Fails unless the page's generated part is `expected`. The text around that part is written by hand.
    #[track_caller]
    pub fn assert_generated(&mut self, expected: &str) {
        let (before, rest) = self.text.split_once(BEGIN_GENERATED).expect("the page marks its generated part");
        let (found, after) = rest.split_once(END_GENERATED).expect("the page marks the end of its generated part");
        let expected = format!("\n{}\n\n", expected.trim());
        if found == expected {
            return;
        }
        if std::env::var_os(UPDATE_VARIABLE).is_none() {
            let difference = found.lines().zip(expected.lines()).find(|(found, expected)| found != expected);
            let (found, expected) = difference.unwrap_or(("another number of lines", "more or fewer"));
            panic!(
                "{} is stale: run `make docs`.\nThe page has: {found}\nThe code has: {expected}",
                self.path.display()
            );
        }
        self.text = format!("{before}{BEGIN_GENERATED}{expected}{END_GENERATED}{after}");
        fs::write(&self.path, &self.text).unwrap();
    }
}
