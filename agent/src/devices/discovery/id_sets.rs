//! Sets of CPUs or NUMA nodes as sysfs writes them, and the cpuset that limits this process.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use berth_ledger::NodeSpec;

use crate::Error;
use crate::os::files;

const MAX_ID: u32 = NodeSpec::MAX_CORES * NodeSpec::MAX_THREADS_PER_CORE;

/// The kernel's ids of CPUs or NUMA nodes.
pub type Ids = BTreeSet<u32>;

/// This process's folder in each mount that may have cpuset files.
fn cpusets(root: &Path) -> Vec<PathBuf> {
    let text = |path: &str| fs::read_to_string(root.join(path)).ok();
    let unified = || Some(text("proc/self/cgroup")?.lines().find_map(|line| line.strip_prefix("0::"))?.to_owned());
    let Some(own) = text("proc/self/cpuset").or_else(unified) else { return Vec::new() };
    let folder = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, mount, "cgroup2" | "cgroup" | "cpuset", ..] => {
            Some(root.join(mount.trim_start_matches('/')).join(own.trim().trim_start_matches('/')))
        }
        _ => None,
    };
    text("proc/mounts").unwrap_or_default().lines().filter_map(folder).collect()
}

/// The ids that this process's cpuset allows, if it has one. `what` is "cpus" or "mems".
pub fn cpuset_limit(root: &Path, what: &str) -> Result<Option<Ids>, Error> {
    let folders = cpusets(root);
    let names = [format!("cpuset.{what}.effective"), format!("cpuset.{what}"), what.to_owned()];
    let paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    paths.filter_map(|path| read(&path, parse_list).transpose()).next().transpose()
}

/// `None` if the file is missing.
pub fn read(path: &Path, parse: fn(&str) -> Option<Ids>) -> Result<Option<Ids>, Error> {
    let text = files::if_present(fs::read_to_string(path)).map_err(Error::file("read", path))?;
    let malformed = || Error::file("read", path)(io::Error::other("it is not a set of CPUs or nodes"));
    text.map(|text| parse(text.trim_matches(|c: char| c.is_whitespace() || c == '\0')).ok_or_else(malformed))
        .transpose()
}

/// Parses a list such as `0-3,8`.
pub fn parse_list(text: &str) -> Option<Ids> {
    let mut ids = Ids::new();
    for range in text.split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: u32 = first.parse().ok()?;
        let last = last.parse().ok().filter(|&last| last < MAX_ID)?;
        ids.extend(first..=last);
    }
    Some(ids)
}

/// Parses hexadecimal words of 32 bits, with the highest first.
pub fn parse_mask(text: &str) -> Option<Ids> {
    let mut ids = Ids::new();
    for (base, word) in (0..MAX_ID).step_by(32).zip(text.rsplit(',')) {
        let bits = u32::from_str_radix(word, 16).ok()?;
        ids.extend((0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| base + bit));
    }
    Some(ids)
}
