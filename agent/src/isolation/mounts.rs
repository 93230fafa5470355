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

/// Those of cgroup v2 come first.
pub fn hierarchies(chosen: Option<&Path>) -> Vec<Hierarchy> {
    let [mounts, own] =
        ["/proc/self/mountinfo", "/proc/self/cgroup"].map(|it| fs::read_to_string(it).unwrap_or_default());
    parse(&mounts, &own, chosen, Uid::effective().is_root())
}

/// In v1 a job goes below the agent, and so stays within the agent's own limits. In v2 a cgroup that has processes
/// cannot have limited children, so it goes at the top, or for an ordinary user beside the agent.
pub fn parse(mounts: &str, own: &str, chosen: Option<&Path>, is_root: bool) -> Vec<Hierarchy> {
    let hierarchy = |line: &str| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let [_, _, _, top, point, ..] = mount.split(' ').collect::<Vec<_>>()[..] else { return None };
        let own_path = |is_it: &dyn Fn(&str) -> bool| {
            let places = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            places.into_iter().find(|(controllers, _)| is_it(controllers))?.1.strip_prefix(top.trim_end_matches('/'))
        };
        let at = |path: &Path| Path::new(point).join(path.strip_prefix("/").unwrap_or(path));
        match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => {
                let beside = own_path(&str::is_empty).and_then(|path| Path::new(path).parent()).filter(|_| !is_root);
                // It may be written as in /proc/self/cgroup, or as its folder.
                let chosen = chosen.map(|path| path.strip_prefix(point).unwrap_or(path));
                Some(Hierarchy { folder: at(chosen.or(beside).unwrap_or(Path::new("/"))), v1_controllers: None })
            }
            ["cgroup", _, options] => {
                let controllers: Vec<_> = options.split(',').map(str::to_owned).collect();
                let path = own_path(&|listed| listed.split(',').any(|one| controllers.iter().any(|it| it == one)))?;
                Some(Hierarchy { folder: at(Path::new(path)), v1_controllers: Some(controllers) })
            }
            _ => None,
        }
    };
    let mut all: Vec<_> = mounts.lines().filter_map(hierarchy).collect();
    all.sort_by_key(|hierarchy| hierarchy.v1_controllers.is_some());
    all
}
