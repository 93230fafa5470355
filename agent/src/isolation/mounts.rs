//! The cgroup hierarchies that are mounted, and where in each a job's cgroup would go.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;

#[derive(Debug, PartialEq)]
pub struct Hierarchy {
    pub folder: PathBuf,
    /// `None` for cgroup v2.
    pub v1_controllers: Option<Vec<String>>,
}

/// Those of cgroup v2 come first. `chosen` is the `cgroup` setting.
pub fn hierarchies(chosen: Option<&Path>) -> Vec<Hierarchy> {
    let [mounts, own] =
        ["/proc/self/mountinfo", "/proc/self/cgroup"].map(|it| fs::read_to_string(it).unwrap_or_default());
    parse(&mounts, &own, chosen, Uid::effective().is_root())
}

/// `mounts` and `own` are the texts of `/proc/self/mountinfo` and `/proc/self/cgroup`.
///
/// In v1 a job goes below the agent, and so stays within the agent's own limits. In v2 a cgroup that has processes
/// cannot have limited children, so a job goes at the top, or beside the agent if that is not root.
pub fn parse(mounts: &str, own: &str, chosen: Option<&Path>, is_root: bool) -> Vec<Hierarchy> {
    let mut all: Vec<_> = mounts.lines().filter_map(|line| parse_mount(line, own, chosen, is_root)).collect();
    all.sort_by_key(|hierarchy| hierarchy.v1_controllers.is_some());
    all
}

fn parse_mount(line: &str, own: &str, chosen: Option<&Path>, is_root: bool) -> Option<Hierarchy> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let [_, _, _, mount_root, mount_point, ..] = mount.split(' ').collect::<Vec<_>>()[..] else { return None };
    let folder_of = |path: &Path| Path::new(mount_point).join(path.strip_prefix("/").unwrap_or(path));
    match filesystem.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => {
            let beside_agent = own_cgroup(own, mount_root, str::is_empty).and_then(Path::parent).filter(|_| !is_root);
            // The setting may be written as in /proc/self/cgroup, or as a full path.
            let chosen = chosen.map(|path| path.strip_prefix(mount_point).unwrap_or(path));
            let parent = chosen.or(beside_agent).unwrap_or(Path::new("/"));
            Some(Hierarchy { folder: folder_of(parent), v1_controllers: None })
        }
        ["cgroup", _, options] => {
            let controllers: Vec<_> = options.split(',').map(str::to_owned).collect();
            let is_mounted_here = |listed: &str| listed.split(',').any(|one| controllers.iter().any(|it| it == one));
            let parent = own_cgroup(own, mount_root, is_mounted_here)?;
            Some(Hierarchy { folder: folder_of(parent), v1_controllers: Some(controllers) })
        }
        _ => None,
    }
}

/// This process's cgroup, relative to the mount, in the hierarchy whose list of controllers `is_wanted`.
fn own_cgroup<'a>(own: &'a str, mount_root: &str, is_wanted: impl Fn(&str) -> bool) -> Option<&'a Path> {
    // Each line is `NUMBER:CONTROLLERS:PATH`.
    let mut memberships = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, path) = memberships.find(|(controllers, _)| is_wanted(controllers))?;
    path.strip_prefix(mount_root.trim_end_matches('/')).map(Path::new)
}
