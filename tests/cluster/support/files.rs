//! Writes and copies the files that tests set up.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::Cluster;

/// Writes an executable script. `cp` makes the file, because if this process opened it for writing, a child that
/// another test has just forked could inherit it, and running it would then fail with "text file busy".
pub fn write_program(cluster: &Cluster, name: &str, script: &str) -> PathBuf {
    let text = cluster.write("program.txt", &format!("#!/bin/sh\n{script}\n"));
    assert!(Command::new("cp").arg(text).arg(cluster.path(name)).status().unwrap().success());
    fs::set_permissions(cluster.path(name), Permissions::from_mode(0o755)).unwrap();
    cluster.path(name)
}

pub fn write_under(root: &Path, path: &str, text: &str) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), format!("{text}\n")).unwrap();
}

/// Copies a folder, and replaces whatever is at `to`.
pub fn copy_folder(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}
