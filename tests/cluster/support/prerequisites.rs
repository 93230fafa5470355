//! Checks for what some tests need and an ordinary user's machine may lack.
//!
//! Such a test is ignored, has `needs_root`, `needs_cgroups` or `needs_corpus` in its path, and begins with one of these
//! checks. `make test` shows it as ignored, and `make prerequisite-test` runs it.

use std::path::PathBuf;

use nix::unistd::{AccessFlags, Uid, access};

use super::cgroups::cgroup_mounts;

#[track_caller]
pub fn require_root() {
    assert!(Uid::effective().is_root(), "this test needs root");
}

#[track_caller]
pub fn require_cgroups() {
    require_root();
    // Each hierarchy is checked, since a container may mount them read-only inside a folder that is writable.
    let any_is_writable = cgroup_mounts().iter().any(|mount| access(mount, AccessFlags::W_OK).is_ok());
    assert!(any_is_writable, "this test needs cgroups that it can write to");
}

/// A path in the corpus: third-party samples that are kept outside the project.
#[track_caller]
pub fn require_corpus(path: &str) -> PathBuf {
    let root = std::env::var_os("BERTH_CORPUS").filter(|root| !root.is_empty());
    let path = PathBuf::from(root.expect("this test needs the corpus: set BERTH_CORPUS to its folder")).join(path);
    assert!(path.exists(), "this test needs the corpus, and {} is missing", path.display());
    path
}
